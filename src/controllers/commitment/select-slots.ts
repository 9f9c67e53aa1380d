// Decides which of a commitment's existing slots its spec keeps.
import type { CommittedSlot } from "../../domain/reservation.ts";
import { isBound, isTentative } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import {
  compareResources,
  isSameResources,
  isZero,
  minResources,
  scaleResources,
  subtractResources,
  sumResources,
} from "../../domain/resources.ts";
import { getSlotUsages } from "../../ledger/commitment-usage.ts";
import { getReservationState } from "../../ledger/reservation-state.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { mapInTask, sortInTask } from "../../util/async/cooperative-tasks.ts";
import { compareNatural } from "../../util/text-format.ts";
import { getGrowthSlotName, isGrowthSlot } from "./growth-slot.ts";
import type { ResolvedCommitment } from "./slot-template.ts";

export interface SlotSelection {
  /** Each existing slot that is kept, with its size under the spec. Only a pool's slot can shrink. */
  readonly keptSizes: ReadonlyMap<CommittedSlot, Resources>;
  readonly droppedSlots: readonly CommittedSlot[];
  /** The part of the commitment that the kept slots do not provide. */
  readonly missing: Resources;
}

/** Returns the size of the whole commitment. */
const getTotalSize = ({ spec: { shape }, template }: ResolvedCommitment): Resources =>
  shape.type === "pool" ? shape.total : scaleResources(template.size, shape.count);

/** Sorts `slots` by the order in which they are kept: booked, then most used memory, then backed, then by name. */
function* sortByPriority(slots: readonly CommittedSlot[], context: SchedulingContext): Task<CommittedSlot[]> {
  const { ledger, now } = context;
  const usagesByName = yield* getSlotUsages(slots, context);
  const entries = yield* mapInTask(slots, (slot) => {
    const sizes = [...slot.allocations.values(), ...ledger.getHoldsBySlot(slot)].map(({ size }) => size);
    return {
      slot,
      usedMemory: sumResources(sizes).memory + (usagesByName.get(slot.name)?.covered.memory ?? 0),
      isBacked: getReservationState(slot, ledger, now) === "ready",
    };
  });
  const sortedEntries = yield* sortInTask(
    entries,
    (a, b) =>
      Number(isTentative(a.slot)) - Number(isTentative(b.slot)) ||
      b.usedMemory - a.usedMemory ||
      Number(b.isBacked) - Number(a.isBacked) ||
      compareResources(b.slot.size, a.slot.size) ||
      compareNatural(a.slot.name, b.slot.name),
  );
  return sortedEntries.map(({ slot }) => slot);
}

function selectInOrder(slots: readonly CommittedSlot[], resolved: ResolvedCommitment): SlotSelection {
  const { spec, template } = resolved;
  const keptSizes = new Map<CommittedSlot, Resources>();
  const droppedSlots: CommittedSlot[] = [];
  const slotCountsByHost = new Map<string | undefined, number>();
  const hostsByGrowthSlot = new Map<string, string | undefined>();
  let missing = getTotalSize(resolved);
  for (const slot of [...slots.filter((other) => !isGrowthSlot(other)), ...slots.filter(isGrowthSlot)]) {
    const slotCount = slotCountsByHost.get(slot.targetHost) ?? 0;
    const share = minResources(spec.shape.type === "pool" ? slot.size : template.size, missing);
    const isMisplaced = isGrowthSlot(slot)
      ? hostsByGrowthSlot.get(slot.name) !== slot.targetHost
      : slot.targetHost !== undefined && slotCount >= (spec.maxPerHost ?? Infinity);
    if (isZero(share) || isMisplaced) {
      droppedSlots.push(slot);
      continue;
    }
    keptSizes.set(slot, spec.shape.type === "pool" && !isSameResources(share, slot.size) ? share : slot.size);
    slotCountsByHost.set(slot.targetHost, slotCount + 1);
    if (spec.shape.type === "pool" && isBound(slot)) hostsByGrowthSlot.set(getGrowthSlotName(slot), slot.targetHost);
    missing = subtractResources(missing, share);
  }
  return { keptSizes, droppedSlots, missing };
}

export function* selectSlots(
  slots: readonly CommittedSlot[],
  resolved: ResolvedCommitment,
  context: SchedulingContext,
): Task<SlotSelection> {
  // The order matters only if a slot is dropped or shrunk, which is rare.
  const selection = selectInOrder(slots, resolved);
  const keepsAll = slots.every((slot) => selection.keptSizes.get(slot) === slot.size);
  return keepsAll ? selection : selectInOrder(yield* sortByPriority(slots, context), resolved);
}
