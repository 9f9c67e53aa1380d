import { maxResources, type Resources, ZERO_RESOURCES } from "../domain/resources.ts";
import type { Candidate } from "../ledger/candidate.ts";
import { getShortfall } from "../ledger/fit.ts";
import type { Decision } from "./decision.ts";
import { selectTopIndexes, sortIndexesByScore } from "./rank.ts";
import { explainDroppedHost } from "./unknown-hosts.ts";

const NO_HYPERVISOR = "no-hypervisor";
const HOST_ERROR = "error";

interface Rejection {
  readonly host: string;
  readonly rejectedBy: string;
  readonly reason: string;
}

/** The largest ratio of shortfall to `demand` among the resources. */
function getShortfallRatio({ limit }: Candidate, demand: Resources): number {
  const { cpu, memory } = getShortfall(maxResources(limit, ZERO_RESOURCES), demand) ?? ZERO_RESOURCES;
  return Math.max(cpu / (demand.cpu || 1), memory / (demand.memory || 1));
}

function selectNearestHosts(rejected: readonly Candidate[], demand: Resources, maxCount: number): Candidate[] {
  const scores = new Float64Array(rejected.map((candidate) => -getShortfallRatio(candidate, demand)));
  const indexes = maxCount < rejected.length ? selectTopIndexes(scores, maxCount) : sortIndexesByScore(scores);
  return indexes.map((index) => rejected[index] as Candidate);
}

/** Yields up to `maxCount` rejections, those closest to passing first. Reasons are formatted only when yielded. */
export function* listRejections(
  { request, filterResults, droppedHosts, hostErrors }: Decision,
  maxCount = Infinity,
): Generator<Rejection> {
  let remainingCount = maxCount;
  for (const { filter, check, rejected } of filterResults.toReversed()) {
    for (const candidate of filter === "capacity" ? selectNearestHosts(rejected, request.demand, maxCount) : rejected) {
      if (remainingCount-- <= 0) return;
      yield { host: candidate.host.name, rejectedBy: filter, reason: check.explain(candidate) };
    }
  }
  for (const host of droppedHosts)
    if (remainingCount-- > 0) yield { host: host.name, rejectedBy: NO_HYPERVISOR, reason: explainDroppedHost(host) };
  for (const { host } of hostErrors)
    if (remainingCount-- > 0) yield { host, rejectedBy: HOST_ERROR, reason: "judging it failed; see the log" };
}

/** For each filter, the number of hosts that it rejected and the number that remained after it. */
export function computeFunnel({
  accepted,
  unmanagedHosts,
  droppedHosts,
  hostErrors,
  filterResults,
}: Decision): { filter: string; rejected: number; left: number }[] {
  const rejectedCounts = new Map<string, number>();
  if (droppedHosts.length > 0) rejectedCounts.set(NO_HYPERVISOR, droppedHosts.length);
  // Omit duplicates of Nova's filters that rejected nothing: most requests pass them all, and they would clutter the
  // funnel.
  for (const { filter, rejected, duplicatesNovaFilter } of filterResults)
    if (rejected.length > 0 || !duplicatesNovaFilter)
      rejectedCounts.set(filter, (rejectedCounts.get(filter) ?? 0) + rejected.length);
  if (hostErrors.length > 0) rejectedCounts.set(HOST_ERROR, hostErrors.length);
  let remainingCount = accepted.length + unmanagedHosts.length;
  for (const rejected of rejectedCounts.values()) remainingCount += rejected;
  const funnel = [];
  for (const [filter, rejected] of rejectedCounts) {
    remainingCount -= rejected;
    funnel.push({ filter, rejected, left: remainingCount });
  }
  return funnel;
}

export function getRefusalReason(decision: Decision): string {
  const [nearestRejection] = listRejections(decision, 1);
  return nearestRejection
    ? `no host fits; the nearest is ${nearestRejection.host} (${nearestRejection.rejectedBy}: ${nearestRejection.reason})`
    : "there is no other host";
}
