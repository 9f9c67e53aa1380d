// Reconciles the lifecycle of a VM's holds, including those of other writers.

import { formatResources } from "../../domain/format-resources.ts";
import { getFoundValue, isIdle, isUnresolved, type LookupResult, type Server } from "../../domain/openstack-cache.ts";
import { getCreationTime, type Hold, isMove, mayStayInPlace, type Slot } from "../../domain/reservation.ts";
import { minResources } from "../../domain/resources.ts";
import { isWithinCheckWindow } from "../../scheduler/hold-validation.ts";
import { computeHoldEnd } from "../../scheduler/holds.ts";
import { MINUTE, SECOND } from "../../util/time.ts";
import { markNotReady, withCondition } from "../framework/conditions.ts";
import type { Controller } from "../framework/controller.ts";
import { NO_KEYS } from "../framework/controller.ts";
import {
  combinePlans,
  type HoldOutcome,
  type Plan,
  planUpdate,
  type ReconcileContext,
  type ReservationWrite,
} from "../framework/plan.ts";
import { resizeVmInSlot } from "../slot/slot-vms.ts";
import { findArrival, getHoldEnd, hasOperationFailed, isOnTarget } from "./detect-arrival.ts";
import { planVmArrival, planVmDeparture, type VmArrival } from "./plan-arrival.ts";

/** Most VMs are reported within seconds, so Nova's API is not queried for a hold that is younger than this. */
const FIRST_LOOKUP_DELAY_MS = 5 * SECOND;
const LOOKUP_INTERVAL_MS = 12 * SECOND;
/** The minimum age of a hold before its operation can be considered failed. */
const MOVE_FAILURE_GRACE_MS = 10 * SECOND;

function planHoldDeletion(hold: Hold, outcome?: HoldOutcome, warning?: string): ReservationWrite[] {
  const events = warning ? [{ reason: "HoldEnded", message: warning, isWarning: true }] : [];
  const reason = warning ?? `its VM has landed${outcome ? "" : " elsewhere"}`;
  return hold.isDeleting ? [] : [{ before: hold, after: undefined, reason, outcome, events }];
}

function planLandedHold(arrival: VmArrival, holds: readonly Hold[], context: ReconcileContext): Plan {
  const { hold, vm, host } = arrival;
  // A replica that resumes after a stall may create a hold for a request that was served long ago. It releases that
  // hold within the check window. Until then, the VM's presence on `host` must not end the VM's other holds.
  if (hold.sourceHosts.includes(host) && !mayStayInPlace(hold) && isWithinCheckWindow(hold, context.now))
    return { writes: [], requeueAt: context.now + SECOND };
  // If the Hypervisor watch lags, the entry for `vm` may date from an earlier period on `host`.
  const requiredListing = isMove(hold) || hold.intent === "unshelve" ? { vm, host } : undefined;
  const departureWrites = planVmDeparture(arrival, context);
  if (departureWrites.length > 0) return { writes: departureWrites, requiredListing, requeueAt: context.now };
  // A later hold belongs to the VM's next move, and is kept. A hold with `host` among its `sourceHosts` is later
  // regardless of clock skew between replicas, and every move is later than the VM's creation.
  const isNextMove = (otherHold: Hold): boolean =>
    (hold.intent === "create" && isMove(otherHold)) ||
    (otherHold.requestedAt ?? 0) > (hold.requestedAt ?? Infinity) ||
    (otherHold.sourceHosts.includes(host) && !hold.sourceHosts.includes(host));
  const obsoleteHolds = holds.filter((otherHold) => otherHold !== hold && !isNextMove(otherHold));
  const deletionWrites =
    host === hold.targetHost
      ? planHoldDeletion(hold, "landed")
      : planHoldDeletion(hold, "fell_back", `VM ${vm} appeared on ${host} instead.`);
  const writes = [
    ...planVmArrival(arrival, context),
    ...obsoleteHolds.flatMap((otherHold) => planHoldDeletion(otherHold)),
    ...deletionWrites,
  ];
  return { writes, requiredListing };
}

