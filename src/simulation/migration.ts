// Migrates VMs in a simulation, using the real scheduling decision.

import { createFailureCountLookup, hasProtectedFlavors } from "../config/failover-policy.ts";
import { FailoverDemand } from "../controllers/failover/demand.ts";
import type { Host } from "../domain/host.ts";
import { buildSimulatedHoldName } from "../domain/object-names.ts";
import { getAuthorizedCache, isIdle, type OpenStackCache } from "../domain/openstack-cache.ts";
import type { VmRequest } from "../domain/request.ts";
import type { FailoverSlot } from "../domain/reservation.ts";
import { addResources, fitsWithin, subtractClamped } from "../domain/resources.ts";
import type { Candidate } from "../ledger/candidate.ts";
import { locateVm } from "../ledger/locate-vm.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { decidePlacement } from "../scheduler/decide.ts";
import { type Decision, getTopHosts } from "../scheduler/decision.ts";
import { buildEvacuationRequest, type Evacuee, findEvacuee } from "../scheduler/evacuation.ts";
import { liveMigrationFilter } from "../scheduler/filters/live-migration.ts";
import { createHold } from "../scheduler/holds.ts";
import { selectTopIndexes } from "../scheduler/rank.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { withEntry } from "../util/collections/maps.ts";
import type { Simulation } from "./simulation.ts";
import { getCacheUncertainties, Uncertainties } from "./uncertainties.ts";

export interface Migration {
  readonly vm: string;
  readonly from: string;
  readonly to: string;
  /** A stopped VM cannot migrate live. */
  readonly isLive: boolean;
}

export interface MovableVm {
  readonly server: Evacuee;
  readonly sourceHost: string;
  readonly isLive: boolean;
}

/**
 * "ranked" uses the order of the weighers, which spreads VMs. "tightest" picks the host with the least available
 * memory, which preserves large free capacity for later VMs.
 */
export type HostPreference = "ranked" | "tightest";

/** Returns the `MovableVm`, or the reason why the VM cannot be migrated now. */
export function toMovableVm(vm: string, sourceHost: string, { context, servers }: Simulation): MovableVm | string {
  const { ledger } = context;
  const server = findEvacuee(vm, context, servers);
  const cachedServer = servers?.getServer(vm);
  if (!server) return "its size is unknown";
  if (cachedServer?.status === "VERIFY_RESIZE") return "its resize must be confirmed or reverted first";
  if (ledger.getHoldsByVm(vm).length > 0 || (cachedServer && !isIdle(cachedServer))) return "Nova is working on it";
  if (cachedServer && !["ACTIVE", "PAUSED", "SHUTOFF"].includes(cachedServer.status))
    return `Nova migrates no VM that is ${cachedServer.status}`;
  return {
    server,
    sourceHost,
    isLive: cachedServer ? cachedServer.status !== "SHUTOFF" : (ledger.getHost(sourceHost)?.vms.get(vm) ?? true),
  };
}

/** Applies migrations to one `Simulation`, and records them. */
export class Migrator {
  readonly migrations: Migration[];
  /**
   * The demand of each failover slot's VMs. A migrated VM also counts on its previous host, which overestimates and is
   * therefore safe.
   */
  private readonly demandsBySlot = new Map<string, FailoverDemand>();
  private readonly getFailureCount: (flavor: string) => number;
  readonly simulation: Simulation;
  private readonly excludedHosts: ReadonlySet<string>;

  /** No VM is migrated to a host in `excludedHosts`. */
  constructor(
    simulation: Simulation,
    excludedHosts: ReadonlySet<string>,
    earlierMigrations: readonly Migration[] = [],
  ) {
    this.simulation = simulation;
    this.excludedHosts = excludedHosts;
    this.migrations = [...earlierMigrations];
    this.getFailureCount = createFailureCountLookup(simulation.context.settings);
  }

  fork(excludedHosts: ReadonlySet<string> = this.excludedHosts): Migrator {
    return new Migrator(this.simulation.fork(), excludedHosts, this.migrations);
  }

  /** Decides as for a request from Nova, but also applies Berth's duplicates of Nova's filters. */
  decideMigration({ server, sourceHost, isLive }: MovableVm): Decision {
    const { context, servers, shared } = this.simulation;
    const source = context.ledger.getHost(sourceHost) as Host;
    const request: VmRequest = {
      ...buildEvacuationRequest(server, source, context, servers),
      intent: "live_migration",
      skippedFilters: isLive ? [] : [liveMigrationFilter.name],
    };
    shared.cost++;
    const hosts = context.ledger.getHostNames(request.zone).filter((name) => !this.excludedHosts.has(name));
    return decidePlacement(request, { hosts }, context);
  }

