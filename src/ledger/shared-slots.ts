// How one owner's committed slots on a host share capacity. Nothing of this is stored: it follows from the slots' dates
// and from the VMs that they list.
//
// - Succession: a slot that starts when another ends takes over that one's capacity, so it blocks only the difference.
// - Overflow: a VM is recorded in one slot. What exceeds that slot counts against the owner's other slots on the host.
import type { CommittedSlot, OwnedSlot, Slot } from "../domain/reservation.ts";
import { hasStarted, isOwnedSlot } from "../domain/reservation.ts";
import type { Resources } from "../domain/resources.ts";
import {
  addResources,
  isZero,
  minResources,
  subtractClamped,
  subtractResources,
  sumResources,
  ZERO_RESOURCES,
} from "../domain/resources.ts";
import { hasSameOwner, isSlotForFlavor } from "../domain/slot-eligibility.ts";
import { EMPTY_MAP } from "../util/collections/maps.ts";
import { compareStrings } from "../util/text-format.ts";
import type { Overflow, ReservationUsage } from "./reservation-usage.ts";

/** A slot without a start began when it was created. */
const getStartTime = ({ start, createdAt }: CommittedSlot): number => Math.max(start ?? 0, createdAt);

/** Only a Commitment's controller passes VMs on at the boundary, so other slots have no successors. */
export const isPredecessor = (slot: CommittedSlot, successor: CommittedSlot): boolean =>
  slot.commitmentUid !== undefined &&
  successor.commitmentUid !== undefined &&
  slot.commitmentUid !== successor.commitmentUid &&
  (slot.end ?? Infinity) <= getStartTime(successor) &&
  hasSameOwner(slot, successor);

/** Returns, for each of one host's `slots` that succeeds others, the part of its size that those provide. */
export function computeInheritedSizes(slots: readonly Slot[]): ReadonlyMap<string, Resources> {
  const owned = slots.filter(isOwnedSlot);
  if (owned.every(({ commitmentUid }) => commitmentUid === owned[0]?.commitmentUid)) return EMPTY_MAP;
  // All slots of a period are interchangeable, so the cost grows with the slots times the periods.
  const periods = Map.groupBy(
    owned.filter(({ end }) => end !== undefined),
    ({ commitmentUid, end }) => `${commitmentUid} ${end}`,
  )
    .values()
    .map((members) => ({ slot: members[0] as OwnedSlot, unclaimed: sumResources(members.map(({ size }) => size)) }))
    .toArray();
  if (periods.length === 0) return EMPTY_MAP;
  const inherited = new Map<string, Resources>();
  for (const slot of owned.sort((a, b) => getStartTime(a) - getStartTime(b) || compareStrings(a.name, b.name))) {
    let amount = ZERO_RESOURCES;
    for (const period of periods) {
      if (!isPredecessor(period.slot, slot)) continue;
      const claimed = minResources(period.unclaimed, subtractResources(slot.size, amount));
      period.unclaimed = subtractResources(period.unclaimed, claimed);
      amount = addResources(amount, claimed);
    }
    if (!isZero(amount)) inherited.set(slot.name, amount);
  }
  return inherited;
}

export const canCover = (slot: CommittedSlot, fullSlot: CommittedSlot, { vmFlavors }: Overflow): boolean =>
  slot !== fullSlot &&
  (hasSameOwner(slot, fullSlot) ||
    (slot.project === fullSlot.project && vmFlavors.some((vmFlavor) => isSlotForFlavor(slot, vmFlavor))));

/** Charges the `overflow` of `fullSlot` to the credit of its owner's other slots. Returns the part that is not covered. */
function chargeCredit(usages: ReservationUsage[], fullSlot: CommittedSlot, overflow: Overflow): Overflow {
  let { running, lasting, pending } = overflow;
  for (const [index, usage] of usages.entries()) {
    if (isZero(running) && isZero(pending)) break;
    const { reservation, credit } = usage;
    if (reservation.type !== "committed" || isZero(credit) || !canCover(reservation, fullSlot, overflow)) continue;
    const coveredRunning = minResources(running, credit);
    const coveredLasting = minResources(lasting, coveredRunning);
    const coveredPending = minResources(pending, subtractResources(credit, coveredRunning));
    const covered = addResources(coveredRunning, coveredPending);
    usages[index] = {
      ...usage,
      blocked: subtractResources(usage.blocked, coveredLasting),
      credit: subtractResources(credit, covered),
      covered: addResources(usage.covered, covered),
    };
    running = subtractResources(running, coveredRunning);
    lasting = subtractResources(lasting, coveredLasting);
    pending = subtractResources(pending, coveredPending);
  }
  return { ...overflow, running, lasting, pending };
}

/** The VMs that exceed `fullSlot` will use its successors and siblings once those start, so they need not block `amount`. */
function chargeFutureSlots(usages: ReservationUsage[], fullSlot: CommittedSlot, amount: Resources, now: number): void {
  let remaining = amount;
  for (const [index, usage] of usages.entries()) {
    if (isZero(remaining)) break;
    const { reservation, blocked } = usage;
    if (reservation.type !== "committed" || usage.state !== "bound" || hasStarted(reservation, now)) continue;
    const isSibling = isOwnedSlot(reservation) && reservation.commitmentUid === fullSlot.commitmentUid;
    if (reservation === fullSlot || !(isSibling || isPredecessor(fullSlot, reservation))) continue;
    const covered = minResources(remaining, subtractClamped(blocked, usage.pending));
    usages[index] = {
      ...usage,
      blocked: subtractResources(blocked, covered),
      covered: addResources(usage.covered, covered),
    };
    remaining = subtractResources(remaining, covered);
  }
}

/** Reorders and replaces the entries of `usages`, so that each overflow counts against the slots that can cover it. */
export function applyOverflows(usages: ReservationUsage[], now: number): void {
  if (!usages.some(({ overflow }) => overflow)) return;
  // The result must not depend on the order in which a replica received the reservations.
  usages.sort((a, b) => compareStrings(a.reservation.name, b.reservation.name));
  for (const [index, { reservation, overflow }] of usages.entries()) {
    if (!overflow || reservation.type !== "committed") continue;
    const uncovered = chargeCredit(usages, reservation, overflow);
    chargeFutureSlots(usages, reservation, uncovered.lasting, now);
    // The covering slots block capacity for the pending VMs, so the full slot no longer does.
    const coveredPending = subtractResources(overflow.pending, uncovered.pending);
    const usage = usages[index] as ReservationUsage;
    usages[index] = {
      ...usage,
      blocked: subtractResources(usage.blocked, coveredPending),
      unreserved: subtractResources(usage.unreserved, coveredPending),
    };
  }
}

/**
 * Orders two slots that list the same VM, by the time at which they recorded it. A VM that passes between Commitments'
 * slots is in both until the old slot is deleted. Returns 0 for other slots.
 */
export function compareAllocationTimes(vm: string, a: Slot, b: Slot): number {
  if (!isOwnedSlot(a) || !isOwnedSlot(b)) return 0;
  return (a.allocations.get(vm)?.createdAt ?? 0) - (b.allocations.get(vm)?.createdAt ?? 0);
}
