import type { VmRequest } from "../domain/request.ts";
import type { Candidate } from "../ledger/candidate.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import type { FilteredHosts, ScoreFunction, Weigher } from "./plugin-types.ts";
import { WEIGHERS } from "./weighers/index.ts";

/** A host that was rejected because evaluating it threw `error`. */
export interface ScoringError {
  readonly host: string;
  readonly error: unknown;
}

interface WeigherScore {
  readonly name: string;
  readonly multiplier: number;
  /** Its `index` parameter is the host's index in `Scoring.accepted`. */
  readonly score: ScoreFunction;
}

export interface Scoring {
  /** The hosts that fit, in Nova's order. */
  readonly accepted: readonly Candidate[];
  /** The total score of each host of `accepted`, at the same index. All are finite. */
  readonly scores: Readonly<Float64Array>;
  readonly weigherScores: readonly WeigherScore[];
  readonly hostErrors: readonly ScoringError[];
}

/**
 * If a weigher throws for a host, or its score is not finite, the host is reported in `hostErrors` and not accepted.
 */
export function scoreHosts(
  request: VmRequest,
  context: SchedulingContext,
  hosts: FilteredHosts,
  weighers: readonly Weigher[] = WEIGHERS,
): Scoring {
  const { candidates } = hosts;
  const multipliers = context.settings.pipelines[request.pipeline];
  const weigherScores: WeigherScore[] = [];
  const scores = new Float64Array(candidates.length);
  const errorsByIndex = new Map<number, unknown>();
  for (const { name, prepare } of weighers) {
    const multiplier = multipliers[name];
    const score = multiplier === 0 ? undefined : prepare(request, context, hosts);
    if (!score) continue;
    weigherScores.push({ name, multiplier, score });
    for (let index = 0; index < scores.length; index++) {
      try {
        const total = (scores[index] as number) + multiplier * score(candidates[index] as Candidate, index);
        if (!Number.isFinite(total))
          throw new RangeError(`weigher "${name}" produced the total score ${total}; expected a finite number`);
        scores[index] = total;
      } catch (error) {
        errorsByIndex.set(index, error);
      }
    }
  }
  if (errorsByIndex.size === 0) return { accepted: candidates, scores, weigherScores, hostErrors: [] };
  const hasValidScore = (_: unknown, index: number): boolean => !errorsByIndex.has(index);
  const hostErrors = [...errorsByIndex].map(([index, error]) => ({
    host: (candidates[index] as Candidate).name,
    error,
  }));
  const rescored = scoreHosts(request, context, { ...hosts, candidates: candidates.filter(hasValidScore) }, weighers);
  return { ...rescored, hostErrors: [...hostErrors, ...rescored.hostErrors] };
}
