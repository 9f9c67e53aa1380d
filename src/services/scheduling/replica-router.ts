// Routes a scheduling request to the first replica that can persist its hold: the leader, this replica, or a follower.

import type { ClusterCache } from "../../cache/cluster-cache.ts";
import type { HoldWriter } from "../../cache/hold-writer.ts";
import type { Leadership, Peer } from "../../store/leadership.ts";
import { type Clock, waitWithTimeout, yieldToEventLoop } from "../../util/async/clock.ts";
import { ClientError } from "../../util/errors.ts";
import type { Random } from "../../util/random.ts";
import { SECOND } from "../../util/time.ts";
import type { Metrics } from "../metrics.ts";
import {
  ClientDisconnectedError,
  type DeclinedAttempt,
  isSchedulingResponse,
  type SchedulingAttempt,
  type SchedulingRequest,
  type SchedulingResponse,
} from "./request.ts";
import type { LocalScheduler } from "./schedule-attempt.ts";

/** Nova's own timeout is 10 s. */
export const SCHEDULING_TIMEOUT_MS = 9 * SECOND;
const MAX_ATTEMPT_TIMEOUT_MS = 4 * SECOND;
/** An attempt reserves this much of the remaining time for each replica after it. */
const MIN_ATTEMPT_TIMEOUT_MS = SECOND;
/** Reserved for the final, unpersisted attempt, which waits only for the network. */
const UNPERSISTED_ATTEMPT_TIMEOUT_MS = SECOND / 2;
/** The fraction of an attempt's timeout that a peer may use, so that its response arrives before the timeout. */
const PEER_TIMEOUT_FRACTION = 7 / 8;
const RELEASE_TIMEOUT_MS = SECOND;

const SELF = "self";
type AttemptTarget = Peer | typeof SELF;

const getAttemptTimeoutMs = (remainingMs: number, laterAttemptCount: number): number =>
  Math.min(
    MAX_ATTEMPT_TIMEOUT_MS,
    remainingMs,
    Math.max(MIN_ATTEMPT_TIMEOUT_MS, remainingMs - laterAttemptCount * MIN_ATTEMPT_TIMEOUT_MS),
  );

/** Sends `attempt` to `peer`, and waits up to `timeoutMs`. Rejects with a `ClientError` if the peer rejects the body. */
export type ForwardAttempt = (
  peer: Peer,
  attempt: SchedulingAttempt,
  timeoutMs: number,
) => Promise<SchedulingResponse | DeclinedAttempt>;

interface ReplicaRouterDependencies {
  readonly localScheduler: LocalScheduler;
  readonly leadership: Leadership;
  readonly cache: ClusterCache;
  readonly holdWriter: HoldWriter;
  readonly metrics: Metrics;
  readonly clock: Clock;
  readonly random: Random;
}

export class ReplicaRouter {
  private readonly deps: ReplicaRouterDependencies;

  constructor(deps: ReplicaRouterDependencies) {
    this.deps = deps;
  }

  /** Resolves to the response for Nova within `timeoutMs`. Without `forwardAttempt`, only this replica is tried. */
  async routeRequest(
    schedulingRequest: SchedulingRequest,
    timeoutMs: number,
    forwardAttempt?: ForwardAttempt,
  ): Promise<SchedulingResponse> {
    const { clock, holdWriter, cache } = this.deps;
    const deadline = clock.monotonic() + timeoutMs;
    const response = await this.runAttempts(schedulingRequest, deadline, forwardAttempt);
    const { createdHolds, replacedHolds } = response;
    if (replacedHolds.length > 0) await this.processPendingDisconnects();
    if (schedulingRequest.isClientDisconnected()) {
      for (const name of createdHolds) void holdWriter.release(name, "its caller has gone");
      throw new ClientDisconnectedError();
    }
    if (replacedHolds.length === 0) return response;
    // Only this replica knows which response Nova receives, so only it releases `replacedHolds`.
    const releases = Promise.all(
      replacedHolds.map((name) => holdWriter.release(name, "a later answer has replaced it")),
    );
    if (cache.isSynced)
      await waitWithTimeout(clock, Math.min(RELEASE_TIMEOUT_MS, deadline - clock.monotonic()), releases);
    return response;
  }

