import type { CommittedSlot } from "../../domain/reservation.ts";
import { hasStarted, isOwnedSlot } from "../../domain/reservation.ts";
import { isSameResources, isZero, ZERO_RESOURCES } from "../../domain/resources.ts";
import { getSlotUsages } from "../../ledger/commitment-usage.ts";
import { forkContext } from "../../ledger/scheduling-context.ts";
import { getSharingHosts } from "../../ledger/slot-constraints.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import type { ReconcileContext, ReservationWrite } from "../framework/plan.ts";
import { planUpdate } from "../framework/plan.ts";
import { bindSlot, isAllowedHost } from "../slot/select-host.ts";
import { buildCommittedSlotRequest } from "../slot/slot-request.ts";

/**
 * Moves the slots of a commitment that has not started to hosts where a predecessor provides all of their capacity. A
 * predecessor leaves its successor behind when it follows a VM, and the two would then block that capacity twice.
 */
export function* planRejoin(
  slots: readonly CommittedSlot[],
  initialContext: ReconcileContext,
): Task<ReservationWrite[]> {
  const [firstSlot] = slots;
  const context = forkContext(initialContext);
  const { ledger, now } = context;
  const hosts =
    firstSlot && isOwnedSlot(firstSlot) && !hasStarted(firstSlot, now) ? getSharingHosts(firstSlot, ledger) : [];
  if (hosts.length === 0) return [];
  const usagesByName = yield* getSlotUsages(slots, context);
  const movableSlots = slots.filter((slot) => {
    const usage = usagesByName.get(slot.name);
    return usage?.state === "bound" && isZero(usage.pending) && isSameResources(usage.blocked, slot.size);
  });
  const writes: ReservationWrite[] = [];
  for (const host of hosts) {
    for (let slot = movableSlots.at(-1); slot && slot.targetHost !== host; slot = movableSlots.at(-1)) {
      yield;
      const slotRequest = buildCommittedSlotRequest(slot, ZERO_RESOURCES, context);
      const after = bindSlot(slot, host, now, slotRequest);
      const { free, reservationUsages } = ledger.getHostUsage(host, now, { plannedSlot: after });
      const inherited = reservationUsages.find(({ reservation }) => reservation === after)?.inherited;
      const needsNoCapacity =
        isSameResources(inherited, slot.size) && isSameResources(free, ledger.getHostUsage(host, now).free);
      if (!needsNoCapacity || !isAllowedHost(slotRequest, host, context)) break;
      ledger.setReservation(after.name, after);
      writes.push(
        ...planUpdate(slot, after, { reason: "Moved", message: `Moved to ${host}, where it succeeds another slot.` }),
      );
      movableSlots.pop();
    }
  }
  return writes;
}
