// Gauges are computed from the cache at each scrape, so a series disappears when its objects are deleted.

import { Gauge, Registry } from "prom-client";
import { hasProtectedFlavors } from "../config/failover-policy.ts";
import { COMMITMENT_STATES } from "../domain/commitment.ts";
import type { ServerCache } from "../domain/openstack-cache.ts";
import { getCreationTime, isConditionTrue } from "../domain/reservation.ts";
import { CORE } from "../domain/resources.ts";
import { isOversubscribed } from "../ledger/host-usage.ts";
import { getRunningVms } from "../ledger/locate-vm.ts";
import { getReservationState } from "../ledger/reservation-state.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { summarizeCommitments } from "../reports/commitments.ts";
import { computeZoneTotals } from "../reports/totals.ts";
import { forEachInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { SECOND } from "../util/time.ts";
import type { Replica } from "./replica.ts";

const RESERVATIONS_PER_YIELD = 64;

type GaugeFactory = <L extends string>(name: string, help: string, ...labelNames: L[]) => Gauge<L>;

/** Returns the number of Hypervisors with a parse error. */
function* collectHostGauges(
  context: SchedulingContext,
  servers: ServerCache | undefined,
  createGauge: GaugeFactory,
): Task<number> {
  const { ledger, now } = context;
  const countsByState = { in_service: 0, out_of_service: 0, missing: 0 };
  let [oversubscribedCount, parseErrorCount, downCount] = [0, 0, 0];
  yield* forEachInTask(ledger.getHostStates(), (state) => {
    const { host } = state;
    countsByState[!host ? "missing" : host.outage ? "out_of_service" : "in_service"]++;
    if (host?.parseError) parseErrorCount++;
    if (host?.outage?.kind === "down" && getRunningVms(host, ledger, servers).length > 0) downCount++;
    if (host?.capacity && !host.outage && isOversubscribed(state.getUsage(now))) oversubscribedCount++;
  });
  const hostGauge = createGauge("hosts", "Hypervisors, and hosts that only reservations name.", "state");
  for (const [state, count] of Object.entries(countsByState)) hostGauge.set({ state }, count);
  createGauge("hosts_down", "Hosts that are down, and have VMs that have not been evacuated.").set(downCount);
  createGauge("hosts_oversubscribed", "Hosts in service whose VMs and reservations exceed their capacity.").set(
    oversubscribedCount,
  );
  const cpuGauge = createGauge("cpu_cores", "CPU of the hosts in service, by its use.", "zone", "use");
  const memoryGauge = createGauge("memory_bytes", "Memory of the hosts in service, by its use.", "zone", "use");
  const zoneTotals = yield* computeZoneTotals(ledger.getHosts(), context);
  for (const { zone = "", allocated, committed, failover, held, free } of zoneTotals) {
    for (const [use, resources] of Object.entries({ running: allocated, committed, failover, hold: held, free })) {
      cpuGauge.set({ zone, use }, resources.cpu / CORE);
      memoryGauge.set({ zone, use }, resources.memory);
    }
  }
  return parseErrorCount;
}

function* collectCommitmentGauges(
  context: SchedulingContext,
  createGauge: GaugeFactory,
  namesCustomers: boolean,
): Task<void> {
  const slotGauge = createGauge("commitment_slots", "The slots of each project's commitments.", "project", "state");
  const stateGauge = createGauge("commitments", "Commitments by state.", "state");
  const unitText = "CPU is in cores, and memory in bytes.";
  const amountGauges = {
    reserved: createGauge(
      "commitment_reserved",
      `What a commitment's slots reserve. ${unitText}`,
      "commitment",
      "resource",
    ),
    used: createGauge("commitment_used", `The part of that which VMs use. ${unitText}`, "commitment", "resource"),
  };
  for (const state of COMMITMENT_STATES) stateGauge.set({ state }, 0);
  yield* forEachInTask(yield* summarizeCommitments(context), ({ report, usage }) => {
    const { name: commitment, project } = report;
    stateGauge.inc({ state: report.state });
    if (!namesCustomers) return;
    for (const state of ["booked", "backed", "used"] as const) slotGauge.inc({ project, state }, report[state]);
    for (const key of usage.bookedCount > 0 ? (["reserved", "used"] as const) : []) {
      amountGauges[key].set({ commitment, resource: "cpu" }, usage[key].cpu / CORE);
      amountGauges[key].set({ commitment, resource: "memory" }, usage[key].memory);
    }
  });
}

/** Returns the number of Reservations with a parse error. */
function* collectReservationGauges({ ledger, now }: SchedulingContext, createGauge: GaugeFactory): Task<number> {
  const countsByType = {
    committed: new Map<string, number>(),
    failover: new Map<string, number>(),
    hold: new Map<string, number>(),
  };
  let oldestHoldCreatedAt = now;
  let [misplacedVmCount, parseErrorCount, visitedCount] = [0, 0, 0];
  for (const reservation of ledger.getReservations()) {
    const state = getReservationState(reservation, ledger, now);
    const countsByState = countsByType[reservation.type];
    countsByState.set(state, (countsByState.get(state) ?? 0) + 1);
    if (reservation.parseError) parseErrorCount++;
    if (reservation.type === "hold" && state === "waiting")
      oldestHoldCreatedAt = Math.min(oldestHoldCreatedAt, getCreationTime(reservation));
    if (reservation.type === "committed" && isConditionTrue(reservation, "VMMisplaced"))
      misplacedVmCount += reservation.misplacedVms.length || 1;
    if (++visitedCount % RESERVATIONS_PER_YIELD === 0) yield;
  }
  const reservationGauge = createGauge("reservations", "Reservations by type and state.", "type", "state");
  for (const [type, countsByState] of Object.entries(countsByType))
    for (const [state, count] of countsByState) reservationGauge.set({ type, state }, count);
  createGauge("oldest_hold_age_seconds", "Age of the oldest hold whose VM has not landed.").set(
    (now - oldestHoldCreatedAt) / SECOND,
  );
  createGauge("vms_misplaced", "VMs whose committed slot could not follow them.").set(misplacedVmCount);
  return parseErrorCount;
}

/** Unless `namesCustomers` is true, no series has the name of a project or a commitment. */
export function* collectGauges(replica: Replica, context: SchedulingContext, namesCustomers: boolean): Task<Registry> {
  const registry = new Registry();
  const createGauge: GaugeFactory = (name, help, ...labelNames) =>
    new Gauge({ name: `berth_${name}`, help, labelNames, registers: [registry] });
  const { cache, controllerManager, leadership, settings } = replica;
  createGauge("view_age_seconds", "For how long the view has been behind the cluster; 0 while it is current.").set(
    (cache.hasSynced ? cache.ageMs : replica.clock.monotonic() - replica.startedAt) / SECOND,
  );
  createGauge("openstack_account_refused", "Whether Nova does not let Berth's account list all projects' servers.").set(
    Number(replica.openstack?.authorizationError !== undefined),
  );
  createGauge("leader", "Whether this replica leads.").set(Number(leadership.isLeader));
  createGauge("holds_unstored", "Holds that are in force, or released, and not stored so yet.").set(
    replica.holdWriter.pendingCount,
  );
  createGauge("reconcile_queue_depth", "Work that the reconciler has before it.").set(controllerManager.queueDepth);
  const parseErrorCount =
    (yield* collectHostGauges(context, replica.openstack?.servers, createGauge)) +
    (yield* collectReservationGauges(context, createGauge));
  createGauge("objects_unreadable", "Hypervisors and Reservations with a field that cannot be read.").set(
    parseErrorCount,
  );
  yield* collectCommitmentGauges(context, createGauge, namesCustomers);
  const isPlannerIdle =
    leadership.isLeader && !replica.shadow && hasProtectedFlavors(settings) && !replica.failoverController.coverage;
  createGauge("failover_planner_idle", "Whether this replica leads and has flavors to protect, yet has no plan.").set(
    Number(isPlannerIdle),
  );
  const unprotectedGauge = createGauge(
    "vms_unprotected",
    "VMs that should be protected and would not all come back.",
    "reason",
  );
  yield* forEachInTask(replica.failoverController.coverage?.unprotected ?? [], ({ reason }) =>
    unprotectedGauge.inc({ reason }),
  );
  return registry;
}
