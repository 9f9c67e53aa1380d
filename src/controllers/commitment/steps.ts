// Makes a Commitment's slots match its spec, all or nothing. Each reconcile plans one of these steps from what is stored,
// so that any leader can continue after any write:
//
// 1. Create the missing slots as tentative: they block capacity, and give no credit.
// 2. Validate them against everything that was stored before them. If the change does not fit, delete them.
// 3. Record the generation as admitted.
// 4. Bind the new slots, and update the others.
// 5. Pass on the VMs of the dropped slots, and delete those slots.
// 6. Record the generation as observed.

import type { Commitment, ResolvedProject } from "../../domain/commitment.ts";
import { isAdmitted } from "../../domain/commitment.ts";
import type { CommittedSlot } from "../../domain/reservation.ts";
import { isTentative } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import { addResources, divideResources, fitsWithin, RESOURCE_NAMES, ZERO_RESOURCES } from "../../domain/resources.ts";
import { getSlotUsages } from "../../ledger/commitment-usage.ts";
import { getAvailableResources } from "../../ledger/fit.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { filterInTask, mapInTask } from "../../util/async/cooperative-tasks.ts";
import { SECOND } from "../../util/time.ts";
import type { Plan, ReconcileContext, ReservationWrite, WakeCondition } from "../framework/plan.ts";
import { bindSlot } from "../slot/select-host.ts";
import { buildCommittedSlotRequest } from "../slot/slot-request.ts";
import type { CommitmentChange } from "./change.ts";
import { findOverlapHosts, formatShortage, planChange } from "./change.ts";
import { getGrowthSlotName, isGrowthSlot } from "./growth-slot.ts";
import type { CommitmentContext } from "./lookups.ts";
import { planRejoin } from "./rejoin.ts";
import { planRelease } from "./release.ts";
import type { ResolvedCommitment } from "./slot-template.ts";
import { isSlotOfSpec } from "./slot-template.ts";
import type { BookingProblem } from "./status.ts";
import { planAdmission, planFinalStatus } from "./status.ts";

/** How long a booking waits for the first poll of OpenStack, which may lower the capacity of hosts. */
const OPENSTACK_WAIT_MS = 10 * SECOND;

/** One step of a change. Its writes are valid only for the version of `commitment` from which they were planned. */
export const createStep = (
  name: string,
  commitment: Commitment | undefined,
  writes: readonly ReservationWrite[],
): Plan => ({
  writes,
  isBulk: true,
  requiredCommitment: { name, version: commitment?.version },
  hasNextStep: true,
});

/** Returns the tentative slots that would oversubscribe their hosts. */
function* findInvalidSlots({ keptSlots, context }: CommitmentChange): Task<CommittedSlot[]> {
  const tentativeSlots = keptSlots.map(({ before }) => before).filter(isTentative);
  const usagesByName = yield* getSlotUsages(tentativeSlots, context);
  return yield* filterInTask(tentativeSlots, ({ name, targetHost }) => {
    const { free } = context.ledger.getHostUsage(targetHost, context.now);
    const usage = usagesByName.get(name);
    return !usage || RESOURCE_NAMES.some((key) => usage.blocked[key] > 0 && free[key] < 0);
  });
}

function* planSlotUpdates({ keptSlots }: CommitmentChange, context: ReconcileContext): Task<ReservationWrite[]> {
  const growthByName = new Map(
    keptSlots.filter(({ before }) => isGrowthSlot(before)).map(({ after }) => [after.name, after.size]),
  );
  const changedSlots = keptSlots
    .map(({ before, after }) => {
      const growth = growthByName.get(getGrowthSlotName(before));
      return { before, after: growth ? { ...after, size: addResources(after.size, growth) } : after };
    })
    .filter(({ before, after }) => (before !== after || isTentative(before)) && !isGrowthSlot(before));
  const firstNewSlot = changedSlots.find(({ before }) => isTentative(before))?.after;
  const slotRequest = firstNewSlot && buildCommittedSlotRequest(firstNewSlot, firstNewSlot.size, context);
  return yield* mapInTask(changedSlots, ({ before, after }) => ({
    before,
    after: isTentative(before) ? bindSlot(after, after.targetHost ?? "", context.now, slotRequest) : after,
    skipsValidation: true,
  }));
}

