// Simulates the failure of hosts, by running the real scheduling decision on a fork of the ledger.

import { hasProtectedFlavors } from "../config/failover-policy.ts";
import type { Host } from "../domain/host.ts";
import { buildSimulatedHoldName } from "../domain/object-names.ts";
import { getAuthorizedCache, type OpenStackCache, type ServerCache } from "../domain/openstack-cache.ts";
import type { Hold } from "../domain/reservation.ts";
import { compareResources, type Resources } from "../domain/resources.ts";
import type { HostState } from "../ledger/host-state.ts";
import { getRunningVms } from "../ledger/locate-vm.ts";
import { forkContext, type SchedulingContext } from "../ledger/scheduling-context.ts";
import { decideForResolvedHosts, resolveHosts } from "../scheduler/decide.ts";
import { getTopHosts } from "../scheduler/decision.ts";
import {
  buildEvacuationRequest,
  createProtectionPredicate,
  type Evacuee,
  findEvacuee,
} from "../scheduler/evacuation.ts";
import { createHold, getReplacedHolds } from "../scheduler/holds.ts";
import { getRefusalReason } from "../scheduler/rejections.ts";
import { sortInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { EMPTY_MAP } from "../util/collections/maps.ts";
import { getCacheUncertainties, Uncertainties } from "./uncertainties.ts";

export interface DrillVm {
  vm: string;
  sourceHost: string;
  project: string;
  size: Resources;
  isProtected: boolean;
}

export interface DrillOutcome {
  hosts: string[];
  verdict: "safe" | "unsafe" | "unproven";
  /** Whether every protected VM is proven to have an evacuation target. */
  isSafe: boolean;
  /** Missing or stale data. `isSafe` is false unless this is empty. */
  uncertainties: string[];
  placed: (DrillVm & { host: string; slot?: string })[];
  stranded: (DrillVm & { reason: string })[];
  unknownVms: string[];
}

type VmOutcomes = Pick<DrillOutcome, "placed" | "stranded" | "unknownVms">;

/** A VM on a failed host. */
interface AffectedVm {
  readonly server: Evacuee;
  readonly source: Host;
  readonly isProtected: boolean;
}

class DrillRunner {
  private readonly baseline: SchedulingContext;
  private readonly isProtected: (vm: string) => boolean;
  private readonly statesByZone = new Map<string | undefined, readonly HostState[]>();
  private readonly servers: ServerCache | undefined;
  private readonly openstack: OpenStackCache | undefined;

  constructor(context: SchedulingContext, openstack: OpenStackCache | undefined) {
    this.openstack = openstack;
    this.servers = getAuthorizedCache(openstack)?.servers;
    this.baseline = forkContext(context);
    this.isProtected = createProtectionPredicate(this.baseline, this.servers);
  }

  *run(hosts: string[]): Task<DrillOutcome> {
    const context = forkContext(this.baseline);
    const { ledger } = context;
    const vmOutcomes: VmOutcomes = { placed: [], stranded: [], unknownVms: [] };
    const failedHostNames = new Set(hosts);
    const failedHosts = hosts.flatMap((name) => ledger.getHost(name) ?? []);
    const cacheUncertainties = getCacheUncertainties(failedHosts, context, this.openstack);
    const uncertainties = new Uncertainties(ledger);
    const survivingStatesByZone = new Map<string | undefined, HostState[]>();
    const setHold = ({ name, targetHost = "" }: Hold, hold: Hold | undefined): void => {
      const previousState = ledger.getHostState(targetHost);
      ledger.setReservation(name, hold);
      for (const states of survivingStatesByZone.values()) {
        const index = states.indexOf(previousState as HostState);
        if (index >= 0) states[index] = ledger.getHostState(targetHost) as HostState;
      }
    };
    for (const { server, source, isProtected } of yield* this.listAffectedVms(failedHosts, vmOutcomes, uncertainties)) {
      const { zone } = source.attributes;
      const states = survivingStatesByZone.getOrInsertComputed(zone, () =>
        this.getZoneStates(zone).filter(({ name }) => !failedHostNames.has(name)),
      );
      const request = buildEvacuationRequest(server, source, context, this.servers);
      const decision = decideForResolvedHosts(
        request,
        { states, unknownHosts: [], originalHostNames: EMPTY_MAP },
        undefined,
        context,
      );
      const [bestHost] = getTopHosts(decision, 1);
      for (const hold of getReplacedHolds(request, Infinity, context)) setHold(hold, undefined);
      const hold = bestHost && createHold(buildSimulatedHoldName(server.id), request, bestHost, context);
      if (hold) setHold(hold, hold);
      const vm = {
        vm: server.id,
        sourceHost: source.name,
        project: server.project,
        size: request.demand,
        isProtected,
      };
      if (bestHost) vmOutcomes.placed.push({ ...vm, host: bestHost.name, slot: bestHost.slot?.reservation.name });
      else vmOutcomes.stranded.push({ ...vm, reason: getRefusalReason(decision) });
      if (bestHost) uncertainties.checkMove(server, source, bestHost.host, isProtected);
      yield;
    }
    const reasons = [...cacheUncertainties, ...uncertainties.reasons];
    const isUnsafe = cacheUncertainties.length === 0 && vmOutcomes.stranded.some((vm) => vm.isProtected);
    const verdict = isUnsafe ? "unsafe" : reasons.length > 0 ? "unproven" : "safe";
    return { hosts, verdict, isSafe: verdict === "safe", uncertainties: reasons, ...vmOutcomes };
  }

  /** Memoized, because the drills of `runDrills` resolve the same zones repeatedly. */
  private getZoneStates(zone: string | undefined): readonly HostState[] {
    const { ledger } = this.baseline;
    return this.statesByZone.getOrInsertComputed(zone, () => resolveHosts(ledger.getHostNames(zone), ledger).states);
  }

  /**
   * Sorted in the worst-case order for protected VMs: unprotected VMs take the free capacity first. Appends VMs of
   * unknown size to `vmOutcomes.unknownVms`.
   */
  private *listAffectedVms(
    failedHosts: readonly Host[],
    vmOutcomes: VmOutcomes,
    uncertainties: Uncertainties,
  ): Task<AffectedVm[]> {
    const { ledger, settings } = this.baseline;
    const affectedVms: AffectedVm[] = [];
    for (const source of failedHosts) {
      uncertainties.checkFailedHost(source);
      for (const vm of getRunningVms(source, ledger, this.servers)) {
        const server = findEvacuee(vm, this.baseline, this.servers);
        const isProtected = this.isProtected(vm);
        if (!this.servers?.getServer(vm) && (isProtected || hasProtectedFlavors(settings)))
          uncertainties.addUnknownFlavor(vm);
        if (server) affectedVms.push({ server, source, isProtected });
        else vmOutcomes.unknownVms.push(vm);
      }
      yield;
    }
    return yield* sortInTask(
      affectedVms,
      (a, b) =>
        Number(a.isProtected) - Number(b.isProtected) || compareResources(b.server.flavor.size, a.server.flavor.size),
    );
  }
}

/** Simulates the simultaneous failure of `hosts`. */
export const runDrill = (
  hosts: string[],
  context: SchedulingContext,
  openstack: OpenStackCache | undefined,
): Task<DrillOutcome> => new DrillRunner(context, openstack).run(hosts);

/** Simulates the failure of each of `hostGroups` independently. All drills start from the same state. */
export function* runDrills(
  hostGroups: readonly string[][],
  context: SchedulingContext,
  openstack: OpenStackCache | undefined,
): Task<DrillOutcome[]> {
  const runner = new DrillRunner(context, openstack);
  const outcomes: DrillOutcome[] = [];
  for (const hosts of hostGroups) outcomes.push(yield* runner.run(hosts));
  return outcomes;
}
