import type { Logger } from "pino";
import type { Registry } from "prom-client";
import type { ClusterCache } from "../cache/cluster-cache.ts";
import type { Server } from "../domain/openstack-cache.ts";
import { type Hold, mayStayInPlace } from "../domain/reservation.ts";
import type { MirrorHooks, OpenStack } from "../openstack/openstack.ts";
import type { ProviderHost } from "../openstack/provider-poller.ts";
import type { Leadership } from "../store/leadership.ts";
import type { Clock } from "../util/async/clock.ts";
import { runPeriodically } from "../util/async/repeat.ts";
import { SECOND } from "../util/time.ts";
import { MirrorHealth } from "./health.ts";
import { HypervisorRepository } from "./hypervisors.ts";
import { LeaderSession, type MirrorResult } from "./leader-session.ts";

const PASS_INTERVAL_MS = 5 * SECOND;
/** Bounds the time until a leadership change is detected. */
const TICK_INTERVAL_MS = SECOND / 4;

type ResultsByHost = ReadonlyMap<string, MirrorResult>;

interface MirrorDependencies {
  readonly cache: ClusterCache;
  readonly openstack: OpenStack;
  readonly leadership: Leadership;
  readonly registry: Registry;
  readonly clock: Clock;
  readonly log: Logger;
  readonly isShadow: boolean;
}

/** Implements `hosts.source: openstack`: the leader maintains a Hypervisor for each of Nova's KVM compute nodes. */
export class Mirror implements MirrorHooks {
  private readonly health: MirrorHealth;
  private leaderSession: LeaderSession | undefined;
  private nextPassAt = 0;
  /** Resolves at the end of the next pass that has not started yet, to undefined if that pass fails or is skipped. */
  private nextPass = Promise.withResolvers<ResultsByHost | undefined>();
  private readonly deps: MirrorDependencies;
  private readonly hypervisors: HypervisorRepository;

  /** Must be constructed before the store starts, so that it receives every Hypervisor. */
  constructor(deps: MirrorDependencies) {
    const { cache, registry, clock, log, isShadow } = deps;
    this.deps = deps;
    this.health = new MirrorHealth(registry, log);
    this.hypervisors = isShadow
      ? HypervisorRepository.createInMemory(cache.ledger, clock)
      : new HypervisorRepository(cache.store, cache.ledger);
    if (!isShadow) cache.on("hypervisor", (name, manifest) => this.hypervisors.observe(name, manifest));
  }

  /** Resolves when the OpenStack client has been stopped. */
  async run(): Promise<void> {
    await runPeriodically(TICK_INTERVAL_MS, this.deps.openstack.stopSignal, () => this.onTick());
    this.leaderSession?.stop();
  }

  /** Returns the hosts whose providers are polled: the ledger's hosts, and the nodes that are not mirrored yet. */
  getProviderHosts(): ProviderHost[] {
    const nodesByHost = this.leaderSession?.nodePoller.nodesByHost;
    const hostsWithoutNode = this.deps.cache.ledger.getHosts().filter(({ name }) => !nodesByHost?.has(name));
    const nodeHosts = Array.from(nodesByHost?.values() ?? [], ({ host, id }) => ({ name: host, providerId: id }));
    return [...hostsWithoutNode, ...nodeHosts];
  }

  /**
   * Delays a server lookup whose result would end a hold too early. The hold of an in-place resize ends when Nova
   * reports the resize as finished. The ledger must have the host's new allocation by then, or the capacity by which
   * the VM has grown would briefly appear free.
   */
  async waitUntilMirrored(server: Server): Promise<void> {
    const { id, host, hasTask } = server;
    const { ledger } = this.deps.cache;
    const isWaitingInPlace = (hold: Hold): boolean =>
      mayStayInPlace(hold) && hold.targetHost === host && !ledger.hasLanded(hold);
    if (hasTask || !host || !ledger.getHoldsByVm(id).some(isWaitingInPlace)) return;
    const results = await this.nextPass.promise;
    if (!results || results.get(host)?.state === "behind")
      throw new Error(`the Hypervisor of ${host} is behind, so it may lack the new size of server ${id}`);
    await this.hypervisors.refresh(host);
  }

  private async onTick(): Promise<void> {
    const { health, hypervisors } = this;
    const { cache, openstack, leadership, clock, log } = this.deps;
    const { isLeader } = leadership;
    const mayWrite = (): boolean => leadership.isLeader && cache.isSynced && !openstack.stopSignal.aborted;
    health.setLeader(isLeader);
    if (isLeader) {
      this.leaderSession ??= new LeaderSession({
        ledger: cache.ledger,
        openstack,
        hypervisors,
        clock,
        log,
        mayWrite,
        onError: (error) => health.recordFailure(error),
      });
    } else {
      this.leaderSession?.stop();
      this.leaderSession = undefined;
    }
    if (performance.now() < this.nextPassAt) return;
    const currentPass = this.nextPass;
    this.nextPass = Promise.withResolvers();
    currentPass.resolve(this.leaderSession?.isReady && mayWrite() ? await this.runPass(this.leaderSession) : undefined);
  }

  /** Resolves to undefined if the pass fails. */
  private async runPass(leaderSession: LeaderSession): Promise<ResultsByHost | undefined> {
    const { services, providers, stopSignal } = this.deps.openstack;
    const startedAt = performance.now();
    try {
      const results = await leaderSession.runPass();
      const hasListedNodes = leaderSession.nodePoller.nodesByHost !== undefined;
      this.health.recordPass(
        results,
        hasListedNodes ? Math.min(startedAt, services.fetchedAt, providers.fetchedAt) : 0,
      );
      return results;
    } catch (error) {
      if (!stopSignal.aborted) this.health.recordFailure(error);
      return undefined;
    } finally {
      this.nextPassAt = startedAt + PASS_INTERVAL_MS;
    }
  }
}
