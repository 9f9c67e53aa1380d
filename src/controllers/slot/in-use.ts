import { isUnplanned } from "../../domain/outage.ts";
import { getSlotAllocations, hasEnded, type Slot } from "../../domain/reservation.ts";
import { isZero } from "../../domain/resources.ts";
import type { ReservationUsage } from "../../ledger/reservation-usage.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { POLL_INTERVAL_MS } from "./missing-vms.ts";

/**
 * A slot is in use if a VM drew on it recently, or is about to. Such a slot is never moved, shrunk or refilled. Returns
 * the time at which to check again, or undefined if the slot is idle.
 */
export function getInUseDeadline(
  { reservation: slot, pending }: ReservationUsage<Slot>,
  { ledger, settings, now }: SchedulingContext,
): number | undefined {
  let lastAllocationAt = -Infinity;
  for (const { createdAt } of getSlotAllocations(slot).values())
    lastAllocationAt = Math.max(lastAllocationAt, createdAt);
  if (now < lastAllocationAt + settings.reconcile.repairGrace) return lastAllocationAt + settings.reconcile.repairGrace;
  const vmHosts = slot.type === "failover" ? [...new Set(slot.protectedVmHosts.values())] : [];
  const expectsEvacuation = vmHosts.some(
    (host) => host !== slot.targetHost && isUnplanned(ledger.getHost(host)?.outage),
  );
  const hasActiveHold = ledger.getHoldsBySlot(slot).some((hold) => !hasEnded(hold, now));
  return expectsEvacuation || hasActiveHold || !isZero(pending) ? now + POLL_INTERVAL_MS : undefined;
}
