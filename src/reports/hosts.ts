import { toAmount } from "../api/amount.ts";
import { type Lazy, mapLazily } from "../api/lazy.ts";
import type { HostList, HostReport } from "../api/schemas.ts";
import { getUnknownCapacityReason, type Host } from "../domain/host.ts";
import type { ServerCache } from "../domain/openstack-cache.ts";
import type { ReservationType } from "../domain/reservation.ts";
import { addResources, compareResources, isZero, type Resources, ZERO_RESOURCES } from "../domain/resources.ts";
import type { HostState } from "../ledger/host-state.ts";
import type { HostUsage } from "../ledger/host-usage.ts";
import { getStaleHosts, locateVm } from "../ledger/locate-vm.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { validateZone } from "../ledger/validate-zone.ts";
import { selectHostsByLabel } from "../services/input/resolve-names.ts";
import { mapInTask, sortInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { compareNatural, compareStrings } from "../util/text-format.ts";
import { reportReservation } from "./reservations.ts";

export function sumBlockedByType({ reservationUsages }: HostUsage): Record<ReservationType, Resources> {
  const totals = { committed: ZERO_RESOURCES, failover: ZERO_RESOURCES, hold: ZERO_RESOURCES };
  for (const { reservation, blocked } of reservationUsages)
    totals[reservation.type] = addResources(totals[reservation.type], blocked);
  return totals;
}

function getHostFault(host: Host | undefined): string | undefined {
  if (!host) return "has no Hypervisor";
  if (host.parseError) return `cannot be read: ${host.parseError}`;
  return host.outage?.reason ?? (host.capacity ? undefined : getUnknownCapacityReason(host));
}

function reportHost(state: HostState, context: SchedulingContext, includesReservations: boolean): HostReport {
  const { name, host } = state;
  const usage = state.getUsage(context.now);
  const { committed, failover, hold } = sumBlockedByType(usage);
  const reservationUsages = includesReservations
    ? usage.reservationUsages.toSorted(
        (a, b) => compareResources(b.blocked, a.blocked) || compareStrings(a.reservation.name, b.reservation.name),
      )
    : undefined;
  return {
    name,
    zone: host?.attributes.zone,
    trouble: getHostFault(host),
    capacity: toAmount(usage.capacity),
    allocated: toAmount(usage.allocated),
    unexplained: host && !isZero(host.unexplainedUsage) ? toAmount(host.unexplainedUsage) : undefined,
    blocked: toAmount(usage.blocked),
    free: toAmount(usage.free),
    blockedBy: { committed: toAmount(committed), failover: toAmount(failover), hold: toAmount(hold) },
    vmCount: host?.vms.size ?? 0,
    blocks: reservationUsages?.map((reservationUsage) =>
      reportReservation(reservationUsage.reservation, reservationUsage, context),
    ),
  };
}

export function* describeHost(
  state: HostState,
  context: SchedulingContext,
  servers: ServerCache | undefined,
): Task<HostReport> {
  const vms = yield* mapInTask(state.host?.vms ?? [], ([id, active]) => {
    const [server, slots] = [servers?.getServer(id), context.ledger.getSlotsByVm(id)];
    const committedSlot = slots.find((slot) => slot.type === "committed");
    const size = server?.flavor.size ?? committedSlot?.allocations.get(id)?.size;
    const project = server?.project ?? committedSlot?.project;
    const currentHost =
      state.host?.outage || getStaleHosts(context.ledger, id).length > 0
        ? locateVm(context.ledger, id, server?.host)
        : undefined;
    return {
      id,
      active,
      evacuatedTo: currentHost === state.name ? undefined : currentHost,
      flavor: server?.flavor.name,
      project,
      size: size && toAmount(size),
      slots: slots.map(({ name }) => name),
    };
  });
  return {
    ...reportHost(state, context, true),
    labels: state.host?.labels,
    vms: vms.sort((a, b) => (b.size?.memory ?? 0) - (a.size?.memory ?? 0)),
  };
}

/** Includes hosts that only reservations name, because those hosts are dropped from scheduling responses. */
export function* listHosts(
  { zone, selector }: { zone?: string; selector?: string },
  includesReservations: boolean,
  context: SchedulingContext,
): Task<Lazy<HostList>> {
  const { ledger } = context;
  validateZone(zone, ledger);
  const selectedHosts = selector === undefined ? undefined : new Set(selectHostsByLabel(selector, ledger));
  const matchesFilter = ({ name, host }: HostState): boolean =>
    (!zone || host?.attributes.zone === zone) && (selectedHosts?.has(name) ?? true);
  const hostStates = yield* sortInTask(ledger.getHostStates().filter(matchesFilter), (a, b) =>
    compareNatural(a.name, b.name),
  );
  return { hosts: mapLazily(hostStates, (state) => reportHost(state, context, includesReservations)) };
}
