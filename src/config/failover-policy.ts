import { LRUCache } from "lru-cache";
import { matchesGlob } from "../util/glob.ts";
import type { Settings } from "./settings.ts";

export const hasProtectedFlavors = ({ failover }: Settings): boolean => Object.keys(failover.flavors).length > 0;

/**
 * Returns a function from a flavor name to the number of host failures that its VMs must survive: the maximum over the
 * matching globs in `failover.flavors`, or 0.
 */
export function createFailureCountLookup({ failover }: Settings): (flavor: string) => number {
  const rules = Object.entries(failover.flavors);
  const cache = new LRUCache<string, number>({
    max: 10_000,
    memoMethod: (flavor) =>
      Math.max(0, ...rules.filter(([glob]) => matchesGlob(flavor, glob)).map(([, failureCount]) => failureCount)),
  });
  return (flavor) => cache.memo(flavor);
}
