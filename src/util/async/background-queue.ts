import { ClientError } from "../errors.ts";
import type { CooperativeScheduler, Task } from "./cooperative-tasks.ts";

/** The `Retry-After` value of a response to a `QueueFullError`. */
export const RETRY_AFTER_SECONDS = 2;

/** The client may retry after `RETRY_AFTER_SECONDS`. */
export class QueueFullError extends ClientError {
  constructor() {
    super("Berth is busy with other reports and drills; try again in a few seconds", 429);
  }
}

export interface BackgroundTaskOptions {
  /** Aborted when the client disconnects. */
  readonly signal: AbortSignal;
  /** What the task adds to the total weight of the queue while it waits. */
  readonly weight: number;
}

interface QueueLimits {
  readonly concurrency: number;
  /** The maximum total `weight` of the waiting tasks. */
  readonly maxQueuedWeight: number;
}

/** Runs low-priority tasks, such as reports, in time slices, with bounded concurrency and a bounded queue. */
export class BackgroundTaskQueue {
  private readonly waiters = new Set<() => void>();
  private runningCount = 0;
  private queuedWeight = 0;
  private readonly taskScheduler: CooperativeScheduler;
  private readonly limits: QueueLimits;

  constructor(taskScheduler: CooperativeScheduler, limits: QueueLimits) {
    this.taskScheduler = taskScheduler;
    this.limits = limits;
  }

  /** Calls `createTask` when the task is dequeued. Rejects with `QueueFullError`, or with `options.signal.reason`. */
  async run<T>(createTask: () => Task<T>, options: BackgroundTaskOptions): Promise<T> {
    options.signal.throwIfAborted();
    if (this.runningCount < this.limits.concurrency) this.runningCount++;
    else await this.waitInQueue(options);
    try {
      await this.taskScheduler.waitForTurn();
      return await this.taskScheduler.run(createTask(), options.signal);
    } finally {
      const [dequeueNext] = this.waiters;
      if (dequeueNext) dequeueNext();
      else this.runningCount--;
    }
  }

  private waitInQueue({ signal, weight }: BackgroundTaskOptions): Promise<void> {
    if (this.queuedWeight + weight > this.limits.maxQueuedWeight) throw new QueueFullError();
    this.queuedWeight += weight;
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    const dequeue = (): void => {
      this.queuedWeight -= weight;
      this.waiters.delete(dequeue);
      signal.removeEventListener("abort", dequeue);
      if (signal.aborted) reject(signal.reason);
      else resolve();
    };
    this.waiters.add(dequeue);
    signal.addEventListener("abort", dequeue);
    return promise;
  }
}
