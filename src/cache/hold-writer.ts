import type { Logger } from "pino";
import { type Hold, hasEnded } from "../domain/reservation.ts";
import { serializeReservation } from "../manifests/serialize-reservation.ts";
import { ConflictError, WriteRejectedError } from "../store/store.ts";
import { type Clock, waitWithTimeout } from "../util/async/clock.ts";
import { WorkQueue } from "../util/async/work-queue.ts";
import { getErrorMessage } from "../util/errors.ts";
import { SECOND } from "../util/time.ts";
import type { ClusterCache } from "./cluster-cache.ts";

/** `not_stored` means that the store did not deliver the hold before the timeout, or that the write failed. */
export const CHECK_RESULTS = ["passed", "failed", "not_stored"] as const;
export type CheckResult = (typeof CHECK_RESULTS)[number];

/** Validates `hold`. `laterHoldNames` are this replica's holds that come after it in the store's order. */
type HoldCheck = (hold: Hold, laterHoldNames: ReadonlySet<string>) => boolean;

/** A hold whose validation a scheduling request is waiting for. */
interface PendingCheck {
  readonly hold: Hold;
  readonly check: HoldCheck;
  finish(result: CheckResult): void;
}

interface PendingDeletion {
  readonly reason: string;
  readonly completion: PromiseWithResolvers<void>;
}

/** Creates and deletes the holds of this replica's responses. Failed writes are retried in the background. */
export class HoldWriter {
  private readonly queue: WorkQueue;
  private readonly pendingChecks = new Map<string, PendingCheck>();
  /** Holds of responses that were sent without waiting for the store, until they are stored. */
  private readonly unpersistedHolds = new Map<string, Hold>();
  private readonly pendingDeletions = new Map<string, PendingDeletion>();
  /** Created by `close`, and resolved when `pendingCount` reaches 0. */
  private drained: PromiseWithResolvers<void> | undefined;
  private readonly cache: ClusterCache;
  private readonly clock: Clock;
  private readonly log: Logger;

  constructor(cache: ClusterCache, clock: Clock, log: Logger) {
    this.cache = cache;
    this.clock = clock;
    this.log = log;
    this.queue = new WorkQueue({
      clock,
      concurrency: 32,
      maxBackoffMs: 5 * SECOND,
      processKey: (name) => this.writeHold(name),
      onFailure: (name, error, attemptCount) => this.onWriteFailure(name, error, attemptCount),
    });
    cache.on("hold", (name, stored) => this.onHoldDelivered(name, stored));
    cache.on(
      "releasedHoldStored",
      (name) => this.pendingDeletions.has(name) || void this.release(name, "it was stored after its release"),
    );
    cache.on("syncStateChanged", () => {
      if (!cache.isSynced) return this.queue.pause();
      this.queue.resume();
      for (const name of this.pendingChecks.keys()) if (!cache.getAssumedHold(name)) this.runCheck(name);
    });
  }

  /** The number of hold creations and deletions that are not stored yet. */
  get pendingCount(): number {
    return this.cache.assumedHoldCount + this.pendingDeletions.size;
  }

  /** The hosts on which unpersisted holds block capacity. No other replica knows of these holds. */
  get unstoredHosts(): string[] {
    return [...new Set([...this.unpersistedHolds.values()].flatMap(({ targetHost }) => targetHost ?? []))];
  }

  /**
   * Adds `hold` to the ledger synchronously, and stores it. `check` runs at the hold's position in the store's order,
   * so if two holds do not fit together, the later hold sees the earlier hold and fails. Unless the result is `passed`,
   * the caller must release the hold.
   */
  storeAndCheck(hold: Hold, check: HoldCheck, timeoutMs: number): Promise<CheckResult> {
    return new Promise((resolve) => {
      const finish = (result: CheckResult): void => {
        cancelTimer();
        this.pendingChecks.delete(hold.name);
        resolve(result);
      };
      const cancelTimer = this.clock.setTimer(timeoutMs, () => finish("not_stored"));
      this.pendingChecks.set(hold.name, { hold, check, finish });
      this.cache.assumeHold(hold);
      this.queue.runNow(hold.name);
    });
  }