/** For an in-place resize with an unknown result: records the smaller size, which keeps more of the slot blocked. */
function planAllocationShrink(hold: Hold, context: ReconcileContext): ReservationWrite[] {
  const { vm, intent, parseError, size } = hold;
  if (vm === undefined || intent !== "resize" || parseError || !isOnTarget(hold, context)) return [];
  const shrinkAllocation = (slot: Slot): Slot =>
    resizeVmInSlot(slot, vm, (currentSize) => minResources(currentSize, size));
  return context.ledger.getSlotsByVm(vm).flatMap((slot) => planUpdate(slot, shrinkAllocation(slot)));
}

/** A hold must be renewed before it ends, or its capacity would be free in the interval. */
const getRenewalTime = (hold: Hold, context: ReconcileContext): number =>
  getHoldEnd(hold, context) - Math.min(context.settings.holds.ttl / 3, MINUTE);

/** Whether Nova last reported the VM on `targetHost`. Without data from Nova, an earlier renewal implies it. */
function wasReportedOnTargetByNova(
  hold: Hold,
  lookupResult: LookupResult<Server>,
  { servers, settings }: ReconcileContext,
): boolean {
  const server = getFoundValue(lookupResult) ?? servers?.getServer(hold.vm ?? "");
  const wasRenewed = hold.requestedAt !== undefined && (hold.end ?? 0) > hold.requestedAt + settings.holds.ttl + SECOND;
  return server ? server.host === hold.targetHost && server.status !== "DELETED" : wasRenewed;
}

function planExpiredHold(hold: Hold, lookupResult: LookupResult<Server> | undefined, context: ReconcileContext): Plan {
  const { settings, now } = context;
  const { vm, targetHost } = hold;
  if (isUnresolved(lookupResult) && !isOnTarget(hold, context) && now < getHoldEnd(hold, context) + settings.holds.ttl)
    return { writes: [], requeueAt: now + LOOKUP_INTERVAL_MS };
  const warning = `VM ${vm ?? "(none)"} was not seen to arrive on ${targetHost} in time.`;
  return { writes: [...planAllocationShrink(hold, context), ...planHoldDeletion(hold, "expired", warning)] };
}

const isServerDeleted = (lookupResult: LookupResult<Server> | undefined): boolean =>
  lookupResult?.state === "absent" || (lookupResult?.state === "found" && lookupResult.value.status === "DELETED");

/** The time of the first lookup of the hold's VM in Nova's API. */
function getFirstLookupTime(hold: Hold, context: ReconcileContext): number {
  if (mayStayInPlace(hold) && isOnTarget(hold, context)) return context.now;
  const { vm = "" } = hold;
  if (context.ledger.getReportingHosts(vm).length === 0)
    return Math.min(getRenewalTime(hold, context), getCreationTime(hold) + FIRST_LOOKUP_DELAY_MS);
  // A move can take hours. The server cache, which is polled anyway, shows when its task has ended.
  const server = context.servers?.getServer(vm);
  const mayHaveFinished = isMove(hold) && (!server || isIdle(server));
  return Math.min(
    getRenewalTime(hold, context),
    mayHaveFinished ? getCreationTime(hold) + MOVE_FAILURE_GRACE_MS : Infinity,
  );
}

const lookUpServer = (hold: Hold, context: ReconcileContext): LookupResult<Server> | undefined =>
  hold.vm !== undefined && context.now >= getFirstLookupTime(hold, context)
    ? context.lookups?.getServer(hold.vm, getCreationTime(hold))
    : undefined;

const planGoneVm = (hold: Hold, statusText: string, context: ReconcileContext): Plan => ({
  writes: [
    ...planAllocationShrink(hold, context),
    ...planHoldDeletion(hold, "gone", `Nova says that VM ${hold.vm} ${statusText}.`),
  ],
});