  /** Prefers a host on which the VM's failover slots still protect it unchanged. Falls back to any accepted host. */
  chooseHost(vm: MovableVm, decision: Decision, preference: HostPreference): Candidate | undefined {
    const findBestHost = (isEligible: (candidate: Candidate) => boolean): Candidate | undefined => {
      if (preference === "ranked") return getTopHosts(decision, 1, isEligible)[0];
      const scores = new Float64Array(decision.accepted.map(({ limit }) => -limit.memory));
      const [bestIndex = -1] = selectTopIndexes(scores, 1, (index) =>
        isEligible(decision.accepted[index] as Candidate),
      );
      return decision.accepted[bestIndex];
    };
    const slots = this.getFailoverSlots(vm);
    return (
      (slots.length > 0 ? findBestHost(({ name }) => this.remainsProtected(vm, name, slots)) : undefined) ??
      findBestHost(() => true)
    );
  }

  /** Creates the hold, updates the Hypervisors of both hosts, and runs the controllers. */
  *migrateVm(vm: MovableVm, { request }: Decision, target: Candidate): Task<void> {
    const { simulation } = this;
    const { server, sourceHost, isLive } = vm;
    const slots = this.getFailoverSlots(vm);
    const withPlanner = !this.remainsProtected(vm, target.name, slots) || this.affectsProtectedMembers(server.id);
    for (const slot of slots) this.getSlotDemand(slot).add(this.toVmDemand(server, target.name));
    const hold = {
      ...createHold(buildSimulatedHoldName(server.id), request, target, simulation.context),
      version: "rehearsed",
    };
    simulation.context.ledger.setReservation(hold.name, hold);
    const { size } = server.flavor;
    simulation.updateHypervisor(target.name, ({ vms, allocated }) => ({
      vms: withEntry(vms, server.id, isLive),
      allocated: addResources(allocated, size),
    }));
    simulation.updateHypervisor(sourceHost, ({ vms, allocated }) => ({
      vms: withEntry(vms, server.id, undefined),
      allocated: subtractClamped(allocated, size),
    }));
    this.migrations.push({ vm: server.id, from: sourceHost, to: target.name, isLive });
    if (yield* simulation.runControllers({ withPlanner })) this.demandsBySlot.clear();
  }

  private getFailoverSlots({ server: { id } }: MovableVm): FailoverSlot[] {
    const slots = this.simulation.context.ledger.getSlotsByVm(id);
    return slots.filter((slot) => slot.type === "failover").filter((slot) => slot.protectedVmHosts.has(id));
  }

  private remainsProtected({ server }: MovableVm, host: string, slots: readonly FailoverSlot[]): boolean {
    return slots.every(
      (slot) =>
        slot.targetHost !== host &&
        fitsWithin(this.getSlotDemand(slot).getWorstCaseWith(this.toVmDemand(server, host)), slot.size),
    );
  }

  /** Migrating a member of an anti-affinity group changes the other members' evacuation targets. */
  private affectsProtectedMembers(vm: string): boolean {
    const { servers, shared } = this.simulation;
    const group = servers?.getServerGroup(vm);
    return group?.policy === "anti-affinity" && group.members.some(shared.isProtected);
  }

  private toVmDemand({ flavor }: Evacuee, host: string): Parameters<FailoverDemand["add"]>[0] {
    return { host: { name: host }, size: flavor.size, failureCount: Math.max(1, this.getFailureCount(flavor.name)) };
  }

  private getSlotDemand(slot: FailoverSlot): FailoverDemand {
    return this.demandsBySlot.getOrInsertComputed(slot.name, () => {
      const { context, servers } = this.simulation;
      const demand = new FailoverDemand(Math.max(1, ...Object.values(context.settings.failover.flavors)));
      for (const [vm, host] of slot.protectedVmHosts) {
        const server = findEvacuee(vm, context, servers);
        if (server) demand.add(this.toVmDemand(server, locateVm(context.ledger, vm, host) ?? host));
      }
      return demand;
    });
  }
}

/** The uncertainties about `migrations` and about `hosts`, which the VMs leave. */
export function getMigrationUncertainties(
  hosts: readonly Host[],
  migrations: readonly Migration[],
  context: SchedulingContext,
  openstack: OpenStackCache | undefined,
): string[] {
  const { ledger, settings } = context;
  const uncertainties = new Uncertainties(ledger);
  for (const host of hosts) uncertainties.checkFailedHost(host);
  for (const { vm, from, to } of migrations) {
    const server = getAuthorizedCache(openstack)?.servers.getServer(vm);
    const source = ledger.getHost(from);
    const target = ledger.getHost(to);
    if (server && source && target) uncertainties.checkMove(server, source, target, true);
    else if (hasProtectedFlavors(settings)) uncertainties.addUnknownFlavor(vm);
  }
  return [...getCacheUncertainties(hosts, context, openstack), ...uncertainties.reasons];
}
