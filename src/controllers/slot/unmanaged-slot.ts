// On a slot that another controller manages, Berth only removes its own obsolete annotations.
import type { Slot } from "../../domain/reservation.ts";
import { type Plan, planUpdate, type ReconcileContext } from "../framework/plan.ts";
import { withStaleHosts } from "./missing-vms.ts";

/**
 * An evacuee counts against a failover slot only while it runs on `targetHost` and is in `protectedVmHosts`. Once the
 * slot's controller has removed it from there, that controller considers the slot unused, so the slot must block its
 * full size.
 */
export function planAnnotationCleanup(slot: Slot, { ledger }: ReconcileContext): Plan {
  const isActiveEvacuee = (vm: string): boolean =>
    slot.type === "failover" &&
    slot.protectedVmHosts.has(vm) &&
    ledger.getReportingHosts(vm).includes(slot.targetHost ?? "");
  const prunedSlot =
    slot.type === "failover"
      ? { ...slot, evacuees: new Map([...slot.evacuees].filter(([vm]) => isActiveEvacuee(vm))) }
      : slot;
  const after = slot.staleHostsByVm.size > 0 ? withStaleHosts(prunedSlot, ledger) : prunedSlot;
  return { writes: planUpdate(slot, after).map((write) => ({ ...write, skipsValidation: true })) };
}
