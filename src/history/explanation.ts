import { toAmount } from "../api/amount.ts";
import type { Explanation, HostVerdict } from "../api/schemas.ts";
import type { Candidate } from "../ledger/candidate.ts";
import type { Decision } from "../scheduler/decision.ts";
import { computeFunnel } from "../scheduler/rejections.ts";
import { roundToDigits } from "../util/text-format.ts";

/** `index` is the host's index in `decision.accepted`. */
export function buildAcceptedVerdict(index: number, decision: Decision): HostVerdict {
  const candidate = decision.accepted[index] as Candidate;
  const scoresByWeigher: Record<string, number> = {};
  let totalScore = 0;
  for (const { name, multiplier, score } of decision.weigherScores) {
    const value = multiplier * score(candidate, index);
    scoresByWeigher[name] = roundToDigits(value, 3);
    totalScore += value;
  }
  return {
    host: candidate.host.name,
    score: roundToDigits(totalScore, 3),
    parts: scoresByWeigher,
    slot: candidate.slot?.reservation.name,
  };
}

export const buildUnmanagedVerdict = (host: string): HostVerdict => ({
  host,
  reason: "has no Hypervisor, so it is left to Nova",
});

export function summarizeDecision(decision: Decision, hosts: HostVerdict[]): Explanation {
  const { request, accepted, unmanagedHosts } = decision;
  const funnel = computeFunnel(decision);
  const passedCount = accepted.length + unmanagedHosts.length;
  return {
    intent: request.intent,
    why: request.intentReason,
    size: toAmount(request.demand),
    flavor: request.flavor,
    project: request.project,
    resourceGroup: request.resourceGroup,
    zone: request.zone,
    pipeline: request.pipeline,
    offered: funnel.reduce((total, { rejected }) => total + rejected, passedCount),
    accepted: Math.min(passedCount, request.options.maxHosts),
    funnel,
    hosts,
  };
}
