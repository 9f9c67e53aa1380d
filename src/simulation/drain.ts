// Determines by simulation whether a set of hosts can go into maintenance.

import { MANAGED_AREAS } from "../config/settings.ts";
import type { OpenStackCache } from "../domain/openstack-cache.ts";
import type { Outage } from "../domain/outage.ts";
import { addResources, compareResources, type Resources, ZERO_RESOURCES } from "../domain/resources.ts";
import type { Ledger } from "../ledger/ledger.ts";
import { getRunningVms } from "../ledger/locate-vm.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { getRefusalReason } from "../scheduler/rejections.ts";
import { sortInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { compareNatural } from "../util/text-format.ts";
import {
  getMigrationUncertainties,
  type HostPreference,
  type Migration,
  Migrator,
  type MovableVm,
  toMovableVm,
} from "./migration.ts";
import { type Blocker, findRegressions } from "./regressions.ts";
import { Simulation } from "./simulation.ts";

export interface DrainPlan {
  readonly hosts: readonly string[];
  readonly isPossible: boolean;
  readonly slotMoves: { name: string; from: string; to: string }[];
  readonly migrations: readonly Migration[];
  readonly blocked: readonly Blocker[];
  /** Missing or stale data. `isPossible` is false unless this is empty. */
  readonly uncertainties: readonly string[];
  /** Present if `blocked` is not empty: the largest subset of `hosts` found that can be drained together. */
  readonly drainableHosts?: readonly string[];
}

const MAINTENANCE_OUTAGE: Outage = { reason: "in maintenance (rehearsed)", kind: "planned", isServiceOutage: false };

interface DrainAttempt {
  readonly migrator: Migrator;
  readonly blocked: Blocker[];
}

class DrainPlanner {
  private readonly baseline: Simulation;

  constructor(baseline: Simulation) {
    this.baseline = baseline;
  }

  /**
   * Tries the preference "ranked", then "tightest". With `collectsAllBlockers`, the second attempt continues after the
   * first blocker.
   */
  *findBestAttempt(unsortedHosts: readonly string[], collectsAllBlockers: boolean): Task<DrainAttempt> {
    // Sort, so that the result does not depend on the order of the hosts in the request.
    const hosts = unsortedHosts.toSorted(compareNatural);
    const rankedAttempt = yield* this.attemptDrain(hosts, "ranked", false);
    return rankedAttempt.blocked.length === 0
      ? rankedAttempt
      : yield* this.attemptDrain(hosts, "tightest", collectsAllBlockers);
  }

  /**
   * Excludes the blocked hosts that cannot be drained even alone, sorts the others by ascending allocation, and finds
   * the longest drainable prefix by binary search.
   */
  *findDrainableHosts(hosts: readonly string[], blocked: readonly Blocker[]): Task<string[]> {
    const { ledger } = this.baseline.context;
    const undrainableHosts = new Set<string>();
    const blockedHosts = new Set(blocked.map(({ host }) => host));
    for (const host of hosts)
      if (blockedHosts.has(host) && (yield* this.findBestAttempt([host], false)).blocked.length > 0)
        undrainableHosts.add(host);
    const getAllocated = (name: string): Resources => ledger.getHost(name)?.allocated ?? ZERO_RESOURCES;
    const sortedHosts = hosts
      .filter((host) => !undrainableHosts.has(host))
      .sort((a, b) => compareResources(getAllocated(a), getAllocated(b)));
    let [feasibleCount, infeasibleCount] = [0, Math.min(sortedHosts.length + 1, hosts.length)];
    while (infeasibleCount - feasibleCount > 1) {
      const count = (feasibleCount + infeasibleCount) >> 1;
      if ((yield* this.findBestAttempt(sortedHosts.slice(0, count), false)).blocked.length === 0) feasibleCount = count;
      else infeasibleCount = count;
    }
    return sortedHosts.slice(0, feasibleCount).sort(compareNatural);
  }

  private *attemptDrain(
    hosts: readonly string[],
    preference: HostPreference,
    collectsAllBlockers: boolean,
  ): Task<DrainAttempt> {
    const migrator = new Migrator(this.baseline.fork(), new Set(hosts));
    const { simulation } = migrator;
    const blocked: Blocker[] = [];
    const vms = yield* this.listVmsToMigrate(hosts, blocked);
    if (blocked.length > 0 && !collectsAllBlockers) return { migrator, blocked };
    const hasFailoverSlot = hosts.some((name) =>
      simulation.context.ledger
        .getHostState(name)
        ?.reservations.values()
        .some(({ type }) => type === "failover"),
    );
    for (const name of hosts) simulation.updateHypervisor(name, () => ({ outage: MAINTENANCE_OUTAGE }));
    yield* simulation.runControllers({ withPlanner: hasFailoverSlot });
    for (const vm of vms) {
      const decision = migrator.decideMigration(vm);
      const target = migrator.chooseHost(vm, decision, preference);
      if (target) yield* migrator.migrateVm(vm, decision, target);
      else blocked.push({ vm: vm.server.id, host: vm.sourceHost, reason: getRefusalReason(decision) });
      if (!target && !collectsAllBlockers) return { migrator, blocked };
      yield;
    }
    return { migrator, blocked: blocked.concat(yield* findRegressions(this.baseline, simulation)) };
  }

  /**
   * Sorted by descending size, including the unused part of the VM's committed slot, which follows the VM. Appends the
   * VMs that cannot migrate to `blocked`.
   */
  private *listVmsToMigrate(hosts: readonly string[], blocked: Blocker[]): Task<MovableVm[]> {
    const { context, servers } = this.baseline;
    const { ledger, now } = context;
    const vms: { vm: MovableVm; size: Resources }[] = [];
    for (const host of hosts.flatMap((name) => ledger.getHost(name) ?? [])) {
      const { reservationUsages } = ledger.getHostUsage(host.name, now);
      for (const { reservation: hold } of reservationUsages)
        if (hold.type === "hold" && hold.vm && ledger.isWaiting(hold, now) && !host.vms.has(hold.vm))
          blocked.push({ vm: hold.vm, host: host.name, reason: `it is on its way to ${host.name}` });
      for (const id of getRunningVms(host, ledger, servers)) {
        const vm =
          host.outage?.kind === "down"
            ? `${host.name} is down, so it must be evacuated`
            : toMovableVm(id, host.name, this.baseline);
        const slot = ledger.getSlotsByVm(id).find(({ type }) => type === "committed");
        const unusedSlotResources =
          reservationUsages.find(({ reservation }) => reservation.name === slot?.name)?.blocked ?? ZERO_RESOURCES;
        if (typeof vm === "string") blocked.push({ vm: id, host: host.name, reason: vm });
        else vms.push({ vm, size: addResources(vm.server.flavor.size, unusedSlotResources) });
      }
      yield;
    }
    return (yield* sortInTask(vms, (a, b) => compareResources(b.size, a.size))).map(({ vm }) => vm);
  }
}

function getSlotMoves(hosts: readonly string[], before: Ledger, after: Ledger): DrainPlan["slotMoves"] {
  return hosts.flatMap((from) =>
    [...(before.getHostState(from)?.reservations.values() ?? [])].flatMap(({ name, type, targetHost }) => {
      const to = after.getReservation(name)?.targetHost;
      return type !== "hold" && targetHost === from && to !== undefined && to !== from ? [{ name, from, to }] : [];
    }),
  );
}

export function* planDrain(
  hosts: readonly string[],
  context: SchedulingContext,
  openstack: OpenStackCache | undefined,
): Task<DrainPlan> {
  const drainedHosts = hosts.flatMap((name) => context.ledger.getHost(name) ?? []);
  const planner = new DrainPlanner(
    yield* Simulation.create(context, openstack, new Set(drainedHosts.map(({ attributes }) => attributes.zone))),
  );
  const { migrator, blocked } = yield* planner.findBestAttempt(hosts, true);
  const { migrations, simulation } = migrator;
  const slotMoves = getSlotMoves(hosts, context.ledger, simulation.context.ledger);
  const unmanagedAreas = MANAGED_AREAS.filter((area) => !context.settings.reconcile.manage.includes(area));
  const uncertainties = [
    ...getMigrationUncertainties(drainedHosts, migrations, context, openstack),
    ...(slotMoves.length > 0 && unmanagedAreas.length > 0
      ? [`slots must move, and reconcile.manage lacks ${unmanagedAreas.join(" and ")}`]
      : []),
  ];
  const drainableHosts = blocked.length > 0 ? yield* planner.findDrainableHosts(hosts, blocked) : undefined;
  return {
    hosts,
    isPossible: blocked.length + uncertainties.length === 0,
    slotMoves,
    migrations,
    blocked,
    uncertainties,
    drainableHosts,
  };
}
