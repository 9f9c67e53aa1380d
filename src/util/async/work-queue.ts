import { getBackoffMs } from "./backoff.ts";
import type { Clock } from "./clock.ts";

export interface WorkQueueOptions {
  readonly clock: Clock;
  readonly concurrency: number;
  /** The maximum delay before a failed key is retried. */
  readonly maxBackoffMs: number;
  /** Returns a promise only if the work is asynchronous. `queuedMs` is the time that `key` spent in the queue. */
  processKey(key: string, queuedMs: number): Promise<void> | undefined;
  onFailure(key: string, error: unknown, failureCount: number): void;
}

const INITIAL_BACKOFF_MS = 20;
/** The maximum time for which the queue starts keys before it yields to the event loop. */
const TIME_SLICE_MS = 3;

/**
 * A keyed work queue. A key is deduplicated while it is queued, is never processed concurrently with itself, and is
 * retried with backoff when it fails, without delaying other keys. An error's `retryAfterMs` extends the backoff.
 */
export class WorkQueue {
  /** The queued keys, oldest first, with the monotonic time at which each was added. */
  private readonly queued = new Map<string, number>();
  /** An iterator over `queued`. It is reused, because a new one would have to skip every deleted entry again. */
  private cursor: Iterator<[string, number]> | undefined;
  /** The keys being processed, and whether each was added again in the meantime. */
  private readonly running = new Map<string, boolean>();
  private readonly timers = new Map<string, { dueAt: number; cancel(): void }>();
  private readonly failureCounts = new Map<string, number>();
  private isPaused = false;
  private isScheduled = false;
  private sliceDeadline = 0;
  private readonly options: WorkQueueOptions;

  constructor(options: WorkQueueOptions) {
    this.options = options;
  }

  get depth(): number {
    return this.queued.size + this.running.size;
  }

  add(key: string): void {
    if (this.running.has(key)) {
      this.running.set(key, true);
    } else if (!this.queued.has(key)) {
      this.queued.set(key, this.options.clock.monotonic());
      this.scheduleDispatch();
    }
  }

  /** Starts `key` synchronously, bypassing the queue and the concurrency limit. */
  runNow(key: string): void {
    if (this.running.has(key)) this.add(key);
    else this.startKey(key, 0);
  }

  /** Adds `key` after `delayMs`, unless it already has an earlier timer. Processing the key cancels its timer. */
  addAfter(key: string, delayMs: number): void {
    const { clock } = this.options;
    const [timer, dueAt] = [this.timers.get(key), clock.monotonic() + delayMs];
    if (dueAt === Infinity || (timer && timer.dueAt <= dueAt)) return;
    timer?.cancel();
    const cancel = clock.setTimer(delayMs, () => {
      this.timers.delete(key);
      this.add(key);
    });
    this.timers.set(key, { dueAt, cancel });
  }

  pause(): void {
    this.isPaused = true;
  }

  resume(): void {
    this.isPaused = false;
    this.scheduleDispatch();
  }

  /** Drops all queued keys, timers and failure counts. Keys that are being processed continue. */
  clear(): void {
    for (const timer of this.timers.values()) timer.cancel();
    for (const map of [this.timers, this.queued, this.failureCounts]) map.clear();
  }

  private scheduleDispatch(): void {
    if (this.isScheduled || this.isPaused || this.queued.size === 0) return;
    this.isScheduled = true;
    this.options.clock.defer(() => {
      this.isScheduled = false;
      this.sliceDeadline = this.options.clock.monotonic() + TIME_SLICE_MS;
      this.dispatchKeys();
    });
  }

  private dispatchKeys(): void {
    while (!this.isPaused && this.queued.size > 0 && this.running.size < this.options.concurrency) {
      const now = this.options.clock.monotonic();
      if (now >= this.sliceDeadline) {
        this.scheduleDispatch();
        return;
      }
      this.cursor ??= this.queued.entries();
      const [key, queuedAt] = this.cursor.next().value as [string, number];
      this.queued.delete(key);
      if (this.queued.size === 0) this.cursor = undefined;
      this.startKey(key, now - queuedAt);
    }
  }

  private startKey(key: string, queuedMs: number): void {
    this.timers.get(key)?.cancel();
    this.timers.delete(key);
    this.running.set(key, false);
    try {
      const promise = this.options.processKey(key, queuedMs);
      if (!promise) this.onKeySuccess(key);
      void promise
        ?.then(
          () => this.onKeySuccess(key),
          (error) => this.onKeyFailure(key, error),
        )
        .then(() => this.dispatchKeys());
    } catch (error) {
      this.onKeyFailure(key, error);
    }
  }

  private onKeySuccess(key: string): void {
    this.failureCounts.delete(key);
    const wasRequeued = this.running.get(key);
    this.running.delete(key);
    if (wasRequeued) this.add(key);
  }

  private onKeyFailure(key: string, error: unknown): void {
    const failureCount = (this.failureCounts.get(key) ?? 0) + 1;
    this.failureCounts.set(key, failureCount);
    // Rolling back a failed write re-enqueues the key. Drop that request, so that the retry waits for the backoff
    // delay.
    this.running.delete(key);
    const retryAfterMs = (error as { retryAfterMs?: number } | undefined)?.retryAfterMs ?? 0;
    const maxMs = this.options.maxBackoffMs;
    this.addAfter(
      key,
      Math.max(getBackoffMs({ initialMs: INITIAL_BACKOFF_MS, maxMs }, failureCount), Math.min(retryAfterMs, maxMs)),
    );
    this.options.onFailure(key, error, failureCount);
  }
}
