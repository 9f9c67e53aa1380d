// Plans the write of a Commitment's status.

import { isDeepStrictEqual } from "node:util";
import type { Commitment, CommitmentStatus, ResolvedProject } from "../../domain/commitment.ts";
import { isObserved } from "../../domain/commitment.ts";
import { BOOKED_CONDITION, computeCommitmentUsage, getCommitmentState } from "../../ledger/commitment-usage.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { MINUTE } from "../../util/time.ts";
import { withCondition } from "../framework/conditions.ts";
import type { Plan } from "../framework/plan.ts";

/**
 * Some inputs change without an event for the commitment: a host's oversubscription, a VM in another commitment's slot,
 * and whatever else lets a pending change fit, such as a new flavor.
 */
const RECHECK_INTERVAL_MS = MINUTE;

/** Why the slots do not match the spec. */
export interface BookingProblem {
  readonly reason: "InsufficientCapacity" | "Invalid" | "OpenStackUnavailable";
  readonly message: string;
}

/** Sets a condition, including its message: unlike a slot's, it is the only record of the cause. */
function setCondition(
  status: CommitmentStatus,
  type: string,
  isTrue: boolean,
  reason: string,
  message: string,
  now: number,
): CommitmentStatus {
  const updated = withCondition(status, { type, status: isTrue ? "True" : "False", reason, message }, now);
  const conditions = updated.conditions.map((condition) =>
    condition.type === type ? { ...condition, message } : condition,
  );
  return { ...updated, conditions };
}

/** Records that the controller has nothing left to write for the current generation, and what the result is. */
export function* planFinalStatus(
  commitment: Commitment,
  project: ResolvedProject | undefined,
  problem: BookingProblem | undefined,
  context: SchedulingContext,
): Task<Plan> {
  const { name, generation, spec } = commitment;
  const { now } = context;
  const usage = yield* computeCommitmentUsage(name, context);
  const { reason = "SpecApplied", message = "The slots match the spec." } = problem ?? {};
  const observedStatus: CommitmentStatus = {
    ...setCondition(commitment.status, BOOKED_CONDITION, !problem, reason, message, now),
    observedGeneration: generation,
    project: project ?? commitment.status.project,
    booked: usage.bookedCount,
    backed: usage.backedCount,
    used: usage.usedCount,
  };
  const { state, reason: stateReason } = getCommitmentState({ ...commitment, status: observedStatus }, usage, now);
  const isReady = state === "active" || state === "scheduled";
  const readyReason = state.replace(/^./, (letter) => letter.toUpperCase());
  const status = { ...setCondition(observedStatus, "Ready", isReady, readyReason, stateReason, now), state };
  const futureDates = [spec?.start, spec?.end].filter((time) => time !== undefined && time > now) as number[];
  const requeueAt = state === "ended" ? undefined : Math.min(now + RECHECK_INTERVAL_MS, ...futureDates);
  if (isDeepStrictEqual(status, commitment.status)) return { writes: [], requeueAt };
  const hasNews = state !== commitment.status.state || !isObserved(commitment);
  const event = { reason: readyReason, message: stateReason, isWarning: state === "pending" || state === "degraded" };
  return {
    writes: [],
    commitmentWrite: { before: commitment, after: { ...commitment, status }, ...(hasNews && { event }) },
    requeueAt,
  };
}

/** Records that the current generation fits. From then on it is carried out, whatever happens to the capacity. */
export function planAdmission(commitment: Commitment, project: ResolvedProject): Plan {
  const status = {
    ...commitment.status,
    project,
    admittedGeneration: commitment.generation,
    observedGeneration: undefined,
  };
  return { writes: [], commitmentWrite: { before: commitment, after: { ...commitment, status } }, hasNextStep: true };
}
