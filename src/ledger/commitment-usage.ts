// The state of a commitment, and how much of it is used.

import type { Commitment, CommitmentState } from "../domain/commitment.ts";
import { hasExpired, isObserved } from "../domain/commitment.ts";
import type { CommittedSlot } from "../domain/reservation.ts";
import { getCondition, hasEnded, isTentative } from "../domain/reservation.ts";
import type { Resources } from "../domain/resources.ts";
import { addResources, isZero, minResources, subtractResources, ZERO_RESOURCES } from "../domain/resources.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { forEachInTask } from "../util/async/cooperative-tasks.ts";
import { toOptionalTimestamp, toTimestamp } from "../util/time.ts";
import { getUnbackedReason } from "./reservation-state.ts";
import type { ReservationUsage } from "./reservation-usage.ts";
import { createUsageWithoutCredit } from "./reservation-usage.ts";
import type { SchedulingContext } from "./scheduling-context.ts";

/** Returns the usage of each of `slots` on its target host, in time linear in the reservations on those hosts. */
export function* getSlotUsages(
  slots: readonly CommittedSlot[],
  { ledger, now }: SchedulingContext,
): Task<ReadonlyMap<string, ReservationUsage>> {
  const usagesByName = new Map<string, ReservationUsage>();
  for (const host of new Set(slots.map(({ targetHost }) => targetHost))) {
    for (const usage of ledger.getHostUsage(host, now).reservationUsages)
      if (usage.reservation.targetHost === host) usagesByName.set(usage.reservation.name, usage);
    yield;
  }
  return usagesByName;
}

export interface CommitmentUsage {
  readonly bookedCount: number;
  readonly backedCount: number;
  readonly usedCount: number;
  /** Excludes what the slots will take over from a predecessor, which counts for that. */
  readonly reserved: Resources;
  /** The part of `reserved` that VMs use. */
  readonly used: Resources;
  /** Why the first slot that is not backed is not. */
  readonly unbackedReason: string | undefined;
}

/** Returns the slots with the commitment's label that are stored, bound or once were, and have not ended. */
export const getBookedSlots = (name: string, { ledger, now }: SchedulingContext): CommittedSlot[] =>
  ledger.getSlotsByCommitment(name).filter((slot) => !slot.isDeleting && !isTentative(slot) && !hasEnded(slot, now));

export function* computeCommitmentUsage(name: string, context: SchedulingContext): Task<CommitmentUsage> {
  const slots = getBookedSlots(name, context);
  const usagesByName = yield* getSlotUsages(slots, context);
  let [backedCount, usedCount, reserved, used] = [0, 0, ZERO_RESOURCES, ZERO_RESOURCES];
  let unbackedReason: string | undefined;
  yield* forEachInTask(slots, (slot) => {
    const usage = usagesByName.get(slot.name) ?? createUsageWithoutCredit(slot, "unbound");
    const reason = getUnbackedReason(slot, context, usage);
    const size = subtractResources(slot.size, usage.inherited);
    if (reason === undefined) backedCount++;
    else unbackedReason ??= `${slot.name}: ${reason}`;
    if (slot.allocations.size > 0 || !isZero(usage.covered)) usedCount++;
    reserved = addResources(reserved, size);
    used = addResources(used, minResources(size, addResources(usage.running, usage.covered)));
  });
  return { bookedCount: slots.length, backedCount, usedCount, reserved, used, unbackedReason };
}

/** The condition that says whether the slots match the current spec. */
export const BOOKED_CONDITION = "Booked";

/** Returns a sentence that says why the slots cannot match the current spec, if that is known. */
export function getBookingProblem(commitment: Commitment): string | undefined {
  if (commitment.parseError) return `Its spec is invalid: ${commitment.parseError}.`;
  const condition = isObserved(commitment) ? getCondition(commitment.status, BOOKED_CONDITION) : undefined;
  return condition?.status === "False" ? condition.message : undefined;
}

/** Returns the commitment's state, and a sentence that explains it. */
export function getCommitmentState(
  commitment: Commitment,
  { bookedCount, backedCount, unbackedReason }: CommitmentUsage,
  now: number,
): { state: CommitmentState; reason: string } {
  const { spec } = commitment;
  if (hasExpired(spec, now)) return { state: "ended", reason: `It ended at ${toOptionalTimestamp(spec?.end)}.` };
  const problem = getBookingProblem(commitment);
  if (bookedCount === 0) return { state: "pending", reason: problem ?? "Its slots are not booked yet." };
  if (problem) return { state: "degraded", reason: problem };
  if (backedCount < bookedCount)
    return {
      state: "degraded",
      reason: `${bookedCount - backedCount} of its ${bookedCount} slots are not backed (${unbackedReason}).`,
    };
  return spec?.start !== undefined && spec.start > now
    ? { state: "scheduled", reason: `It starts at ${toTimestamp(spec.start)}.` }
    : { state: "active", reason: "All of its slots are backed." };
}
