import { CHUNK_SIZE, chunk } from "../collections/chunk.ts";
import type { Clock } from "./clock.ts";
import { systemClock } from "./clock.ts";

/** The maximum time for which a task blocks the event loop. */
const TIME_SLICE_MS = 1;

/** A long-running computation that yields wherever it may be suspended. */
export type Task<T> = Generator<void, T, void>;

/** Shares the event loop among tasks. Each event-loop turn resumes only one, regardless of their number. */
export class CooperativeScheduler {
  private readonly waiters: (() => void)[] = [];
  private readonly clock: Clock;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  /**
   * Runs `task` to completion, and yields to the event loop between time slices. A task that finishes in its first
   * slice returns its result synchronously. No slice starts after `signal` is aborted.
   */
  run<T>(task: Task<T>, signal?: AbortSignal): T | Promise<T> {
    const step = this.runSlice(task, signal);
    return step.done ? step.value : this.runRemainingSlices(task, signal);
  }

  /** Resolves after pending I/O has been processed and every earlier waiter has been resumed. */
  waitForTurn(): Promise<void> {
    return new Promise((resolve) => {
      if (this.waiters.push(resolve) === 1) this.clock.defer(this.resumeNextWaiter);
    });
  }

  /**
   * For an async loop whose promises may resolve without I/O. Await the returned function in each iteration: it yields
   * to the event loop only when the time slice has expired.
   */
  createYielder(): () => Promise<void> {
    let deadline = this.clock.monotonic() + TIME_SLICE_MS;
    return async () => {
      if (this.clock.monotonic() < deadline) return;
      await this.waitForTurn();
      deadline = this.clock.monotonic() + TIME_SLICE_MS;
    };
  }

  private readonly resumeNextWaiter = (): void => {
    this.waiters.shift()?.();
    if (this.waiters.length > 0) this.clock.defer(this.resumeNextWaiter);
  };

  private runSlice<T>(task: Task<T>, signal: AbortSignal | undefined): IteratorResult<void, T> {
    signal?.throwIfAborted();
    for (const deadline = this.clock.monotonic() + TIME_SLICE_MS; ;) {
      const step = task.next();
      if (step.done || this.clock.monotonic() >= deadline) return step;
    }
  }

  private async runRemainingSlices<T>(task: Task<T>, signal: AbortSignal | undefined): Promise<T> {
    for (;;) {
      await this.waitForTurn();
      const step = this.runSlice(task, signal);
      if (step.done) return step.value;
    }
  }
}

const schedulersByClock = new WeakMap<Clock, CooperativeScheduler>();

/** All tasks on one clock share a scheduler, so that each event-loop turn runs only one time slice. */
export const getCooperativeScheduler = (clock: Clock = systemClock): CooperativeScheduler =>
  schedulersByClock.getOrInsertComputed(clock, () => new CooperativeScheduler(clock));

/** Visits `items` in time slices of the system clock, for code that is asynchronous and not itself a task. */
export async function forEachCooperatively<T>(items: Iterable<T>, visitItem: (item: T) => void): Promise<void> {
  await getCooperativeScheduler().run(forEachInTask(items, visitItem));
}

/** Like `chunk`, but yields to the event loop between chunks. */
export async function* chunkCooperatively<T>(items: Iterable<T>): AsyncGenerator<T[]> {
  for (const batch of chunk(items)) {
    yield batch;
    if (batch.length === CHUNK_SIZE) await getCooperativeScheduler().waitForTurn();
  }
}

/** Runs `task` synchronously, for a caller that serves no concurrent requests. */
export function runToCompletion<T>(task: Task<T>): T {
  for (;;) {
    const step = task.next();
    if (step.done) return step.value;
  }
}

/** Each `yield` causes a clock read, which costs about as much as processing a cheap item. */
const ITEMS_PER_YIELD = 8;

export function* forEachInTask<T>(items: Iterable<T>, visitItem: (item: T) => void): Task<void> {
  let itemCount = 0;
  for (const item of items) {
    visitItem(item);
    if (++itemCount % ITEMS_PER_YIELD === 0) yield;
  }
}

export function* mapInTask<T, U>(items: Iterable<T>, mapItem: (item: T) => U): Task<U[]> {
  const results: U[] = [];
  yield* forEachInTask(items, (item) => results.push(mapItem(item)));
  return results;
}

export function* filterInTask<T>(items: Iterable<T>, predicate: (item: T) => boolean): Task<T[]> {
  const matches: T[] = [];
  yield* forEachInTask(items, (item) => predicate(item) && matches.push(item));
  return matches;
}

/** The number of items that the native sort handles within one time slice. */
const MAX_NATIVE_SORT_LENGTH = 1024;

/** A stable merge sort. Runs of up to `MAX_NATIVE_SORT_LENGTH` items are sorted natively. */
export function* sortInTask<T>(items: readonly T[], compare: (a: T, b: T) => number): Task<T[]> {
  if (items.length <= MAX_NATIVE_SORT_LENGTH) return items.toSorted(compare);
  const left = yield* sortInTask(items.slice(0, items.length >> 1), compare);
  yield;
  const right = yield* sortInTask(items.slice(left.length), compare);
  let [leftIndex, rightIndex] = [0, 0];
  const isLeftNext = (): boolean =>
    rightIndex === right.length ||
    (leftIndex < left.length && compare(left[leftIndex] as T, right[rightIndex] as T) <= 0);
  return yield* mapInTask(items, () => (isLeftNext() ? left[leftIndex++] : right[rightIndex++]) as T);
}

/** Wraps an available `result` in a task. */
export function* createCompletedTask<T>(result: T): Task<T> {
  yield;
  return result;
}
