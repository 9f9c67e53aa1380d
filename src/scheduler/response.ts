// Selects the hosts to hold, and the alternates that follow them in the response.

import type { VmRequest } from "../domain/request.ts";
import { isZero, scaleResources } from "../domain/resources.ts";
import type { Candidate } from "../ledger/candidate.ts";
import { getEligibleSlots } from "../ledger/credit.ts";
import { getShortfall } from "../ledger/fit.ts";
import type { Random } from "../util/random.ts";
import { type Decision, getTopHosts, rankHosts } from "./decision.ts";

/** Nova takes 2.3 ms to validate 1,000 names, and by default uses at most two alternates. */
const MAX_RESPONSE_HOSTS = 20;
/** A retry picks randomly among this many top hosts, so that conflicting replicas do not pick the same one again. */
const RETRY_CANDIDATE_COUNT = 16;
/** Capacity for this many VMs of the requested size leaves a margin for concurrent placements and fallbacks. */
const FALLBACK_DEMAND_MULTIPLIER = 3;

/**
 * The `count` best hosts or, with `random`, a random selection of the top hosts. If the best host has a slot for the
 * VM, hosts with a slot still come first.
 */
export function selectHostsToHold(decision: Decision, count: number, random?: Random): Candidate[] {
  if (!random) return getTopHosts(decision, count);
  const topHosts = getTopHosts(decision, Math.max(count, RETRY_CANDIDATE_COUNT));
  const hasSameSlotUse = ({ slot }: Candidate): boolean => (slot === undefined) === (topHosts[0]?.slot === undefined);
  return [
    ...random.shuffleItems(topHosts.filter(hasSameSlotUse)),
    ...topHosts.filter((candidate) => !hasSameSlotUse(candidate)),
  ].slice(0, count);
}

/**
 * Nova may fall back to any later host of a response, minutes afterwards, and then only Placement validates it.
 * Placement is unaware of slots, so a host with another owner's unused slot capacity is safe only if `demandWithMargin`
 * fits outside those slots.
 */
function createSafeFallbackPredicate(request: VmRequest): (candidate: Candidate) => boolean {
  const demandWithMargin = scaleResources(request.demand, FALLBACK_DEMAND_MULTIPLIER);
  return ({ limit, usage }) => {
    if (!getShortfall(limit, demandWithMargin)) return true;
    const eligibleSlots = getEligibleSlots(usage, request);
    return usage.reservationUsages.every(
      (reservationUsage) =>
        reservationUsage.reservation.type === "hold" ||
        isZero(reservationUsage.blocked) ||
        eligibleSlots.some((slot) => slot === reservationUsage),
    );
  };
}

const toResponseHostNames = (hosts: readonly Candidate[], { unmanagedHosts, originalHostNames }: Decision): string[] =>
  hosts.map(({ name }) => originalHostNames.get(name) ?? name).concat(unmanagedHosts);

/** The held hosts, then the best safe alternates, then the unmanaged hosts. */
export function buildResponseWithAlternates(decision: Decision, heldHosts: readonly Candidate[]): string[] {
  const isSafeFallback = createSafeFallbackPredicate(decision.request);
  const alternates = getTopHosts(
    decision,
    MAX_RESPONSE_HOSTS - heldHosts.length,
    (candidate) => !heldHosts.includes(candidate) && isSafeFallback(candidate),
  );
  return toResponseHostNames([...heldHosts, ...alternates], decision);
}

/** Every host that fits, with the held ones first. */
export function buildFullResponse(decision: Decision, heldHosts: readonly Candidate[] = []): string[] {
  const rankedHosts = rankHosts(decision);
  const hosts =
    heldHosts.length > 0
      ? [...heldHosts, ...rankedHosts.filter((candidate) => !heldHosts.includes(candidate))]
      : rankedHosts;
  return toResponseHostNames(hosts, decision).slice(0, decision.request.options.maxHosts);
}
