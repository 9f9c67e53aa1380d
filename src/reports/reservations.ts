import { toAmount } from "../api/amount.ts";
import { type Lazy, mapLazily } from "../api/lazy.ts";
import type { ReservationList, ReservationReport } from "../api/schemas.ts";
import { formatResources } from "../domain/format-resources.ts";
import {
  type Condition,
  getCondition,
  type Hold,
  isConditionTrue,
  type Reservation,
  type Slot,
} from "../domain/reservation.ts";
import { isZero, ZERO_RESOURCES } from "../domain/resources.ts";
import { getReservationState } from "../ledger/reservation-state.ts";
import type { ReservationUsage } from "../ledger/reservation-usage.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { filterInTask, sortInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { compareNatural, formatCount } from "../util/text-format.ts";
import { toOptionalTimestamp, toTimestamp } from "../util/time.ts";

const formatCondition = (condition: Condition | undefined): string =>
  condition ? `${condition.reason}${condition.message ? `: ${condition.message}` : ""}` : "it has no status yet";

function describeHoldUsage(
  { vm = "(none)", intent = "create", slot }: Hold,
  reservationUsage: ReservationUsage,
): string {
  if (reservationUsage.state === "landed" && isZero(reservationUsage.blocked))
    return `VM ${vm} has landed, and counts in the host's allocation`;
  return `waits for VM ${vm} (${intent})${reservationUsage.state === "drawing" ? `, inside slot ${slot}` : ""}`;
}

function describeSlotUsage(
  slot: Slot,
  { state, running, pending, covered, inherited }: ReservationUsage,
  now: number,
): string {
  if (state === "unbound") {
    if (slot.statusHost && slot.statusHost !== slot.targetHost)
      return `blocks its whole size while it leaves ${slot.statusHost}`;
    return `blocks its whole size until it is Ready (${formatCondition(getCondition(slot, "Ready"))})`;
  }
  return [
    slot.type === "committed"
      ? `kept for project ${slot.project ?? "(none)"}${slot.flavorPatterns ? ` (${slot.flavorPatterns.join(", ")})` : ""}`
      : `kept for the evacuation of ${formatCount(slot.protectedVmHosts.size, "VM")}`,
    !isZero(running) && `its VMs use ${formatResources(running)}`,
    !isZero(covered) && `VMs in its owner's other slots use ${formatResources(covered)}`,
    !isZero(inherited) && `takes over ${formatResources(inherited)} from an earlier commitment`,
    !isZero(pending) && `${formatResources(pending)} is on its way`,
    slot.start !== undefined && slot.start > now && `usable from ${toTimestamp(slot.start)}`,
    ...["VMMisplaced", "Unbacked"].map(
      (type) => isConditionTrue(slot, type) && `${type} (${formatCondition(getCondition(slot, type))})`,
    ),
  ]
    .filter(Boolean)
    .join("; ");
}

function describeReservationUsage(
  reservation: Reservation,
  reservationUsage: ReservationUsage | undefined,
  now: number,
): string {
  if (reservationUsage?.state === "ended") return "its endTime has passed";
  if (reservation.parseError) return `cannot be read: ${reservation.parseError}`;
  if (!reservationUsage) return `has no host (${formatCondition(getCondition(reservation, "Ready"))})`;
  return reservation.type === "hold"
    ? describeHoldUsage(reservation, reservationUsage)
    : describeSlotUsage(reservation, reservationUsage, now);
}

export function reportReservation(
  reservation: Reservation,
  reservationUsage: ReservationUsage | undefined,
  { ledger, now }: SchedulingContext,
): ReservationReport {
  return {
    name: reservation.name,
    type: reservation.type,
    state: getReservationState(reservation, ledger, now),
    host: reservation.targetHost ?? reservation.statusHost,
    size: toAmount(reservation.size),
    blocked: toAmount(reservationUsage?.blocked ?? ZERO_RESOURCES),
    credit: toAmount(reservationUsage?.credit ?? ZERO_RESOURCES),
    why: describeReservationUsage(reservation, reservationUsage, now),
    project: reservation.type === "failover" ? undefined : reservation.project,
    resourceGroup: reservation.resourceGroup,
    commitment: reservation.type === "committed" ? reservation.commitment : undefined,
    endTime: toOptionalTimestamp(reservation.end),
  };
}

export type ReservationFilter = Partial<
  Pick<ReservationReport, "name" | "type" | "state" | "host" | "project" | "commitment">
>;

/** Reservations without a host come first. */
export function* listReservations(
  { name, type, state, host, project, commitment }: ReservationFilter,
  context: SchedulingContext,
): Task<Lazy<ReservationList>> {
  const { ledger, now } = context;
  const candidates =
    host === undefined
      ? ledger.getReservations()
      : (ledger.getHostState(host.toLowerCase())?.reservations.values() ?? []);
  const matchesFilter = (reservation: Reservation): boolean =>
    (!name || reservation.name === name) &&
    (!type || reservation.type === type) &&
    (!project || (reservation.type !== "failover" && reservation.project === project)) &&
    (!commitment || (reservation.type === "committed" && reservation.commitment === commitment)) &&
    (!state || getReservationState(reservation, ledger, now) === state);
  const getHostRank = (reservation: Reservation): number => Number(reservation.targetHost !== undefined);
  const matches = yield* filterInTask(candidates, matchesFilter);
  const sortedMatches = yield* sortInTask(
    matches,
    (a, b) => getHostRank(a) - getHostRank(b) || compareNatural(a.name, b.name),
  );
  return {
    reservations: mapLazily(sortedMatches, (reservation) =>
      reportReservation(reservation, ledger.getReservationUsage(reservation, now), context),
    ),
  };
}