  /** For an unpersisted response: adds `hold` to the ledger synchronously, and stores it as soon as possible. */
  storeInBackground(hold: Hold): void {
    this.unpersistedHolds.set(hold.name, hold);
    this.cache.assumeHold(hold);
    this.queue.add(hold.name);
  }

  /** Removes the hold from the ledger synchronously. The promise resolves once it is deleted from the store. */
  release(name: string, reason: string): Promise<void> {
    const reservation = this.cache.ledger.getReservation(name);
    const isAlreadyDeleted = this.cache.isReleasedAndUnstored(name) && !this.pendingDeletions.has(name);
    if (isAlreadyDeleted || (reservation && reservation.type !== "hold")) return Promise.resolve();
    this.pendingChecks.get(name)?.finish("failed");
    this.unpersistedHolds.delete(name);
    this.cache.releaseHold(name);
    const deletion = this.pendingDeletions.getOrInsertComputed(name, () => ({
      reason,
      completion: Promise.withResolvers(),
    }));
    this.queue.add(name);
    return deletion.completion.promise;
  }

  /** Whether a scheduling request is still waiting for this hold's validation. */
  hasPendingCheck(name: string): boolean {
    return this.pendingChecks.has(name);
  }

  /** Retries all pending writes, waits up to `timeoutMs` for them, and stops the queue. */
  async close(timeoutMs: number): Promise<void> {
    for (const name of [...this.unpersistedHolds.keys(), ...this.pendingDeletions.keys()]) this.queue.add(name);
    this.queue.resume();
    if (this.pendingCount > 0) {
      this.drained = Promise.withResolvers();
      await waitWithTimeout(this.clock, timeoutMs, this.drained.promise);
    }
    this.queue.pause();
    this.queue.clear();
  }

  private onHoldDelivered(name: string, stored: Hold | undefined): void {
    this.unpersistedHolds.delete(name);
    if (!stored) this.pendingChecks.get(name)?.finish("failed");
    // A relist delivers objects in no defined order, so its holds are validated once the cache is synced again.
    else if (this.cache.isSynced) this.runCheck(name);
    if (this.pendingCount === 0) this.drained?.resolve();
  }

  private runCheck(name: string): void {
    const pendingCheck = this.pendingChecks.get(name);
    if (!pendingCheck) return;
    const laterHoldNames = new Set(this.pendingChecks.keys().filter((holdName) => this.cache.getAssumedHold(holdName)));
    pendingCheck.finish(pendingCheck.check(pendingCheck.hold, laterHoldNames) ? "passed" : "failed");
  }

  private async writeHold(name: string): Promise<void> {
    const { cache } = this;
    const [deletion, assumedHold] = [this.pendingDeletions.get(name), cache.getAssumedHold(name)];
    if (deletion) {
      await cache.deleteReservation(name, deletion.reason);
      this.pendingDeletions.delete(name);
      deletion.completion.resolve();
    } else if (assumedHold && hasEnded(assumedHold, this.clock.now()) && !cache.ledger.hasLanded(assumedHold)) {
      void this.release(name, "it ended before it could be stored");
    } else if (assumedHold) {
      // `create` resolves after the watch has caught up. If the hold is still assumed then, an etcd restore or another
      // writer removed it before it was delivered.
      await cache.store.create("Reservation", serializeReservation(assumedHold));
      if (cache.getAssumedHold(name)) void this.release(name, "it was gone before it was seen");
    }
    if (this.pendingCount === 0) this.drained?.resolve();
  }

  private onWriteFailure(name: string, error: unknown, attemptCount: number): void {
    // If the first create was rejected, nothing was stored, so no deletion is needed.
    if (error instanceof WriteRejectedError && attemptCount === 1 && this.pendingChecks.has(name))
      this.cache.releaseHold(name);
    // Keep the request waiting for a retry only if the API server is reachable and may accept the write.
    if (error instanceof WriteRejectedError || !this.cache.isSynced) this.pendingChecks.get(name)?.finish("not_stored");
    // Log only when `attemptCount` is a power of 2, so that a permanently rejected write does not fill the log.
    const shouldLog =
      Number.isInteger(Math.log2(attemptCount)) && (attemptCount > 4 || !(error instanceof ConflictError));
    if (shouldLog)
      this.log.warn({ hold: name, attempts: attemptCount, cause: getErrorMessage(error) }, "a hold is not stored yet");
  }
}
