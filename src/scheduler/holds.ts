// Creates the holds of a response, and finds the earlier holds that it replaces.

import { belongsToCall } from "../domain/object-names.ts";
import type { VmRequest } from "../domain/request.ts";
import type { Hold } from "../domain/reservation.ts";
import { getSlotAllocations } from "../domain/reservation.ts";
import { fitsWithin } from "../domain/resources.ts";
import type { Candidate } from "../ledger/candidate.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { SECOND } from "../util/time.ts";

export const computeHoldEnd = ({ now, settings }: SchedulingContext): number =>
  Math.ceil((now + settings.holds.ttl) / SECOND) * SECOND;

/**
 * The `requestedAt` for a new response. It exceeds that of all the VM's holds, regardless of clock skew between
 * replicas, because the reconciler uses this order to find the hold for the VM's next move.
 */
export const getNextRequestTime = (vm: string, { ledger, now }: SchedulingContext): number =>
  ledger.getHoldsByVm(vm).reduce((time, hold) => Math.max(time, (hold.requestedAt ?? 0) + 1), now);

/** If `candidate` is undefined, the hold has no host and blocks nothing. */
export function createHold(
  name: string,
  request: VmRequest,
  candidate: Candidate | undefined,
  context: SchedulingContext,
): Hold {
  const reportingHosts = context.ledger.getReportingHosts(request.vm);
  // Hypervisor reports can lag. Include `request.sourceHost`, so that a late report from it is not mistaken for the
  // VM's arrival.
  const sourceHosts =
    request.sourceHost === undefined ? reportingHosts : [...new Set([...reportingHosts, request.sourceHost])].sort();
  return {
    name,
    uid: undefined,
    version: undefined,
    createdAt: context.now,
    isDeleting: false,
    zone: candidate?.attributes.zone,
    size: request.demand,
    targetHost: candidate?.name,
    statusHost: undefined,
    start: undefined,
    end: computeHoldEnd(context),
    conditions: [],
    resourceGroup: request.resourceGroup,
    parseError: undefined,
    type: "hold",
    vm: request.vm,
    project: request.project,
    user: request.user,
    flavor: context.ledger.getSlotHostsByProject(request.project).size > 0 ? request.flavor : undefined,
    intent: request.intent,
    slot: candidate?.slot?.reservation.name,
    serverGroup: request.group?.id,
    batch: request.batch?.id,
    sourceHosts,
    requestedAt: getNextRequestTime(request.vm, context),
  };
}

/** The VM's holds that a response with this `requestedAt` replaces. */
export function getReplacedHolds(
  { vm, sourceHost, intent }: VmRequest,
  requestedAt: number,
  { ledger }: SchedulingContext,
): Hold[] {
  // The hold of a resize in place is the only record of the VM's smaller size, until the reconciler has stored that.
  const shrinksAllocation = ({ size }: Hold): boolean =>
    ledger.getSlotsByVm(vm).some((slot) => !fitsWithin(getSlotAllocations(slot).get(vm)?.size ?? size, size));
  // A landed hold is kept, because the reconciler may still have to add its VM to a slot. So is a hold on `sourceHost`:
  // the VM arrived or was resized there, although no Hypervisor reports that yet.
  const hasArrived = (hold: Hold): boolean =>
    ledger.hasLanded(hold) ||
    (hold.targetHost !== undefined &&
      hold.targetHost === sourceHost &&
      (intent !== "resize" || !hold.sourceHosts.includes(sourceHost) || shrinksAllocation(hold)));
  return ledger
    .getHoldsByVm(vm)
    .filter((hold) => !hold.isDeleting && !hasArrived(hold) && (hold.requestedAt ?? 0) < requestedAt);
}

/** A batch fails as a whole, so one refusal releases the holds of all its VMs. */
export const getFailedBatchHolds = ({ batch }: VmRequest, { ledger }: SchedulingContext): Hold[] =>
  ledger.getHoldsByBatch(batch?.id).filter((hold) => !hold.isDeleting && !ledger.hasLanded(hold));

/**
 * The holds that earlier requests created for this VM of a batch. If there are any, Nova has claimed a host for the VM,
 * and this is the batch's last request, which only looks for alternates. Holds that another replica created for the
 * same `callId` are excluded.
 */
export function getEarlierBatchHolds(
  { vm, batch }: VmRequest,
  callId: string,
  { ledger, now }: SchedulingContext,
): Hold[] {
  const isEarlierHold = (hold: Hold): boolean =>
    hold.targetHost !== undefined &&
    !hold.isDeleting &&
    !belongsToCall(hold.name, callId) &&
    ledger.isWaiting(hold, now);
  return batch ? ledger.getHoldsByVm(vm).filter(isEarlierHold) : [];
}
