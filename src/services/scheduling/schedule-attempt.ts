// One replica's attempt to serve a request: decide, persist the hold, observe it in the watch, validate it, respond.

import type { ClusterCache } from "../../cache/cluster-cache.ts";
import type { CheckResult, HoldWriter } from "../../cache/hold-writer.ts";
import { buildHoldName } from "../../domain/object-names.ts";
import type { HostCandidates } from "../../domain/request.ts";
import type { Hold } from "../../domain/reservation.ts";
import type { Candidate } from "../../ledger/candidate.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { decidePlacement } from "../../scheduler/decide.ts";
import { type Decision, getTopHosts } from "../../scheduler/decision.ts";
import { findTransientHolds, isHoldValid, isWithinCheckWindow } from "../../scheduler/hold-validation.ts";
import {
  createHold,
  getEarlierBatchHolds,
  getFailedBatchHolds,
  getNextRequestTime,
  getReplacedHolds,
} from "../../scheduler/holds.ts";
import { buildFullResponse, buildResponseWithAlternates, selectHostsToHold } from "../../scheduler/response.ts";
import { type Clock, sleep, yieldToEventLoop } from "../../util/async/clock.ts";
import type { Random } from "../../util/random.ts";
import { SECOND } from "../../util/time.ts";
import type { DecisionRecorder } from "./recorder.ts";
import {
  ClientDisconnectedError,
  type DeclinedAttempt,
  type SchedulingAttempt,
  type SchedulingRequest,
  type SchedulingResponse,
} from "./request.ts";

/** An attempt waits for a stale cache until the cache has this age, because watches often reconnect within it. */
const STALE_CACHE_TIMEOUT_MS = SECOND;
const POLL_INTERVAL_MS = 20;

interface LocalSchedulerDependencies {
  readonly cache: ClusterCache;
  readonly holdWriter: HoldWriter;
  readonly recorder: DecisionRecorder;
  readonly clock: Clock;
  readonly random: Random;
  getContext(): SchedulingContext;
  onHoldChecked(result: CheckResult): void;
}

/** The changes to holds that follow from a decision. */
interface HoldChanges {
  /** The hosts at the head of the response, held by this request or by an earlier one. */
  readonly heldHosts: readonly Candidate[];
  readonly isShortResponse: boolean;
  readonly newHolds: readonly Hold[];
  /** Called after `newHolds` are validated, when the cache contains everything that was stored before them. */
  findReplacedHolds(): Hold[];
}

const NO_HOLD_CHANGES: HoldChanges = {
  heldHosts: [],
  isShortResponse: false,
  newHolds: [],
  findReplacedHolds: () => [],
};

const getHoldNames = (holds: readonly Hold[]): string[] => holds.map(({ name }) => name);

function excludeHosts(hostCandidates: HostCandidates, hostNames: readonly string[]): HostCandidates {
  if (hostNames.length === 0) return hostCandidates;
  const excludedHosts = new Set(hostNames);
  return { ...hostCandidates, hosts: hostCandidates.hosts.filter((name) => !excludedHosts.has(name.toLowerCase())) };
}

export class LocalScheduler {
  /** Part of the name of every hold that this process creates. */
  private readonly processTag: string;
  private decisionCount = 0;
  private readonly deps: LocalSchedulerDependencies;

  constructor(deps: LocalSchedulerDependencies) {
    this.deps = deps;
    this.processTag = deps.random.nextHex(6);
  }