  private async runAttempts(
    schedulingRequest: SchedulingRequest,
    deadline: number,
    forwardAttempt: ForwardAttempt | undefined,
  ): Promise<SchedulingResponse> {
    const { localScheduler, leadership, holdWriter, clock, random } = this.deps;
    const { leader, followers } = forwardAttempt ? leadership : { leader: undefined, followers: [] };
    const callId = random.nextHex(8);
    const declinedAttempts = new Map<AttemptTarget, DeclinedAttempt>();
    const runAttempt = (
      target: AttemptTarget,
      timeoutMs: number,
      isUnpersisted: boolean,
    ): Promise<SchedulingResponse | DeclinedAttempt | undefined> => {
      const excludedHosts = [...declinedAttempts]
        .filter(([other]) => other !== target && other !== SELF)
        .flatMap(([, { unstoredHosts }]) => unstoredHosts);
      const attempt: SchedulingAttempt = { callId, timeoutMs, excludedHosts, isUnpersisted };
      if (target === SELF || !forwardAttempt) return localScheduler.runAttempt(schedulingRequest, attempt);
      return this.forwardToPeer(
        forwardAttempt,
        target,
        { ...attempt, excludedHosts: excludedHosts.concat(holdWriter.unstoredHosts) },
        target === leader,
      );
    };
    const getRemainingMs = (): number => deadline - clock.monotonic();

    const targets: AttemptTarget[] = [...(leader ? [leader] : []), SELF, ...followers];
    for (const [index, target] of targets.entries()) {
      const timeoutMs = getAttemptTimeoutMs(
        getRemainingMs() - UNPERSISTED_ATTEMPT_TIMEOUT_MS,
        targets.length - 1 - index,
      );
      if (timeoutMs <= 0) break;
      const result = await runAttempt(target, timeoutMs, false);
      if (result && isSchedulingResponse(result)) return result;
      if (result) declinedAttempts.set(target, result);
    }
    await this.processPendingDisconnects();
    // If the last known leader is reachable, it makes the unpersisted response: only it has the earlier unpersisted holds.
    if (leader && declinedAttempts.has(leader)) {
      const result = await runAttempt(leader, Math.max(getRemainingMs(), UNPERSISTED_ATTEMPT_TIMEOUT_MS), true);
      if (result && isSchedulingResponse(result)) return result;
    }
    return (await runAttempt(SELF, 0, true)) as SchedulingResponse;
  }

  /** After a stall, the event loop runs expired timers and reads a request before it sees that the socket has closed. */
  private async processPendingDisconnects(): Promise<void> {
    await yieldToEventLoop(this.deps.clock);
    await yieldToEventLoop(this.deps.clock);
  }

  /** Resolves to undefined if `peer` did not respond. */
  private async forwardToPeer(
    forwardAttempt: ForwardAttempt,
    peer: Peer,
    attempt: SchedulingAttempt,
    isLeader: boolean,
  ): Promise<SchedulingResponse | DeclinedAttempt | undefined> {
    const counter = isLeader ? this.deps.metrics.forwards : this.deps.metrics.handovers;
    const { timeoutMs } = attempt;
    try {
      const result = await forwardAttempt(
        peer,
        { ...attempt, timeoutMs: timeoutMs * PEER_TIMEOUT_FRACTION },
        timeoutMs,
      );
      counter.inc({ result: isSchedulingResponse(result) ? "answered" : "declined" });
      return result;
    } catch (error) {
      if (error instanceof ClientDisconnectedError) throw error;
      counter.inc({ result: error instanceof ClientError ? "answered" : "failed" });
      if (error instanceof ClientError) throw error;
      return undefined;
    }
  }
}
