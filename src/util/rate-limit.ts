import { LRUCache } from "lru-cache";

/** Returns a function that is true at most once per `intervalMs` for each key. It limits repeated log lines. */
export function createRateLimiter(intervalMs: number): (key?: string) => boolean {
  const recentKeys = new LRUCache<string, true>({ max: 1000, ttl: intervalMs });
  return (key = "") => {
    if (recentKeys.has(key)) return false;
    recentKeys.set(key, true);
    return true;
  };
}
