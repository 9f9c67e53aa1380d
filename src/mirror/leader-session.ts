import pLimit from "p-limit";
import type { Logger } from "pino";
import type { Hold } from "../domain/reservation.ts";
import { ZERO_RESOURCES } from "../domain/resources.ts";
import type { Ledger } from "../ledger/ledger.ts";
import { isNodeDeleted } from "../openstack/client/compute-hosts.ts";
import type { ComputeService } from "../openstack/client/response-parsers.ts";
import type { OpenStack } from "../openstack/openstack.ts";
import type { Clock } from "../util/async/clock.ts";
import { getCooperativeScheduler } from "../util/async/cooperative-tasks.ts";
import { runPeriodically } from "../util/async/repeat.ts";
import { chunk } from "../util/collections/chunk.ts";
import { getErrorMessage } from "../util/errors.ts";
import { MINUTE, SECOND } from "../util/time.ts";
import { ComputeNodePoller } from "./compute-nodes.ts";
import type { HypervisorRepository, StoredHypervisor } from "./hypervisors.ts";
import { buildHypervisorPatch, getUnfitReason, isProviderComplete } from "./manifest.ts";
import { computeOccupancy, type VmPresence } from "./occupancy.ts";
import { ServerSnapshot } from "./server-snapshot.ts";

const MAX_CONCURRENT_WRITES = 8;
/** A hold that expires within this time is ignored, since it might expire between two passes. */
const HOLD_EXPIRY_MARGIN_MS = MINUTE;

export const MIRROR_STATES = ["current", "behind", "unfit", "foreign"] as const;

/** The result of one pass for one host. */
export interface MirrorResult {
  readonly state: (typeof MIRROR_STATES)[number];
  readonly reason?: string;
}

interface LeaderSessionDependencies {
  readonly ledger: Ledger;
  readonly openstack: OpenStack;
  readonly hypervisors: HypervisorRepository;
  readonly clock: Clock;
  readonly log: Logger;
  /** Whether this replica is the leader and its cache is synced. */
  mayWrite(): boolean;
  onError(error: unknown): void;
}

const createBehindResult = (reason: string): MirrorResult => ({ state: "behind", reason });

/** The mirror's state during one leadership term. It is rebuilt from the cluster and OpenStack for each term. */
export class LeaderSession {
  readonly nodePoller: ComputeNodePoller;
  private readonly serverSnapshot: ServerSnapshot;
  private readonly stopController = new AbortController();
  /**
   * For each host whose node is missing from the node list, the list for which `isNodeDeleted` was last called. This
   * limits that request to one for each list.
   */
  private readonly checkedNodeLists = new Map<string, ComputeNodePoller["nodesByHost"]>();
  private readonly deps: LeaderSessionDependencies;

  constructor(deps: LeaderSessionDependencies) {
    this.deps = deps;
    const { openstack, onError } = deps;
    const { signal } = this.stopController;
    const reportError = (error: unknown): void => {
      if (!signal.aborted) onError(error);
    };
    this.nodePoller = new ComputeNodePoller(openstack.session, openstack.services);
    this.serverSnapshot = new ServerSnapshot(openstack.session, openstack.servers, reportError);
    void runPeriodically(SECOND, signal, () => this.nodePoller.refreshIfDue().catch(reportError));
  }

  /** Whether the services and servers that `runPass` needs have been listed. */
  get isReady(): boolean {
    return this.deps.openstack.services.servicesByHost.size > 0 && this.deps.openstack.servers.isComplete;
  }

  stop(): void {
    this.stopController.abort();
  }

  /** Refreshes the server snapshot, and reconciles every host's Hypervisor with it. The result is keyed by host. */
  async runPass(): Promise<Map<string, MirrorResult>> {
    await this.serverSnapshot.refresh();
    const hostNames = new Set([
      ...(this.nodePoller.nodesByHost?.keys() ?? []),
      ...this.deps.hypervisors.storedByName.keys(),
    ]);
    const results = new Map<string, MirrorResult>();
    const limit = pLimit(MAX_CONCURRENT_WRITES);
    // `limit.map` enqueues all its items synchronously, which for a whole region would delay Nova's requests.
    for (const batch of chunk(hostNames)) {
      await limit.map(batch, async (name) => {
        await getCooperativeScheduler(this.deps.clock).waitForTurn();
        const result = await this.reconcileHost(name).catch((error) => createBehindResult(getErrorMessage(error)));
        if (result) results.set(name, result);
      });
    }
    return results;
  }

  private assertMayWrite(): void {
    if (!this.deps.mayWrite()) throw new Error("this replica is not the leader, or its cache is not synced");
  }

