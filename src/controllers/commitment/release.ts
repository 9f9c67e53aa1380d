// Deletes a commitment's slots. VMs that other slots count on are passed to those first.
import type { CommittedSlot } from "../../domain/reservation.ts";
import { getSlotAllocations, hasEnded, isBound } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import { compareResources, isZero, sumResources } from "../../domain/resources.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { canCover, isPredecessor } from "../../ledger/shared-slots.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { withEntry } from "../../util/collections/maps.ts";
import { compareStrings } from "../../util/text-format.ts";
import { SECOND } from "../../util/time.ts";
import type { ReservationWrite } from "../framework/plan.ts";

const getUnusedMemory = ({ size, allocations }: CommittedSlot): number =>
  size.memory - sumResources([...allocations.values()].map((allocation) => allocation.size)).memory;

/**
 * Returns the slots that block less because of `slot` and its VMs, and would oversubscribe the host if those VMs were
 * in no slot: its successors, and the slots that cover its overflow.
 */
function findHeirs(slot: CommittedSlot, { ledger, now }: SchedulingContext): CommittedSlot[] {
  const { reservationUsages } = ledger.getHostUsage(slot.targetHost, now);
  const overflow = reservationUsages.find(({ reservation }) => reservation.name === slot.name)?.overflow;
  return reservationUsages.flatMap(({ reservation: other, state, covered }) => {
    if (other.type !== "committed" || state !== "bound" || other.isDeleting) return [];
    return isPredecessor(slot, other) || (overflow && !isZero(covered) && canCover(other, slot, overflow)) ? other : [];
  });
}

/** Prefers the heir that starts first, then the fullest one that has capacity for `size`, and then the emptiest. */
function chooseHeir(heirs: readonly CommittedSlot[], size: Resources): CommittedSlot | undefined {
  const getExcess = (heir: CommittedSlot): number => getUnusedMemory(heir) - size.memory;
  return heirs
    .filter((heir) => getUnusedMemory(heir) > 0)
    .sort(
      (a, b) =>
        (a.start ?? 0) - (b.start ?? 0) ||
        Number(getExcess(a) < 0) - Number(getExcess(b) < 0) ||
        Math.abs(getExcess(a)) - Math.abs(getExcess(b)) ||
        compareStrings(a.name, b.name),
    )[0];
}

function* planHandover(slots: readonly CommittedSlot[], context: SchedulingContext): Task<ReservationWrite[]> {
  const { ledger, now } = context;
  const releasedNames = new Set(slots.map(({ name }) => name));
  const updatedHeirs = new Map<CommittedSlot, CommittedSlot>();
  const isInOtherSlot = (vm: string): boolean =>
    ledger
      .getSlotsByVm(vm)
      .some((other) => !releasedNames.has(other.name) && getSlotAllocations(other).has(vm) && !hasEnded(other, now));
  for (const slot of slots.filter((released) => released.allocations.size > 0 && isBound(released))) {
    const heirs = findHeirs(slot, context).filter(({ name }) => !releasedNames.has(name));
    for (const [vm, allocation] of [...slot.allocations].sort(([, a], [, b]) => compareResources(b.size, a.size))) {
      const currentHeirs = heirs.map((heir) => updatedHeirs.get(heir) ?? heir);
      const heir = isInOtherSlot(vm) ? undefined : chooseHeir(currentHeirs, allocation.size);
      if (!heir) continue;
      // The later `createdAt` tells the slot controller which of the two slots keeps the VM.
      const createdAt = Math.max(now, allocation.createdAt + SECOND);
      updatedHeirs.set(heirs[currentHeirs.indexOf(heir)] as CommittedSlot, {
        ...heir,
        allocations: withEntry(heir.allocations, vm, { ...allocation, createdAt }),
        observedVmHosts: withEntry(heir.observedVmHosts, vm, slot.observedVmHosts.get(vm)),
      });
    }
    yield;
  }
  return [...updatedHeirs].map(([before, after]) => ({ before, after }));
}

/** Returns the handovers, or if none is left, the deletions. Each deletion fails if its slot has got a VM since. */
export function* planRelease(
  slots: readonly CommittedSlot[],
  reason: string,
  context: SchedulingContext,
): Task<ReservationWrite[]> {
  const handovers = yield* planHandover(slots, context);
  return handovers.length > 0 ? handovers : slots.map((before) => ({ before, after: undefined, reason }));
}
