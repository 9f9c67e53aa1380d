// The interfaces of filters and weighers.

import type { Multipliers } from "../config/settings.ts";
import type { HostCandidates, VmRequest } from "../domain/request.ts";
import type { Candidate } from "../ledger/candidate.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";

export interface FilterCheck {
  passes(candidate: Candidate): boolean;
  /** Returns the rejection reason. Called on demand, and only for a host that failed `passes`. */
  explain(candidate: Candidate): string;
}

export interface Filter {
  readonly name: string;
  /** A rebuild or a forced create skips the filter unless it is named here. */
  readonly alsoAppliesTo?: "rebuild" | "forced create";
  /** Whether it repeats a check of Nova or Placement. It is skipped if `isFromNova`, because their data is newer. */
  readonly duplicatesNovaFilter?: boolean;
  /** Whether its check reads only `candidate.attributes`. It then runs once for all hosts that share that object. */
  readonly dependsOnlyOnAttributes?: boolean;
  /** Called once per request. Returns undefined if every host passes. */
  prepare(request: VmRequest, context: SchedulingContext): FilterCheck | undefined;
}

/**
 * Returns 0 to 1, or down to -1 for a penalty; higher is better. `index` is the index in `FilteredHosts.candidates`.
 */
export type ScoreFunction = (candidate: Candidate, index: number) => number;

/** The hosts that passed the filters, and Nova's weights for them. */
export interface FilteredHosts {
  readonly candidates: readonly Candidate[];
  readonly weights: HostCandidates["weights"];
  /** Maps a host name to its key in `weights`, for hosts that were offered with uppercase letters. */
  readonly originalHostNames: ReadonlyMap<string, string>;
}

export interface Weigher {
  readonly name: keyof Multipliers;
  /** Called once per request. Returns undefined if the weigher has no preference among `hosts`. */
  prepare(request: VmRequest, context: SchedulingContext, hosts: FilteredHosts): ScoreFunction | undefined;
}
