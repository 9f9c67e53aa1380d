// Selects the slots to move off an oversubscribed host.

import {
  compareResources,
  type Resources,
  subtractClamped,
  sumResources,
  ZERO_RESOURCES,
} from "../../domain/resources.ts";
import type { ReservationUsage } from "../../ledger/reservation-usage.ts";
import { sortInTask, type Task } from "../../util/async/cooperative-tasks.ts";

/** `selectVictims` evaluates every subset of its candidates, so its cost is exponential in this number. */
export const MAX_VICTIM_CANDIDATES = 10;

/** The fraction of `deficit` that remains after subtracting `freed`, summed over CPU and memory. */
function getRemainingDeficit(deficit: Resources, freed: Resources): number {
  const { cpu, memory } = subtractClamped(deficit, freed);
  return (cpu && cpu / deficit.cpu) + (memory && memory / deficit.memory);
}

/** Sorts by the largest reduction of `deficit` first, and among equals by the smallest blocked resources. */
export const sortByDeficitReduction = <Usage extends ReservationUsage>(
  reservationUsages: readonly Usage[],
  deficit: Resources,
): Task<Usage[]> =>
  sortInTask(
    reservationUsages,
    (a, b) =>
      getRemainingDeficit(deficit, a.blocked) - getRemainingDeficit(deficit, b.blocked) ||
      compareResources(a.blocked, b.blocked),
  );

/** Returns the subset with the smallest remaining deficit, then the fewest slots, then the least freed resources. */
export function selectVictims<Usage extends ReservationUsage>(
  candidates: readonly Usage[],
  deficit: Resources,
): readonly Usage[] {
  let best = { subset: [] as Usage[], freed: ZERO_RESOURCES };
  for (let mask = 1; mask < 2 ** candidates.length; mask++) {
    const subset = candidates.filter((_, index) => mask & (1 << index));
    const freed = sumResources(subset.map(({ blocked }) => blocked));
    const comparison =
      getRemainingDeficit(deficit, freed) - getRemainingDeficit(deficit, best.freed) ||
      subset.length - best.subset.length ||
      compareResources(freed, best.freed);
    if (comparison < 0) best = { subset, freed };
  }
  return best.subset;
}
