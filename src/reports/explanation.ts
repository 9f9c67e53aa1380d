import type { Explanation, HostVerdict } from "../api/schemas.ts";
import { buildAcceptedVerdict, buildUnmanagedVerdict, summarizeDecision } from "../history/explanation.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { decidePlacement } from "../scheduler/decide.ts";
import { sortIndexesByScore } from "../scheduler/rank.ts";
import { listRejections } from "../scheduler/rejections.ts";
import type { ResolvedVmQuery } from "../services/input/vm-query.ts";
import { mapInTask, type Task } from "../util/async/cooperative-tasks.ts";

export function* explainRequest(
  { request, hostCandidates, warnings }: ResolvedVmQuery,
  context: SchedulingContext,
): Task<Explanation> {
  const decision = decidePlacement(request, hostCandidates ?? { hosts: context.ledger.getHostNames() }, context);
  const { maxHosts } = decision.request.options;
  const acceptedVerdicts = yield* mapInTask(sortIndexesByScore(decision.scores), (index) =>
    buildAcceptedVerdict(index, decision),
  );
  const applyHostLimit = (verdict: HostVerdict, index: number): HostVerdict =>
    index < maxHosts
      ? verdict
      : { ...verdict, rejectedBy: "max_candidates", reason: `fits, but only ${maxHosts} were asked for` };
  const passedVerdicts = acceptedVerdicts
    .concat(decision.unmanagedHosts.map(buildUnmanagedVerdict))
    .map(applyHostLimit);
  const rejectedVerdicts = yield* mapInTask(listRejections(decision), (rejection) => rejection);
  return { ...summarizeDecision(decision, passedVerdicts.concat(rejectedVerdicts)), notes: [...warnings] };
}
