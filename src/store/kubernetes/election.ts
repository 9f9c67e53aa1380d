import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { type V1Lease, V1MicroTime } from "@kubernetes/client-node";
import type { Logger } from "pino";
import { getErrorMessage } from "../../util/errors.ts";
import { SECOND } from "../../util/time.ts";
import type { Leadership, Peer } from "../leadership.ts";
import { hasStatus, type KubeClient } from "./client.ts";
import {
  getLeader,
  getReplicaKey,
  LEADER_CERTIFICATE_ANNOTATION,
  LEADER_URL_ANNOTATION,
  type LeaseAnnotations,
  LeaseClient,
  serializeReplicaEntry,
  withAnnotations,
} from "./lease.ts";
import { PeerRegistry } from "./peer-registry.ts";

interface ElectionTiming {
  /** How long the other replicas wait before they take over a Lease that is not renewed. */
  readonly leaseDurationMs: number;
  /**
   * How long the leader keeps acting after its last renewal. It is shorter than `leaseDurationMs`, so that the leader
   * stops before its successor starts.
   */
  readonly renewTimeoutMs: number;
  readonly retryIntervalMs: number;
  /** How often a replica renews its own entry in the Lease. */
  readonly heartbeatIntervalMs: number;
}

const DEFAULT_TIMING: ElectionTiming = {
  leaseDurationMs: 15 * SECOND,
  renewTimeoutMs: 10 * SECOND,
  retryIntervalMs: 2 * SECOND,
  heartbeatIntervalMs: 10 * SECOND,
};
/** Every replica writes its heartbeat to the Lease, so writes can conflict. */
const MAX_WRITE_ATTEMPTS = 4;
/** The leader removes the entry of a replica that has missed this many heartbeats. */
const MAX_MISSED_HEARTBEATS = 3;

const toRemovals = (keys: readonly string[]): LeaseAnnotations =>
  Object.fromEntries(keys.map((key) => [key, undefined]));

/** Leader election on a Lease. Expiry uses the local monotonic clock, so clock skew between replicas is harmless. */
export class LeaseElection implements Leadership {
  readonly isElection = true;
  leader: Peer | undefined;
  followers: readonly Peer[] = [];
  private readonly identity = `${hostname()}_${randomUUID()}`;
  private readonly leaseClient: LeaseClient;
  private readonly peerRegistry = new PeerRegistry();
  private readonly stopController = new AbortController();
  private getSelf: () => Peer = () => ({ url: "", certificate: undefined });
  /** The Lease's holder and `renewTime`, serialized, and when this replica first observed that value. */
  private observedRenewal = { fingerprint: "", observedAt: 0 };
  private renewedAt = -Infinity;
  private heartbeatSentAt = -Infinity;
  private latestAttempt: Promise<void> | undefined;
  private readonly log: Logger;
  private readonly timing: ElectionTiming;

  constructor(client: KubeClient, namespace: string, log: Logger, timing: ElectionTiming = DEFAULT_TIMING) {
    this.log = log;
    this.timing = timing;
    this.leaseClient = new LeaseClient(client, namespace);
  }

  get isLeader(): boolean {
    return performance.now() - this.renewedAt < this.timing.renewTimeoutMs;
  }

  async start(getSelf: () => Peer, onChange: () => void): Promise<void> {
    this.getSelf = getSelf;
    await this.tryAcquireOrRenew();
    void this.runElectionLoop(onChange);
  }

  async stop(): Promise<void> {
    this.stopController.abort();
    if (!this.latestAttempt) return;
    await this.latestAttempt;
    this.renewedAt = -Infinity;
    await this.updateLease("the Lease was not released", async (lease) => {
      const isHolder = lease.spec?.holderIdentity === this.identity;
      const deregistered = withAnnotations(lease, toRemovals([getReplicaKey(this.getSelf())]));
      await this.leaseClient.put(
        isHolder ? { ...deregistered, spec: { ...lease.spec, holderIdentity: "" } } : deregistered,
      );
    });
  }

  private async runElectionLoop(onChange: () => void): Promise<void> {
    const { signal } = this.stopController;
    let wasLeader = false;
    while (!signal.aborted) {
      if (wasLeader !== this.isLeader)
        this.log.info({ identity: this.identity }, wasLeader ? "no longer leading" : "leading");
      wasLeader = this.isLeader;
      onChange();
      await sleep(this.timing.retryIntervalMs, undefined, { signal }).catch(() => {});
      if (!signal.aborted) await this.tryAcquireOrRenew();
    }
  }