  private async reconcileHost(name: string): Promise<MirrorResult | undefined> {
    this.assertMayWrite();
    const stored = this.deps.hypervisors.storedByName.get(name);
    const service = this.deps.openstack.services.servicesByHost.get(name);
    const node = this.nodePoller.nodesByHost?.get(name);
    if (stored && !stored.host.isMirrored) return node && { state: "foreign" };
    if (stored && this.nodePoller.nodesByHost && !node && (await this.removeIfNodeDeleted(stored))) return undefined;
    if (!service) return stored && createBehindResult("Nova does not list its compute service; its cell may be down");
    return stored || node ? this.updateHypervisor(service, stored) : undefined;
  }

  private async updateHypervisor(service: ComputeService, stored: StoredHypervisor | undefined): Promise<MirrorResult> {
    const { ledger, openstack, hypervisors, clock } = this.deps;
    const { host: name } = service;
    const unfitReason = getUnfitReason(service);
    if (unfitReason && !stored) return { state: "unfit", reason: unfitReason };
    const node = this.nodePoller.nodesByHost?.get(name);
    const provider = openstack.providers.getProvider(name);
    const listedVms = [...(stored?.host.vms.keys() ?? [])];
    const presences = this.getVmPresences(service, node?.id ?? stored?.host.providerId, listedVms);
    const hasUnknownVms = !this.serverSnapshot.verifyListedVms(listedVms, node);
    const occupancy = computeOccupancy(name, presences, stored?.host, hasUnknownVms);
    const behindReason = !occupancy.isExact
      ? "Nova or Placement has not accounted for one of its VMs"
      : !isProviderComplete(provider)
        ? "Placement has not given its inventory and traits"
        : undefined;
    // A host's capacity is first written only together with all its VMs. Otherwise used capacity would appear free.
    if (behindReason && !stored?.host.capacity) return createBehindResult(behindReason);
    const aggregates = openstack.services.aggregatesByHost.get(name) ?? [];
    const host = { service, aggregates, node, provider, cell: ledger.getHostFacts(name).cell, occupancy };
    await hypervisors.write(buildHypervisorPatch(host, stored, clock.now()), stored?.manifest);
    if (behindReason) return createBehindResult(behindReason);
    return { state: unfitReason ? "unfit" : "current", reason: unfitReason };
  }

  private getVmPresences(
    { host, state }: ComputeService,
    providerId: string | undefined,
    listedVms: string[],
  ): VmPresence[] {
    // An evacuated VM keeps a stale allocation on the failed host, which is unrelated to its next move.
    const servers = this.serverSnapshot.getHostServers(host, state === "up" ? providerId : undefined, listedVms);
    return Array.from(servers, (server) => {
      const allocations = this.serverSnapshot.migrationAllocations.getAllocations(server);
      return {
        server,
        allocation: allocations && (allocations.get(providerId ?? "") ?? ZERO_RESOURCES),
        hold: this.findWaitingHold(host, server.id),
      };
    });
  }

  private findWaitingHold(host: string, vm: string): Hold | undefined {
    const { ledger, clock } = this.deps;
    const holds = ledger.getHoldsByVm(vm);
    const waitingHold = holds.find(
      (hold) => hold.targetHost === host && ledger.isWaiting(hold, clock.now() + HOLD_EXPIRY_MARGIN_MS),
    );
    // If another hold already moves the VM away from `host`, the host must list it, or `waitingHold` would never land.
    return holds.some((hold) => hold !== waitingHold && hold.sourceHosts.includes(host)) ? undefined : waitingHold;
  }

  /**
   * Resolves to true if it deleted the Hypervisor. A node that is missing from the list may be in a cell that is down,
   * so deletion requires a 404 from Nova.
   */
  private async removeIfNodeDeleted({ host, manifest }: StoredHypervisor): Promise<boolean> {
    const { name, providerId } = host;
    const { nodesByHost } = this.nodePoller;
    const servers = this.serverSnapshot.getHostServers(name, undefined, []);
    const hasVms = servers.values().some(({ status }) => status !== "DELETED");
    if (hasVms || this.checkedNodeLists.get(name) === nodesByHost) return false;
    // A Hypervisor without a `providerId` has never had a status, so nothing depends on it.
    if (providerId) {
      this.checkedNodeLists.set(name, nodesByHost);
      if (!(await isNodeDeleted(this.deps.openstack.session, providerId))) return false;
      this.checkedNodeLists.delete(name);
    }
    this.assertMayWrite();
    await this.deps.hypervisors.remove(manifest);
    this.deps.log.info({ host: name }, "deleted the Hypervisor of a compute node that Nova has removed");
    return true;
  }
}
