// Searches for the fewest migrations after which a VM fits a host.

import type { VmRequest } from "../domain/request.ts";
import {
  addResources,
  compareResources,
  fitsWithin,
  RESOURCE_NAMES,
  type ResourceName,
  type Resources,
  subtractClamped,
  ZERO_RESOURCES,
} from "../domain/resources.ts";
import type { Candidate } from "../ledger/candidate.ts";
import { getShortfall } from "../ledger/fit.ts";
import type { HostState } from "../ledger/host-state.ts";
import { getRunningVms } from "../ledger/locate-vm.ts";
import { createCandidateResolver } from "../scheduler/candidates.ts";
import { listRejections } from "../scheduler/rejections.ts";
import { createSuitableHostLookup } from "../scheduler/suitability.ts";
import { sortInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { Migrator, type MovableVm, toMovableVm } from "./migration.ts";
import { findRegressions } from "./regressions.ts";
import type { Simulation } from "./simulation.ts";

/** The search stops at about this many decisions, and returns the best plan found so far. */
const MAX_SEARCH_COST = 600;
/** A greedy search on this many hosts provides the initial upper bound on the number of migrations. */
const MAX_GREEDY_HOSTS = 8;
/** If a VM fits no host, one additional migration may free capacity for it on one of this many hosts. */
const MAX_CHAIN_HOSTS = 6;

/**
 * A VM that could migrate off a host. `freedResources` is an upper bound: it includes the unused part of its committed
 * slot, which may follow the VM.
 */
interface MigrationCandidate {
  readonly vm: MovableVm;
  readonly freedResources: Resources;
}

/** A suitable host for the requested VM, on which migrations could free enough capacity. */
interface TargetHost {
  readonly host: string;
  /** Sorted by descending coverage of the host's shortfall. */
  readonly migrationCandidates: readonly MigrationCandidate[];
  /** A lower bound on the number of migrations needed. */
  readonly minMigrationCount: number;
}

/** The resources that `host` lacks for `request`; undefined if the VM fits. */
function getHostShortfall(
  host: string,
  request: VmRequest,
  { simulation: { context } }: Migrator,
): Resources | undefined {
  const resolveCandidate = createCandidateResolver(request, context);
  const candidate = resolveCandidate(context.ledger.getHostState(host) as HostState) as Candidate;
  return getShortfall(candidate.limit, request.demand);
}

/** A lower bound on the migrations that cover `shortfall`; Infinity if all `migrationCandidates` together do not. */
function getMinMigrationCount(shortfall: Resources, migrationCandidates: readonly MigrationCandidate[]): number {
  const countMigrations = (key: ResourceName): number => {
    let [uncovered, count] = [shortfall[key], 0];
    for (const amount of migrationCandidates.map(({ freedResources }) => freedResources[key]).sort((a, b) => b - a)) {
      if (uncovered <= 0) break;
      [uncovered, count] = [uncovered - amount, count + 1];
    }
    return uncovered > 0 ? Infinity : count;
  };
  return Math.max(...RESOURCE_NAMES.map(countMigrations));
}

export class MigrationSearch {
  private readonly baselineMigrator: Migrator;
  private readonly request: VmRequest;
  private readonly baseline: Simulation;

  constructor(request: VmRequest, baseline: Simulation) {
    this.request = request;
    this.baseline = baseline;
    this.baselineMigrator = new Migrator(baseline, new Set());
  }

  private get isBudgetExhausted(): boolean {
    return this.baseline.shared.cost > MAX_SEARCH_COST;
  }

  *findBestPlan(targets: readonly TargetHost[]): Task<{ host: string; migrator: Migrator } | undefined> {
    let bestPlan: { host: string; migrator: Migrator } | undefined;
    const getBestMigrationCount = (): number => bestPlan?.migrator.migrations.length ?? Infinity;
    for (const target of targets.slice(0, MAX_GREEDY_HOSTS)) {
      const migrator =
        target.minMigrationCount < getBestMigrationCount() && !this.isBudgetExhausted
          ? yield* this.searchGreedily(target)
          : undefined;
      if (migrator && migrator.migrations.length < getBestMigrationCount()) bestPlan = { host: target.host, migrator };
    }
    const maxDepth = targets.reduce(
      (depth, { migrationCandidates }) => Math.max(depth, 2 * migrationCandidates.length),
      0,
    );
    for (
      let migrationLimit = targets[0]?.minMigrationCount ?? Infinity;
      migrationLimit < getBestMigrationCount() && migrationLimit <= maxDepth && !this.isBudgetExhausted;
      migrationLimit++
    ) {
      const feasibleTargets = targets.filter(({ minMigrationCount }) => minMigrationCount <= migrationLimit);
      for (const { host, migrationCandidates } of feasibleTargets) {
        const branch = this.baselineMigrator.fork(new Set([host]));
        const migrator = yield* this.searchExhaustively(host, migrationCandidates, migrationLimit, branch);
        if (migrator) return { host, migrator };
        if (this.isBudgetExhausted) break;
      }
    }
    return bestPlan;
  }

  /** The suitable hosts on which enough capacity could be freed, sorted by ascending `minMigrationCount`. */
  *findTargetHosts(
    request: VmRequest,
    hosts: readonly string[],
    migrator: Migrator = this.baselineMigrator,
  ): Task<TargetHost[]> {
    const { simulation } = migrator;
    const { ledger, now } = simulation.context;
    const getSuitableHost = createSuitableHostLookup(request, simulation.context);
    const targets: TargetHost[] = [];
    for (const name of hosts) {
      const candidate = getSuitableHost(name);
      if (!candidate || !fitsWithin(request.demand, candidate.usage.capacity)) continue;
      const shortfall = getShortfall(candidate.limit, request.demand) ?? ZERO_RESOURCES;
      const migrationCandidates = getRunningVms(candidate.host, ledger, simulation.servers).flatMap((id) => {
        const vm = id === request.vm ? "" : toMovableVm(id, name, simulation);
        if (typeof vm === "string" || !vm.isLive) return [];
        const slot = ledger
          .getSlotsByVm(id)
          .find(({ type, targetHost }) => type === "committed" && targetHost === name);
        return {
          vm,
          freedResources: addResources(
            vm.server.flavor.size,
            (slot && ledger.getReservationUsage(slot, now)?.blocked) ?? ZERO_RESOURCES,
          ),
        };
      });
      const getShortfallCoverage = ({ freedResources }: MigrationCandidate): number =>
        RESOURCE_NAMES.reduce(
          (total, key) => total + (shortfall[key] > 0 ? Math.min(1, freedResources[key] / shortfall[key]) : 0),
          0,
        );
      const minMigrationCount = getMinMigrationCount(shortfall, migrationCandidates);
      migrationCandidates.sort(
        (a, b) =>
          getShortfallCoverage(b) - getShortfallCoverage(a) || compareResources(a.freedResources, b.freedResources),
      );
      if (minMigrationCount < Infinity) targets.push({ host: name, migrationCandidates, minMigrationCount });
      yield;
    }
    return yield* sortInTask(
      targets,
      (a, b) =>
        a.minMigrationCount - b.minMigrationCount ||
        compareResources(
          a.migrationCandidates[0]?.freedResources ?? ZERO_RESOURCES,
          b.migrationCandidates[0]?.freedResources ?? ZERO_RESOURCES,
        ),
    );
  }

  /** Migrates the candidates in order, but picks the smallest that covers the remaining shortfall once there is one. */
  private *searchGreedily({ host, migrationCandidates }: TargetHost): Task<Migrator | undefined> {
    const migrator = this.baselineMigrator.fork(new Set([host]));
    const remainingCandidates = new Set(migrationCandidates);
    for (
      let shortfall = getHostShortfall(host, this.request, migrator);
      shortfall;
      shortfall = getHostShortfall(host, this.request, migrator)
    ) {
      const sufficientCandidates = [...remainingCandidates].filter(({ freedResources }) =>
        fitsWithin(shortfall as Resources, freedResources),
      );
      const [nextCandidate] =
        sufficientCandidates.length > 0
          ? sufficientCandidates.sort((a, b) => compareResources(a.freedResources, b.freedResources))
          : remainingCandidates;
      if (!nextCandidate || getMinMigrationCount(shortfall, [...remainingCandidates]) === Infinity) return undefined;
      remainingCandidates.delete(nextCandidate);
      const decision = migrator.decideMigration(nextCandidate.vm);
      const destination = migrator.chooseHost(nextCandidate.vm, decision, "tightest");
      if (destination) yield* migrator.migrateVm(nextCandidate.vm, decision, destination);
      yield;
    }
    return yield* this.rejectIfRegressed(migrator);
  }

  /** Depth-first search for at most `migrationLimit` additional migrations after which the VM fits `host`. */
  private *searchExhaustively(
    host: string,
    migrationCandidates: readonly MigrationCandidate[],
    migrationLimit: number,
    migrator: Migrator,
  ): Task<Migrator | undefined> {
    const shortfall = getHostShortfall(host, this.request, migrator);
    if (!shortfall) return yield* this.rejectIfRegressed(migrator);
    const triedKeys = new Set<string>();
    for (const [index, migrationCandidate] of migrationCandidates.entries()) {
      const laterCandidates = migrationCandidates.slice(index + 1);
      const remainingShortfall = subtractClamped(shortfall, migrationCandidate.freedResources);
      const spareMigrationCount = migrationLimit - 1 - getMinMigrationCount(remainingShortfall, laterCandidates);
      const equivalenceKey = this.getEquivalenceKey(migrationCandidate);
      if (spareMigrationCount < 0 || triedKeys.has(equivalenceKey) || this.isBudgetExhausted) continue;
      triedKeys.add(equivalenceKey);
      const branches = yield* this.createMigrationBranches(migrationCandidate.vm, migrator, spareMigrationCount > 0);
      for (const branch of branches) {
        const remainingLimit = migrationLimit - (branch.migrations.length - migrator.migrations.length);
        const solution = yield* this.searchExhaustively(host, laterCandidates, remainingLimit, branch);
        if (solution) return solution;
      }
    }
    return undefined;
  }

  /** VMs with the same key are interchangeable, so the search tries only one of them. */
  private getEquivalenceKey({ vm: { server } }: MigrationCandidate): string {
    const { context, servers } = this.baseline;
    const hasSlotOrGroup = context.ledger.getSlotsByVm(server.id).length > 0 || servers?.getServerGroup(server.id);
    return hasSlotOrGroup ? server.id : JSON.stringify([server.flavor, server.project]);
  }

  /**
   * Returns a fork with `vm` migrated for each `HostPreference`. If it fits no host and `allowsChaining` is set,
   * returns forks in which one other VM is migrated first to free capacity for it.
   */
  private *createMigrationBranches(vm: MovableVm, migrator: Migrator, allowsChaining: boolean): Task<Migrator[]> {
    const decision = migrator.decideMigration(vm);
    const branches: Migrator[] = [];
    for (const destination of new Set([
      migrator.chooseHost(vm, decision, "tightest"),
      migrator.chooseHost(vm, decision, "ranked"),
    ])) {
      const branch = destination && migrator.fork();
      if (destination && branch) yield* branch.migrateVm(vm, decision, destination);
      if (branch) branches.push(branch);
    }
    yield;
    if (branches.length > 0 || !allowsChaining) return branches;
    const nearestHosts = listRejections(decision, MAX_CHAIN_HOSTS)
      .filter(({ rejectedBy }) => rejectedBy === "capacity")
      .map(({ host }) => host)
      .toArray();
    for (const { host, migrationCandidates } of yield* this.findTargetHosts(decision.request, nearestHosts, migrator)) {
      const shortfall = getHostShortfall(host, decision.request, migrator) ?? ZERO_RESOURCES;
      const sufficientCandidates = migrationCandidates.filter(({ freedResources }) =>
        fitsWithin(shortfall, freedResources),
      );
      for (const displacedCandidate of sufficientCandidates.slice(0, 2)) {
        if (this.isBudgetExhausted) return branches;
        for (const branch of yield* this.createMigrationBranches(displacedCandidate.vm, migrator, false))
          branches.push(...(yield* this.createMigrationBranches(vm, branch, false)));
      }
    }
    return branches;
  }

  private *rejectIfRegressed(migrator: Migrator): Task<Migrator | undefined> {
    return (yield* findRegressions(this.baseline, migrator.simulation)).length === 0 ? migrator : undefined;
  }
}
