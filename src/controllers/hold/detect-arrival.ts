// Detects from Hypervisors and Nova's API whether a held VM has arrived, or its operation has failed.

import { getFoundValue, isIdle, type Server } from "../../domain/openstack-cache.ts";
import { getCreationTime, type Hold, isMove, mayStayInPlace } from "../../domain/reservation.ts";
import { isSameResources } from "../../domain/resources.ts";
import type { ReconcileContext } from "../framework/plan.ts";
import type { VmArrival } from "./plan-arrival.ts";

export const getHoldEnd = (hold: Hold, { settings }: ReconcileContext): number =>
  hold.end ?? hold.createdAt + settings.holds.ttl;
export const isOnTarget = ({ vm = "", targetHost = "" }: Hold, { ledger }: ReconcileContext): boolean =>
  ledger.getReportingHosts(vm).includes(targetHost);

/** A live migration can be aborted while its source host reports the VM. That matters only if a slot would change. */
function mayBeAborted(
  { intent, slot, sourceHosts, vm = "" }: Hold,
  host: string,
  { ledger }: ReconcileContext,
): boolean {
  const isOnSource = ledger
    .getReportingHosts(vm)
    .some((name) => name !== host && (sourceHosts.length === 0 || sourceHosts.includes(name)));
  return intent === "live_migration" && isOnSource && (slot !== undefined || sourceHosts.includes(host));
}

/** Whether the hold is older than `missingGrace`, the bound on late reports, and Nova reports the move as complete. */
function isMoveConfirmed(hold: Hold, { lookups, settings, now }: ReconcileContext): boolean {
  if (now < getCreationTime(hold) + settings.reconcile.missingGrace) return false;
  const server = getFoundValue(lookups?.getServer(hold.vm ?? "", getCreationTime(hold)));
  return server !== undefined && !server.hasTask && server.host === hold.targetHost;
}

/**
 * Whether the VM has left a host that has not reported it yet. That report may still arrive and consume capacity, so
 * the older hold must remain until then. If the VM was on the host only briefly, the report never arrives.
 */
function hasLeftUnreportedHost(hold: Hold, holds: readonly Hold[], context: ReconcileContext): boolean {
  const isUnreportedSourceHold = (olderHold: Hold): boolean => {
    const host = olderHold.targetHost ?? "";
    return (
      getCreationTime(olderHold) < getCreationTime(hold) &&
      hold.sourceHosts.includes(host) &&
      !olderHold.sourceHosts.includes(host) &&
      context.ledger.isWaiting(olderHold, context.now)
    );
  };
  return hold.intent !== "evacuate" && holds.some(isUnreportedSourceHold) && !isMoveConfirmed(hold, context);
}

function hasArrived(hold: Hold, vm: string, context: ReconcileContext): boolean {
  const { ledger, lookups, now } = context;
  if (!lookups || !mayStayInPlace(hold) || now >= getHoldEnd(hold, context)) {
    return ledger.hasLanded(hold) && !mayBeAborted(hold, hold.targetHost ?? "", context);
  }
  const lookupResult = isOnTarget(hold, context) ? lookups.getServer(vm, getCreationTime(hold)) : undefined;
  if (lookupResult?.state !== "found") return false;
  const { hasTask, flavor, host } = lookupResult.value;
  // The source host of a resize also reports the VM, so check whether Nova chose the host of another hold.
  const isOnOtherHeldHost =
    host !== hold.targetHost && ledger.getHoldsByVm(vm).some(({ targetHost }) => targetHost === host);
  return !hasTask && !isOnOtherHeldHost && isSameResources(flavor.size, hold.size);
}

export function findArrival(vm: string, holds: readonly Hold[], context: ReconcileContext): VmArrival | undefined {
  const eligibleHolds = holds.filter((hold) => !hasLeftUnreportedHost(hold, holds, context));
  const arrivedHold = eligibleHolds.find((hold) => hasArrived(hold, vm, context));
  if (arrivedHold?.targetHost) return { hold: arrivedHold, vm, host: arrivedHold.targetHost };
  // Nova can fall back to an alternate host of the response without sending another request.
  const hostsWithoutHold = context.ledger
    .getReportingHosts(vm)
    .filter((name) => !holds.some(({ targetHost }) => targetHost === name));
  for (const hold of eligibleHolds.length === holds.length ? holds : []) {
    const host = hostsWithoutHold.find((name) => !hold.sourceHosts.includes(name));
    if (host && (!isMove(hold) || hold.sourceHosts.length > 0) && !mayBeAborted(hold, host, context))
      return { hold, vm, host };
  }
  return undefined;
}

/** Whether Nova has aborted the hold's move or unshelve, and left the VM in its previous state. */
export function hasOperationFailed(hold: Hold, server: Server, { ledger }: ReconcileContext): boolean {
  const { intent, targetHost, size } = hold;
  if (!isIdle(server)) return false;
  if (intent === "unshelve")
    return server.status === "SHELVED_OFFLOADED" || (server.status === "ERROR" && !server.host);
  const sourceHosts = hold.sourceHosts.length > 0 ? hold.sourceHosts : ledger.getReportingHosts(server.id);
  if (!isMove(hold) || !sourceHosts.includes(server.host ?? "")) return false;
  return server.host !== targetHost || (intent === "resize" && !isSameResources(server.flavor.size, size));
}
