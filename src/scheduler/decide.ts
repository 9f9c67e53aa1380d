import type { HostCandidates, VmRequest } from "../domain/request.ts";
import type { Candidate } from "../ledger/candidate.ts";
import type { HostState } from "../ledger/host-state.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { createCandidateResolver } from "./candidates.ts";
import type { Decision } from "./decision.ts";
import { capacityFilter } from "./filters/capacity.ts";
import { type ScoringError, scoreHosts } from "./score.ts";
import { createSuitabilityChain } from "./suitability.ts";
import { partitionUnknownHosts } from "./unknown-hosts.ts";

/** The deduplicated states of the offered hosts that have a Hypervisor, and the names of those that have none. */
export interface ResolvedHosts {
  readonly states: readonly HostState[];
  readonly unknownHosts: readonly string[];
  readonly originalHostNames: Decision["originalHostNames"];
}

/**
 * Looks up the offered hosts. CPU cache misses dominate a decision in a large region, so each phase here and in
 * `decideForResolvedHosts` is a separate short loop over all hosts, which lets the CPU overlap the memory loads.
 */
export function resolveHosts(names: readonly string[], ledger: Ledger): ResolvedHosts {
  const lookedUpStates = names.map((name) => ledger.getHostState(name));
  const isSeen = new Uint8Array(ledger.hostIndexCount);
  const [states, unknownHosts, originalHostNames]: [HostState[], string[], Map<string, string>] = [[], [], new Map()];
  for (let index = 0; index < lookedUpStates.length; index++) {
    let state = lookedUpStates[index];
    if (!state) {
      state = ledger.getHostState((names[index] as string).toLowerCase());
      if (state) originalHostNames.set(state.name, names[index] as string);
    }
    if (!state?.host) unknownHosts.push(names[index] as string);
    if (!state?.host || isSeen[state.index]) continue;
    isSeen[state.index] = 1;
    states.push(state);
  }
  return { states, unknownHosts, originalHostNames };
}

/** Filters and scores the offered hosts, without side effects. An exception for one host rejects only that host. */
export const decidePlacement = (
  request: VmRequest,
  { hosts, weights }: HostCandidates,
  context: SchedulingContext,
): Decision => decideForResolvedHosts(request, resolveHosts(hosts, context.ledger), weights, context);

/** `decidePlacement` for callers that reuse the resolved hosts. `states` must be the ledger's current host states. */
export function decideForResolvedHosts(
  request: VmRequest,
  { states, unknownHosts, originalHostNames }: ResolvedHosts,
  weights: HostCandidates["weights"],
  context: SchedulingContext,
): Decision {
  const resolveCandidate = createCandidateResolver(request, context);
  // `capacityFilter` runs last, so a host that it rejects has passed every other filter.
  const chain = createSuitabilityChain(request, context, [capacityFilter]);
  const filterResults = chain.filters.map(({ filter, check, duplicatesNovaFilter, index }) => ({
    filter,
    check,
    duplicatesNovaFilter,
    index,
    rejected: [] as Candidate[],
  }));
  const [offeredCandidates, candidates, filterErrors]: [Candidate[], Candidate[], ScoringError[]] = [[], [], []];
  for (const state of states) {
    try {
      offeredCandidates.push(resolveCandidate(state) as Candidate);
    } catch (error) {
      filterErrors.push({ host: state.name, error });
    }
  }
  for (const candidate of offeredCandidates) {
    try {
      const rejectingFilter = chain.findRejectingFilter(candidate);
      (rejectingFilter ? filterResults[rejectingFilter.index]?.rejected : candidates)?.push(candidate);
    } catch (error) {
      filterErrors.push({ host: candidate.name, error });
    }
  }
  const { unmanagedHosts, droppedHosts } = partitionUnknownHosts(unknownHosts, request, context);
  const {
    accepted,
    scores,
    weigherScores,
    hostErrors: weigherErrors,
  } = scoreHosts(request, context, { candidates, weights, originalHostNames });
  return {
    request,
    accepted,
    scores,
    weigherScores,
    unmanagedHosts,
    droppedHosts,
    filterResults,
    originalHostNames,
    hostErrors: filterErrors.concat(weigherErrors),
  };
}