function planWaitingHold(hold: Hold, context: ReconcileContext): Plan {
  const { ledger, lookups, now } = context;
  const { vm, targetHost } = hold;
  const end = getHoldEnd(hold, context);
  if (vm === undefined) {
    if (now >= end) return planExpiredHold(hold, undefined, context);
    return {
      writes: planUpdate(hold, markNotReady(hold, "MissingSpec", "spec.inFlightReservation.vmID is missing.", now)),
      requeueAt: end,
    };
  }
  const isUnreported = ledger.getReportingHosts(vm).length === 0;
  const isResizingInPlace = mayStayInPlace(hold) && isOnTarget(hold, context);
  const [lookupAt, lookupResult] = [getFirstLookupTime(hold, context), lookUpServer(hold, context)];
  // ERROR is conclusive only for a create: a VM that moves may have had that status before the move.
  if (hold.intent === "create" && lookupResult?.state === "found" && lookupResult.value.status === "ERROR")
    return planGoneVm(hold, "failed to build", context);
  const [server, mayHaveFailedAt] = [getFoundValue(lookupResult), getCreationTime(hold) + MOVE_FAILURE_GRACE_MS];
  if (server && now >= mayHaveFailedAt && hasOperationFailed(hold, server, context))
    return { writes: planHoldDeletion(hold, "failed", `Nova has given up the ${hold.intent} of VM ${vm}.`) };
  const renewAt = getRenewalTime(hold, context);
  // The VM is on `targetHost`, but the Hypervisor does not report it, so only the hold protects its capacity.
  if (
    lookupResult &&
    now >= renewAt &&
    !isOnTarget(hold, context) &&
    wasReportedOnTargetByNova(hold, lookupResult, context)
  )
    return { writes: planUpdate(hold, { ...hold, end: computeHoldEnd(context) }) };
  if (now >= end) return planExpiredHold(hold, lookupResult, context);

  const planWaitingCondition = (reason: string, message: string): ReservationWrite[] =>
    planUpdate(hold, withCondition(hold, { type: "Ready", status: "Unknown", reason, message }, now));
  const deadlines = lookups ? [end, renewAt, lookupResult ? now + LOOKUP_INTERVAL_MS : lookupAt] : [end];
  const requeueAt = Math.min(...deadlines.filter((time) => time > now));
  if (isUnreported) {
    const writes = planWaitingCondition("InstanceNotFound", "No Hypervisor lists the VM yet.");
    const deferredUntil = now + Math.max(now - getCreationTime(hold), SECOND / 4);
    return context.hasPendingHoldWrites && writes.length > 0
      ? { writes: [], requeueAt: Math.min(requeueAt, deferredUntil) }
      : { writes, requeueAt };
  }
  if (!isResizingInPlace || lookupResult?.state !== "found") return { writes: [], requeueAt };
  return {
    writes: planWaitingCondition(
      "VMSizeMismatch",
      `The VM is on ${targetHost}, but not yet at rest with ${formatResources(hold.size)}.`,
    ),
    requeueAt,
  };
}

/** `holds` are all holds of one VM, or a single hold without a VM ID. */
function planVmHolds(holds: readonly Hold[], context: ReconcileContext): Plan {
  const vm = holds[0]?.vm;
  const liveHolds = holds.filter((hold) => !hold.isDeleting).sort((a, b) => getCreationTime(a) - getCreationTime(b));
  const arrival = vm === undefined ? undefined : findArrival(vm, liveHolds, context);
  if (arrival) return planLandedHold(arrival, liveHolds, context);
  // Delete all holds together. A remaining hold would treat a late report of the VM as its arrival, with its own size.
  const isGone = liveHolds.some((hold) => isServerDeleted(lookUpServer(hold, context)));
  return combinePlans(
    liveHolds.map((hold) => (isGone ? planGoneVm(hold, "is gone", context) : planWaitingHold(hold, context))),
  );
}

/** A hold without a VM ID is keyed by its name. */
const getHoldKey = (hold: Hold): string => hold.vm || hold.name;

/** Its keys are VM IDs. */
export const holdController: Controller = {
  name: "holds",
  isEnabled: ({ reconcile }) => reconcile.manage.includes("holds"),
  mapEvent(event, ledger) {
    if (event.type === "hold-stored" || event.type === "hold-released") return [getHoldKey(event.hold)];
    const isVmEvent = event.type === "vm" || event.type === "server";
    return isVmEvent && ledger.getHoldsByVm(event.id).length > 0 ? [event.id] : NO_KEYS;
  },
  // biome-ignore lint/correctness/useYield: a VM has few holds, so its plan needs no time slices
  *reconcile(key, context) {
    const reservation = context.ledger.getReservation(key);
    const holds = reservation?.type === "hold" && !reservation.vm ? [reservation] : context.ledger.getHoldsByVm(key);
    return planVmHolds(holds, context);
  },
};
