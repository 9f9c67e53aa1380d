// Detects conflicts between the holds of replicas that schedule concurrently.

import { getResponseId } from "../domain/object-names.ts";
import type { VmRequest } from "../domain/request.ts";
import { getCreationTime, type Hold, type Reservation } from "../domain/reservation.ts";
import type { Resources } from "../domain/resources.ts";
import { getEligibleSlots, sumCommittedCredit } from "../ledger/credit.ts";
import { canFit } from "../ledger/fit.ts";
import type { HostUsage } from "../ledger/host-usage.ts";
import { adjustForNovaOffer, isOversubscribed } from "../ledger/host-usage.ts";
import type { ReservationUsage } from "../ledger/reservation-usage.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { SECOND } from "../util/time.ts";
import type { Decision } from "./decision.ts";
import { FilterChain } from "./filter-chain.ts";
import { capacityFilter } from "./filters/capacity.ts";
import { serverGroupFilter } from "./filters/server-group.ts";
import { getReplacedHolds } from "./holds.ts";

/** Within this time after creating a hold, a replica has either responded with it or released it. */
const CHECK_WINDOW_MS = 4 * SECOND;

/** Another replica has deleted the hold, and it blocks capacity until its host has been read again. */
const isAwaitingHostSync = ({ isDeleting, end }: Hold): boolean => isDeleting && end === undefined;

/** Whether the cache from which the hold was created lacked a host that reports its VM, or another hold of that VM. */
function wasCreatedFromStaleCache(
  { name, vm = "", sourceHosts, requestedAt = 0 }: Hold,
  laterHoldNames: ReadonlySet<string>,
  { ledger }: SchedulingContext,
): boolean {
  const isConflictingHold = (other: Hold): boolean =>
    isAwaitingHostSync(other) ||
    ((other.requestedAt ?? 0) >= requestedAt &&
      !laterHoldNames.has(other.name) &&
      getResponseId(other.name) !== getResponseId(name));
  return (
    ledger.getReportingHosts(vm).some((host) => !sourceHosts.includes(host)) ||
    ledger.getHoldsByVm(vm).some(isConflictingHold)
  );
}

/** Returns the credit that `hold` draws through its slot. `usage` excludes the hold. */
function getHoldCredit(hold: Hold, request: VmRequest, usage: HostUsage): Resources | undefined {
  const slots = getEligibleSlots(usage, request);
  const isHeldSlot = ({ reservation }: ReservationUsage): boolean => reservation.name === hold.slot;
  const heldSlot = usage.reservationUsages.find(isHeldSlot);
  return heldSlot?.state === "bound" && heldSlot.reservation.type === "committed"
    ? sumCommittedCredit(slots)
    : slots.find(isHeldSlot)?.credit;
}

/**
 * Whether the hold still fits its host, counting the credit that it draws, and still satisfies its server group's
 * policy. The holds in `laterHoldNames` are excluded, because they will be validated against this one.
 */
export function isHoldValid(
  hold: Hold,
  request: VmRequest,
  laterHoldNames: ReadonlySet<string>,
  context: SchedulingContext,
): boolean {
  const { ledger, now } = context;
  const state = ledger.getHostState(hold.targetHost ?? "");
  if (!state?.host?.capacity || wasCreatedFromStaleCache(hold, laterHoldNames, context)) return false;
  // The cached usage includes the hold, so it fits unless the host is oversubscribed, which is rare.
  if (isOversubscribed(state.getUsage(now))) {
    const replacedHoldNames = getReplacedHolds(request, Infinity, context).map(({ name }) => name);
    const usage = state.getUsage(now, {
      vm: request.vm,
      excludedReservations: new Set([hold.name, ...replacedHoldNames, ...laterHoldNames]),
    });
    if (!canFit(adjustForNovaOffer(usage, state.host), hold.size, getHoldCredit(hold, request, usage))) return false;
  }
  const candidate = request.group && state.getCandidate(now);
  return !candidate || !new FilterChain(request, context, [serverGroupFilter]).findRejectingFilter(candidate);
}

/**
 * The holds that caused a refusal and may be removed shortly: deleted holds that still block capacity, and other
 * replicas' holds that are within `CHECK_WINDOW_MS` and conflict with other reservations.
 */
export function findTransientHolds(
  { request, filterResults }: Decision,
  isLocalHold: (name: string) => boolean,
  context: SchedulingContext,
): Hold[] {
  const { ledger, now } = context;
  const getRejectedHosts = (filter: string): Decision["accepted"] =>
    filterResults.find((result) => result.filter === filter)?.rejected ?? [];
  const isTransient = (hold: Reservation, hasConflict: boolean): hold is Hold =>
    hold.type === "hold" &&
    (isAwaitingHostSync(hold) ||
      (hasConflict && hold.vm !== request.vm && isWithinCheckWindow(hold, now) && !isLocalHold(hold.name)));
  const capacityHolds = getRejectedHosts(capacityFilter.name).flatMap(({ usage }) =>
    usage.reservationUsages
      .map(({ reservation }) => reservation)
      .filter((reservation) => isTransient(reservation, isOversubscribed(usage))),
  );
  const groupHolds =
    getRejectedHosts(serverGroupFilter.name).length > 0 ? ledger.getHoldsByGroup(request.group?.id) : [];
  return [...capacityHolds, ...groupHolds.filter((hold) => isTransient(hold, true))];
}

export const isWithinCheckWindow = (hold: Hold, now: number): boolean =>
  Math.abs(now - getCreationTime(hold)) < CHECK_WINDOW_MS;
