// Validation of a slot that takes additional capacity. Like a hold, the slot is written first, and then validated
// against all objects that precede it in the store's order.

import { getSlotAllocations, hasEnded, isBound, type Reservation, type Slot } from "../../domain/reservation.ts";
import { fitsWithin, RESOURCE_NAMES, type Resources, subtractClamped } from "../../domain/resources.ts";
import { isSlotUsage } from "../../ledger/reservation-usage.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { exceedsMaxPerHost, isNeededOnHost } from "../../ledger/slot-constraints.ts";
import { sumSlotVms } from "../../ledger/slot-usage.ts";
import { formatCount } from "../../util/text-format.ts";
import type { ReservationWrite } from "./plan.ts";

/** The slot's size minus the VMs that run in it. */
function getUnusedResources(slot: Slot, { ledger }: SchedulingContext): Resources {
  const hostState = ledger.getHostState(slot.targetHost ?? "");
  return hostState ? subtractClamped(slot.size, sumSlotVms(slot, [], hostState).running) : slot.size;
}

export const hasUncheckedGrowth = (slot: Slot): boolean =>
  slot.type === "failover" && slot.uncheckedGrowth !== undefined;

/** Whether the change gives the slot's owner credit that it did not have before. */
export function increasesCapacity(before: Slot | undefined, after: Slot, context: SchedulingContext): boolean {
  if (!isBound(after) || hasUncheckedGrowth(after)) return false;
  if (!before || !isBound(before) || before.targetHost !== after.targetHost || hasUncheckedGrowth(before)) return true;
  return (
    after.type === "failover" && !fitsWithin(getUnusedResources(after, context), getUnusedResources(before, context))
  );
}

/**
 * Returns the version of the slot to write before validation. A slot that changes hosts gives no credit until
 * `statusHost` equals `targetHost`. A slot that grows in place has no such marker, so it records its previous state in
 * `uncheckedGrowth`, which also lets the next leader roll it back.
 */
export function toProposal(before: Slot | undefined, after: Slot): Slot {
  if (before?.type !== "failover" || after.type !== "failover") return after;
  const { size, evacuees, uncheckedGrowth } = before;
  const isGrowing = !fitsWithin(after.size, size) || after.evacuees.size < evacuees.size;
  return { ...after, uncheckedGrowth: uncheckedGrowth ?? (isGrowing ? { size, evacuees } : undefined) };
}

/** Returns why `after` cannot replace `before`, or undefined if it can. */
export function validateSlotCapacity(
  before: Slot | undefined,
  after: Slot,
  context: SchedulingContext,
): string | undefined {
  const { ledger, now } = context;
  const { name, targetHost } = after;
  const { free, reservationUsages } = ledger.getHostUsage(targetHost, now, { plannedSlot: after });
  const blocked = reservationUsages.find(({ reservation }) => reservation.name === name)?.blocked;
  if (RESOURCE_NAMES.some((key) => blocked?.[key] && free[key] < 0)) return `${targetHost} has no room for it`;
  const adoptedVms = [...getSlotAllocations(after).keys()].filter(
    (vm) => before?.type === "committed" && !before.allocations.has(vm),
  );
  const contestedVm = adoptedVms.find((vm) =>
    ledger
      .getSlotsByVm(vm)
      .some(
        (otherSlot) => otherSlot.name !== name && getSlotAllocations(otherSlot).has(vm) && !hasEnded(otherSlot, now),
      ),
  );
  if (contestedVm) return `VM ${contestedVm} is in another slot`;
  if (!before || (before.targetHost === targetHost && (before.statusHost ?? targetHost) === targetHost))
    return undefined;
  const drawingHolds = ledger.getHoldsBySlot({ ...before, targetHost: before.statusHost });
  if (drawingHolds.some((hold) => !hasEnded(hold, now))) return `a VM is coming for it on ${before.statusHost}`;
  if (after.type === "committed") {
    if (exceedsMaxPerHost(after, targetHost ?? "", ledger))
      return `${targetHost} already has ${formatCount(after.maxPerHost ?? 0, "slot")} of ${after.commitment}`;
    if (before.statusHost !== undefined && isNeededOnHost(after, before.statusHost, context))
      return `its VMs on ${before.statusHost} also use other slots there`;
  }
  const protectedVms = after.type === "failover" ? [...after.protectedVmHosts.keys()] : [];
  const overlappingSlot = reservationUsages
    .filter(isSlotUsage)
    .map(({ reservation }) => reservation)
    .find(
      (otherSlot) =>
        otherSlot.type === "failover" &&
        otherSlot.name !== name &&
        protectedVms.some((vm) => otherSlot.protectedVmHosts.has(vm)),
    );
  return overlappingSlot && `${targetHost} has ${overlappingSlot.name}, which protects one of the same VMs`;
}

/**
 * Returns the write that reverts a stored proposal after failed validation, or undefined if there is nothing to revert.
 */
export function planRollback(slot: Slot, validationFailure: string): ReservationWrite | undefined {
  if (slot.targetHost === slot.statusHost && !hasUncheckedGrowth(slot)) return undefined;
  const reason = `Its spec was put back, because ${validationFailure}.`;
  const events = [{ reason: "PutBack", message: reason, isWarning: true }];
  if (slot.type === "failover" && slot.isPlanned && slot.statusHost === undefined) {
    return { before: slot, after: undefined, reason, events };
  }
  const previous: Reservation =
    slot.type === "failover" ? { ...slot, ...slot.uncheckedGrowth, uncheckedGrowth: undefined } : slot;
  return { before: slot, after: { ...previous, targetHost: slot.statusHost }, events, skipsValidation: true };
}