  /** If the client has disconnected, releases the attempt's holds and rejects with `ClientDisconnectedError`. */
  async runAttempt(
    schedulingRequest: SchedulingRequest,
    attempt: SchedulingAttempt,
  ): Promise<SchedulingResponse | DeclinedAttempt> {
    const { cache, holdWriter, clock } = this.deps;
    const { request, mode } = schedulingRequest;
    const deadline = clock.monotonic() + attempt.timeoutMs;
    const hostCandidates = excludeHosts(schedulingRequest.hostCandidates, attempt.excludedHosts);
    let isRetry = false;
    for (;;) {
      if (!cache.isSynced && !attempt.isUnpersisted) {
        await this.waitWhile(() => !cache.isSynced && cache.ageMs < STALE_CACHE_TIMEOUT_MS, deadline);
        if (!cache.isSynced) break;
      }
      if (schedulingRequest.isClientDisconnected()) throw new ClientDisconnectedError();
      // No `await` between the decision and adding its holds to the ledger, or two requests could get the same capacity.
      const context = this.deps.getContext();
      const decision = decidePlacement(request, hostCandidates, context);
      const transientHolds =
        attempt.isUnpersisted || mode !== "hold" ? [] : this.findBlockingTransientHolds(decision, context);
      if (transientHolds.length > 0 && clock.monotonic() < deadline) {
        await this.waitWhile(() => transientHolds.every((hold) => this.isStillTransient(hold)), deadline);
        continue;
      }
      const changes = mode === "hold" ? this.planHoldChanges(decision, attempt, isRetry, context) : NO_HOLD_CHANGES;
      if (attempt.isUnpersisted) for (const hold of changes.newHolds) holdWriter.storeInBackground(hold);
      const mustPersist = changes.newHolds.length > 0 && !attempt.isUnpersisted;
      const result = mustPersist
        ? await this.storeAndCheckHolds(changes.newHolds, schedulingRequest, attempt, deadline)
        : "passed";
      if (result === "passed") return this.completeAttempt(schedulingRequest, attempt, decision, changes, context);
      if (result === "not_stored" || clock.monotonic() >= deadline) break;
      isRetry = true;
    }
    return { unstoredHosts: holdWriter.unstoredHosts };
  }

  private planHoldChanges(
    decision: Decision,
    attempt: SchedulingAttempt,
    isRetry: boolean,
    context: SchedulingContext,
  ): HoldChanges {
    const { request, accepted, unmanagedHosts } = decision;
    const holdCount = context.settings.holds.hosts;
    if (request.intent === "rebuild" || holdCount === 0) return NO_HOLD_CHANGES;
    const earlierHolds = getEarlierBatchHolds(request, attempt.callId, context);
    if (request.batch?.isForAlternates ?? earlierHolds.length > 0) {
      const heldHosts = getTopHosts(decision, holdCount, ({ name }) =>
        earlierHolds.some(({ targetHost }) => targetHost === name),
      );
      return { ...NO_HOLD_CHANGES, heldHosts, isShortResponse: true };
    }
    const suffix = `${this.processTag}${(++this.decisionCount).toString(36)}`;
    const buildHold = (candidate?: Candidate): Hold =>
      createHold(buildHoldName(request.vm, candidate?.name, attempt.callId, suffix), request, candidate, context);
    if (request.batch && accepted.length + unmanagedHosts.length === 0) {
      // If the watch lags, this may really be the batch's request for alternates, and the batch's holds must stay. A hold
      // without a host acts as a barrier: when it is validated, the cache contains everything that was stored before it.
      const findReplacedHolds = (): Hold[] => getFailedBatchHolds(request, context);
      const needsBarrier =
        !attempt.isUnpersisted && request.batch.isForAlternates !== false && findReplacedHolds().length > 0;
      return { ...NO_HOLD_CHANGES, newHolds: needsBarrier ? [buildHold()] : [], findReplacedHolds };
    }
    const heldHosts = selectHostsToHold(decision, holdCount, isRetry ? this.deps.random : undefined);
    const requestedAt = getNextRequestTime(request.vm, context);
    return {
      heldHosts,
      // In a batch, Nova offers the next VM only the hosts of this response, so it must not be truncated.
      isShortResponse: !request.batch,
      newHolds: heldHosts.map(buildHold),
      findReplacedHolds: () => getReplacedHolds(request, requestedAt, context),
    };
  }

