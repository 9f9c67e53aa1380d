import { LRUCache } from "lru-cache";
import type { LookupResult } from "../domain/openstack-cache.ts";
import { forEachCooperatively } from "../util/async/cooperative-tasks.ts";
import { SECOND } from "../util/time.ts";

const FAILURE_TTL_MS = 5 * SECOND;
const WAITING = { state: "waiting" } as const;
const LRU_OPTIONS = { maxSize: 100_000, sizeCalculation: () => 1 };

interface LookupEntry<T> {
  readonly result: LookupResult<T>;
  /** When the fetch started, on the monotonic clock. */
  readonly fetchedAt: number;
  /** When the fetch started, on the wall clock. */
  readonly fetchedAtWallTime: number;
}

/** A non-blocking cache: `get` returns synchronously, and a miss starts a fetch in the background. */
export class LookupCache<T> {
  private readonly entries = new LRUCache<string, LookupEntry<T>>(LRU_OPTIONS);
  /** For each pair of `key` and `notBefore`, the monotonic time of its first cache miss. */
  private readonly firstMissTimes = new LRUCache<string, number>(LRU_OPTIONS);
  /** For each key that is being fetched, the callbacks that wait for the result. */
  private readonly pendingCallbacks = new Map<string, Set<() => void>>();
  private readonly ttlMs: number;
  private readonly fetchValue: (key: string) => Promise<T | undefined>;
  private readonly onError: (error: unknown) => void;

  /** `fetchValue` resolves to undefined if the resource does not exist. */
  constructor(ttlMs: number, fetchValue: (key: string) => Promise<T | undefined>, onError: (error: unknown) => void) {
    this.ttlMs = ttlMs;
    this.fetchValue = fetchValue;
    this.onError = onError;
  }

  /**
   * Returns only a result whose fetch started after `notBefore`, the wall time of a past event such as a hold's
   * creation. If there is none, it returns the state "waiting", and calls `onSettled` when the fetch has ended.
   */
  get(key: string, onSettled: () => void, notBefore = 0): LookupResult<T> {
    const cached = this.entries.get(key);
    if (cached && wasFetchedAfter(cached, notBefore)) return cached.result;
    // `notBefore` can be in the future, if another replica's clock is ahead or the local clock has stepped back. The
    // event precedes the first call that passed its time, so any fetch that started since that call is recent enough.
    const missKey = `${key}@${notBefore}`;
    const firstMissAt = this.firstMissTimes.get(missKey) ?? performance.now();
    this.firstMissTimes.set(missKey, firstMissAt);
    if (cached && cached.fetchedAt >= firstMissAt) return cached.result;
    const isFetching = this.pendingCallbacks.has(key);
    this.pendingCallbacks.getOrInsertComputed(key, () => new Set()).add(onSettled);
    if (!isFetching) void this.loadEntry(key);
    return WAITING;
  }

  private async loadEntry(key: string): Promise<void> {
    const timestamps = { fetchedAt: performance.now(), fetchedAtWallTime: Date.now() };
    try {
      const value = await this.fetchValue(key);
      const result: LookupResult<T> = value === undefined ? { state: "absent" } : { state: "found", value };
      this.entries.set(key, { result, ...timestamps }, { ttl: this.ttlMs });
    } catch (error) {
      this.entries.set(key, { result: { state: "failed" }, ...timestamps }, { ttl: FAILURE_TTL_MS });
      this.onError(error);
    }
    const callbacks = this.pendingCallbacks.get(key) ?? [];
    this.pendingCallbacks.delete(key);
    await forEachCooperatively(callbacks, (onSettled) => onSettled());
  }
}

/** The wall clock may have stepped since the fetch, so both the recorded and the recomputed wall time must be later. */
function wasFetchedAfter({ fetchedAt, fetchedAtWallTime }: LookupEntry<unknown>, wallTime: number): boolean {
  return Math.min(fetchedAtWallTime, Date.now() - (performance.now() - fetchedAt)) > wallTime;
}