/** Wakes when a host has gained capacity for one more slot than it had when `change` did not fit. */
function createCapacityCondition(
  { resolved: { spec, template } }: CommitmentChange,
  { ledger }: SchedulingContext,
): WakeCondition {
  const snapshot = ledger.fork();
  return (host, { ledger: currentLedger, now }) => {
    if (currentLedger.getHost(host)?.attributes.zone !== spec.zone) return false;
    const [before, after] = [snapshot, currentLedger].map((source) =>
      source.getHost(host)?.outage ? ZERO_RESOURCES : getAvailableResources(source.getHostUsage(host, now)),
    ) as [Resources, Resources];
    return spec.shape.type === "pool"
      ? !fitsWithin(after, before)
      : divideResources(after, template.size) > divideResources(before, template.size);
  };
}

/**
 * Plans for a generation that cannot be booked. The booked slots stay as they are until their own end. If they match the
 * spec, they then get its dates if those alone fit, so that an extension is not lost with the growth that came with it.
 */
export function* planRejectedChange(
  commitment: Commitment,
  slots: readonly CommittedSlot[],
  project: ResolvedProject | undefined,
  problem: BookingProblem,
  context: ReconcileContext,
): Task<Plan> {
  const { name, spec } = commitment;
  const { now } = context;
  const tentativeSlots = slots.filter(isTentative);
  if (tentativeSlots.length > 0)
    return createStep(name, commitment, yield* planRelease(tentativeSlots, "its booking does not fit", context));
  const expiredSlots = slots.filter(({ end = Infinity }) => end <= now);
  if (expiredSlots.length > 0) {
    const updates = expiredSlots.map((before) => ({
      before,
      after: { ...before, start: spec?.start, end: spec?.end },
    }));
    const isSameContract = spec && project && expiredSlots.every((slot) => isSlotOfSpec(slot, spec, project.id));
    const isExtended = isSameContract && (yield* findOverlapHosts(updates, [], context)).size === 0;
    return createStep(
      name,
      commitment,
      isExtended ? updates : yield* planRelease(expiredSlots, "its commitment has ended", context),
    );
  }
  const plan = yield* planFinalStatus(commitment, project, problem, context);
  const firstEnd = slots.reduce((time, { end = Infinity }) => Math.min(time, end), Infinity);
  return { ...plan, requeueAt: Math.min(plan.requeueAt ?? Infinity, firstEnd) };
}

export function* planNextStep(
  commitment: Commitment,
  slots: readonly CommittedSlot[],
  resolved: ResolvedCommitment,
  context: ReconcileContext & CommitmentContext,
): Task<Plan> {
  const { name } = commitment;
  const { project } = resolved;
  const change = yield* planChange(resolved, slots, isAdmitted(commitment), context);
  const { addedSlots, droppedSlots, shortage } = change;
  if (addedSlots.length > 0 && context.isOpenStackUnread) {
    const deadline = context.getFirstSeenTime("openstack-unread") + OPENSTACK_WAIT_MS;
    if (context.now < deadline) return { writes: [], requeueAt: Math.min(deadline, context.now + SECOND / 2) };
  }
  const problem: BookingProblem | undefined = shortage && {
    reason: "InsufficientCapacity",
    message: formatShortage(shortage),
  };
  const wakeConditions = shortage && [createCapacityCondition(change, context)];
  if (problem && !isAdmitted(commitment))
    return { ...(yield* planRejectedChange(commitment, slots, project, problem, context)), wakeConditions };
  const invalidSlots = yield* findInvalidSlots(change);
  if (invalidSlots.length > 0)
    return createStep(name, commitment, yield* planRelease(invalidSlots, "its host has no room for it", context));
  if (addedSlots.length > 0)
    return createStep(
      name,
      commitment,
      addedSlots.map((after) => ({ before: undefined, after })),
    );
  if (!isAdmitted(commitment)) return planAdmission(commitment, project);
  const updates = yield* planSlotUpdates(change, context);
  if (updates.length > 0) return createStep(name, commitment, updates);
  if (droppedSlots.length > 0)
    return createStep(name, commitment, yield* planRelease(droppedSlots, "its commitment has been changed", context));
  const moves = yield* planRejoin(slots, context);
  if (moves.length > 0) return createStep(name, commitment, moves);
  return { ...(yield* planFinalStatus(commitment, project, problem, context)), wakeConditions };
}