  /** Releases all of `holds`, unless each passes validation and the client is still connected. */
  private async storeAndCheckHolds(
    holds: readonly Hold[],
    schedulingRequest: SchedulingRequest,
    { callId }: SchedulingAttempt,
    deadline: number,
  ): Promise<CheckResult> {
    const { holdWriter, clock } = this.deps;
    const { request } = schedulingRequest;
    const checkHold = (hold: Hold, laterHoldNames: ReadonlySet<string>): boolean => {
      const context = this.deps.getContext();
      const isForAlternates =
        request.batch?.isForAlternates ?? getEarlierBatchHolds(request, callId, context).length > 0;
      return !isForAlternates && (hold.targetHost === undefined || isHoldValid(hold, request, laterHoldNames, context));
    };
    const timeoutMs = deadline - clock.monotonic();
    const results = await Promise.all(holds.map((hold) => holdWriter.storeAndCheck(hold, checkHold, timeoutMs)));
    const result = results.includes("not_stored") ? "not_stored" : results.includes("failed") ? "failed" : "passed";
    this.deps.onHoldChecked(result);
    // After a stall, the client's disconnect may be pending in the same I/O batch as the watch event of the hold.
    await yieldToEventLoop(clock);
    const isDisconnected = schedulingRequest.isClientDisconnected();
    if (result === "passed" && !isDisconnected) return result;
    const reason = isDisconnected
      ? "its caller has gone"
      : result === "failed"
        ? "it failed its check"
        : "it was not stored in time";
    for (const { name } of holds) void holdWriter.release(name, reason);
    if (isDisconnected) throw new ClientDisconnectedError();
    return result;
  }

  /** Records the decision, and builds the response. */
  private completeAttempt(
    schedulingRequest: SchedulingRequest,
    { isUnpersisted }: SchedulingAttempt,
    decision: Decision,
    { heldHosts, isShortResponse, newHolds, findReplacedHolds }: HoldChanges,
    context: SchedulingContext,
  ): SchedulingResponse {
    const { holdWriter, recorder } = this.deps;
    // An unchecked hold belongs to a concurrent request for the same VM, which will replace this attempt's hold.
    const replacedHolds = getHoldNames(findReplacedHolds()).filter((name) => !holdWriter.hasPendingCheck(name));
    const createdHolds = newHolds.filter(({ targetHost }) => targetHost !== undefined);
    recorder.recordDecision(schedulingRequest, decision, { heldHosts, createdHolds, isUnpersisted }, context);
    const hosts = isShortResponse
      ? buildResponseWithAlternates(decision, heldHosts)
      : buildFullResponse(decision, heldHosts);
    // The forwarding replica cannot release holds that exist only in this replica's memory.
    if (isUnpersisted)
      for (const name of replacedHolds) void holdWriter.release(name, "a later answer has replaced it");
    return {
      hosts,
      createdHolds: getHoldNames(newHolds),
      replacedHolds: isUnpersisted ? [] : replacedHolds,
      isUnpersisted,
    };
  }

  /** If `decision` accepts no host, returns the holds that caused this and may disappear shortly. */
  private findBlockingTransientHolds(decision: Decision, context: SchedulingContext): Hold[] {
    const isRefused = decision.accepted.length + decision.unmanagedHosts.length === 0;
    return isRefused ? findTransientHolds(decision, (name) => name.includes(this.processTag), context) : [];
  }

  private isStillTransient(hold: Hold): boolean {
    const { ledger, now } = this.deps.getContext();
    return (
      ledger.getReservation(hold.name)?.isDeleting === hold.isDeleting &&
      (hold.isDeleting || isWithinCheckWindow(hold, now))
    );
  }

  private async waitWhile(condition: () => boolean, deadline: number): Promise<void> {
    const { clock } = this.deps;
    while (condition() && clock.monotonic() < deadline) await sleep(clock, POLL_INTERVAL_MS);
  }
}
