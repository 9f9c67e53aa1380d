// Derives a Commitment from slots that have only its label, as in stored format 2. There, a booking was committed by the
// first status of one of its slots, and a change of the count or the dates by an `amendment` on any slot.

import type { Commitment, CommitmentShape, CommitmentSpec } from "../../domain/commitment.ts";
import { createCommitment, isCommitmentName, MAX_SLOTS } from "../../domain/commitment.ts";
import type { CommittedSlot } from "../../domain/reservation.ts";
import { getUnusableReason, hasEnded, isOwnedSlot, isTentative } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import { sumResources } from "../../domain/resources.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { compareNatural, formatCount } from "../../util/text-format.ts";
import type { Plan } from "../framework/plan.ts";
import { isSlotOfSpec } from "./slot-template.ts";

/** Returns the slots that no Commitment owns, except for those of bookings that were never committed. */
function filterCommittedSlots(slots: readonly CommittedSlot[]): CommittedSlot[] {
  const committedBookingIds = new Set(slots.map((slot) => !isTentative(slot) && slot.booking?.id));
  return slots.filter((slot) => !slot.booking || committedBookingIds.has(slot.booking.id));
}

/** Returns undefined if `slots` describe no commitment: all were abandoned, it was ended, or they lack a field. */
export function deriveSpec(slots: readonly CommittedSlot[], now: number): CommitmentSpec | undefined {
  const committedSlots = filterCommittedSlots(slots).sort((a, b) => compareNatural(a.name, b.name));
  const amendment = committedSlots.find((slot) => slot.amendment)?.amendment;
  const usableSlots = committedSlots.filter(
    (slot) => !slot.parseError && !slot.invalidReason && !getUnusableReason(slot),
  );
  const liveSlots = usableSlots.filter((slot) => !hasEnded(slot, now));
  const currentSlots = liveSlots.length > 0 ? liveSlots : usableSlots;
  const [firstSlot] = currentSlots;
  if (!firstSlot?.project || !firstSlot.zone || !firstSlot.resourceGroup || amendment?.count === 0) return undefined;
  const { project, zone, domainId, maxPerHost, flavor, flavorPatterns, size, resourceGroup } = firstSlot;
  const { start, end } = amendment ?? firstSlot;
  const createSpec = (count: number, total: Resources): CommitmentSpec => {
    const countedShape: CommitmentShape = flavor
      ? { type: "flavor", count, flavor }
      : { type: "resources", count, size, resourceGroup };
    const shape: CommitmentShape = flavorPatterns ? { type: "pool", flavorPatterns, total } : countedShape;
    return { project, zone, domainId, shape, start, end, maxPerHost };
  };
  const partialSpec = createSpec(1, size);
  const matchingSlots = currentSlots.filter((slot) => isSlotOfSpec(slot, partialSpec, project));
  // Slots that were labelled by other means may differ. A Commitment would make their dates equal, or drop some.
  const isUniform =
    matchingSlots.length === currentSlots.length &&
    matchingSlots.length <= MAX_SLOTS &&
    (amendment !== undefined || matchingSlots.every((slot) => slot.start === start && slot.end === end));
  if (!isUniform && liveSlots.length > 0) return undefined;
  return createSpec(amendment?.count ?? matchingSlots.length, sumResources(matchingSlots.map((slot) => slot.size)));
}

/** Plans the next step for `slots`, which have the label `name` and no Commitment. */
export function planMigration(name: string, slots: readonly CommittedSlot[], now: number): Plan {
  const committedSlots = new Set(filterCommittedSlots(slots));
  const endingSlot = [...committedSlots].find(({ amendment }) => amendment?.count === 0);
  const spec = isCommitmentName(name) ? deriveSpec(slots, now) : undefined;
  if (spec) {
    const event = { reason: "Migrated", message: `Created from ${formatCount(committedSlots.size, "existing slot")}.` };
    return { writes: [], commitmentWrite: { before: undefined, after: createCommitment(name, spec), event } };
  }
  // `endingSlot` is the only record of the commitment's end, so it is deleted last.
  const obsoleteSlots = slots.filter((slot) => (endingSlot ? slot !== endingSlot : !committedSlots.has(slot)));
  const reason = endingSlot ? "its commitment has ended" : "its booking was not finished";
  const deletedSlots = obsoleteSlots.length === 0 && endingSlot ? [endingSlot] : obsoleteSlots;
  return {
    writes: deletedSlots.map((before) => ({ before, after: undefined, reason })),
    isBulk: true,
    hasNextStep: true,
  };
}

/** Returns the Commitment named `name`, or else the one that its slots describe, which is not stored. */
export function findCommitment(
  name: string,
  { ledger, now }: Pick<SchedulingContext, "ledger" | "now">,
): Commitment | undefined {
  const storedCommitment = ledger.getCommitment(name);
  if (storedCommitment) return storedCommitment.isDeleting ? undefined : storedCommitment;
  // While Commitments can be read, a slot with a UID and no Commitment is about to be deleted.
  const slots = ledger
    .getSlotsByCommitment(name)
    .filter((slot) => !slot.isDeleting && !(isOwnedSlot(slot) && ledger.commitmentSyncState === "synced"));
  const spec = deriveSpec(slots, now);
  return spec && createCommitment(name, spec);
}
