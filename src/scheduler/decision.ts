import type { VmRequest } from "../domain/request.ts";
import type { Candidate } from "../ledger/candidate.ts";
import type { PreparedFilter } from "./filter-chain.ts";
import { selectTopIndexes, sortIndexesByScore } from "./rank.ts";
import type { Scoring } from "./score.ts";

/** A filter and the hosts that it rejected. */
interface FilterResult extends PreparedFilter {
  readonly rejected: readonly Candidate[];
}

/** An immutable snapshot: later changes to the ledger do not affect it. */
export interface Decision extends Scoring {
  readonly request: VmRequest;
  /** Offered hosts that Berth does not manage, in Nova's order. */
  readonly unmanagedHosts: readonly string[];
  readonly droppedHosts: readonly DroppedHost[];
  readonly filterResults: readonly FilterResult[];
  /** Maps the ledger's lowercase name to Nova's spelling, for hosts that were offered with uppercase letters. */
  readonly originalHostNames: ReadonlyMap<string, string>;
}

/** All hosts that fit, best first. Ties keep Nova's order. */
export const rankHosts = ({ accepted, scores }: Decision): Candidate[] =>
  sortIndexesByScore(scores).map((index) => accepted[index] as Candidate);

/** The first `count` hosts of `rankHosts` that satisfy `isEligible`, selected without a full sort. */
export function getTopHosts(
  { accepted, scores }: Decision,
  count: number,
  isEligible?: (candidate: Candidate) => boolean,
): Candidate[] {
  const indexes = selectTopIndexes(scores, count, isEligible && ((index) => isEligible(accepted[index] as Candidate)));
  return indexes.map((index) => accepted[index] as Candidate);
}

/** An offered host that is rejected because its Hypervisor is missing. */
export interface DroppedHost {
  readonly name: string;
  /** The reservation that references the host, if that is why it was dropped. */
  readonly reservationName: string | undefined;
}
