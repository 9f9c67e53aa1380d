// Determines whether Nova would offer a host to a VM. Shared by decisions, slots, plans, drills and capacity counts.

import type { VmRequest } from "../domain/request.ts";
import type { Candidate } from "../ledger/candidate.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { createCandidateResolver } from "./candidates.ts";
import { FilterChain } from "./filter-chain.ts";
import { FILTERS } from "./filters/index.ts";
import type { Filter } from "./plugin-types.ts";

/** The filter chain for one VM, ignoring capacity. `extraFilters` run last, so they see only suitable hosts. */
export const createSuitabilityChain = (
  request: VmRequest,
  context: SchedulingContext,
  extraFilters: readonly Filter[] = [],
): FilterChain => new FilterChain(request, context, FILTERS.concat(extraFilters));

/** Returns a function that gives the named host's `Candidate` if the host suits the VM and its capacity is known. */
export function createSuitableHostLookup(
  request: VmRequest,
  context: SchedulingContext,
): (name: string) => Candidate | undefined {
  const chain = createSuitabilityChain(request, context);
  const resolveCandidate = createCandidateResolver(request, context);
  return (name) => {
    const state = context.ledger.getHostState(name);
    const candidate = state && resolveCandidate(state);
    return candidate?.host.capacity && !chain.findRejectingFilter(candidate) ? candidate : undefined;
  };
}

/** Why the host does not suit the VM; undefined if it does. */
export function getUnsuitableReason(name: string, request: VmRequest, context: SchedulingContext): string | undefined {
  const candidate = context.ledger.getHostState(name)?.getCandidate(context.now);
  return candidate && createSuitabilityChain(request, context).findRejectingFilter(candidate)?.check.explain(candidate);
}