  /** Also writes this replica's heartbeat, if it is due. */
  private tryAcquireOrRenew(): Promise<void> {
    this.latestAttempt = this.updateLease("the Lease could not be read or renewed", async (lease) => {
      const startedAt = performance.now();
      this.observeLease(lease, startedAt);
      const { holderIdentity, leaseDurationSeconds } = lease.spec ?? {};
      const leaseDurationMs = leaseDurationSeconds ? leaseDurationSeconds * SECOND : this.timing.leaseDurationMs;
      const isExpired = startedAt - this.observedRenewal.observedAt >= leaseDurationMs;
      const canAcquire = !holderIdentity || holderIdentity === this.identity || isExpired;
      const replicaKey = getReplicaKey(this.getSelf());
      const isHeartbeatDue =
        !lease.metadata?.annotations?.[replicaKey] ||
        startedAt - this.heartbeatSentAt >= this.timing.heartbeatIntervalMs;
      if (!canAcquire && !isHeartbeatDue) return;
      let desired = canAcquire ? this.buildAcquiredLease(lease, startedAt) : lease;
      if (isHeartbeatDue) desired = withAnnotations(desired, { [replicaKey]: serializeReplicaEntry(this.getSelf()) });
      this.observeLease(await this.leaseClient.put(desired), startedAt);
      if (isHeartbeatDue) this.heartbeatSentAt = startedAt;
      if (canAcquire) this.renewedAt = startedAt;
    });
    return this.latestAttempt;
  }

  /**
   * Reads the Lease and passes it to `write`, and retries after a conflict. Logs `failureMessage` and never rejects.
   */
  private async updateLease(failureMessage: string, write: (lease: V1Lease) => Promise<void>): Promise<void> {
    for (let attemptCount = 1; ; attemptCount++) {
      try {
        return await write(await this.leaseClient.get());
      } catch (error) {
        if (!hasStatus(error, 409) || attemptCount === MAX_WRITE_ATTEMPTS)
          return this.log.warn({ cause: getErrorMessage(error) }, failureMessage);
      }
    }
  }

  private observeLease(lease: V1Lease, now: number): void {
    const { holderIdentity, renewTime } = lease.spec ?? {};
    const fingerprint = JSON.stringify([holderIdentity, renewTime]);
    if (fingerprint !== this.observedRenewal.fingerprint) this.observedRenewal = { fingerprint, observedAt: now };
    if (holderIdentity !== this.identity) this.renewedAt = -Infinity;
    this.peerRegistry.update(lease.metadata?.annotations ?? {}, now);
    const { url } = this.getSelf();
    const leader = holderIdentity && holderIdentity !== this.identity ? getLeader(lease) : undefined;
    // After a restart at the same URL, the Lease names the previous process until it expires.
    this.leader = leader?.url === url ? undefined : leader;
    this.followers = this.peerRegistry.peers.filter((peer) => peer.url !== url && peer.url !== leader?.url);
  }

  /** Returns `lease` with this replica as its holder, and without the entries of expired replicas. */
  private buildAcquiredLease(lease: V1Lease, now: number): V1Lease {
    const { holderIdentity, acquireTime, leaseTransitions = -1 } = lease.spec ?? {};
    const isRenewal = holderIdentity === this.identity;
    const { url, certificate } = this.getSelf();
    const expiredKeys = this.peerRegistry.getExpiredKeys(now - MAX_MISSED_HEARTBEATS * this.timing.heartbeatIntervalMs);
    return {
      ...withAnnotations(lease, {
        ...toRemovals(expiredKeys),
        [LEADER_URL_ANNOTATION]: url,
        [LEADER_CERTIFICATE_ANNOTATION]: certificate,
      }),
      spec: {
        holderIdentity: this.identity,
        leaseDurationSeconds: Math.ceil(this.timing.leaseDurationMs / SECOND),
        leaseTransitions: leaseTransitions + (isRenewal ? 0 : 1),
        acquireTime: isRenewal ? acquireTime : new V1MicroTime(),
        renewTime: new V1MicroTime(),
      },
    };
  }
}
