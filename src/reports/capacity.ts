import { toAmount } from "../api/amount.ts";
import type { CapacityReport } from "../api/schemas.ts";
import type { VmRequest } from "../domain/request.ts";
import { isZero } from "../domain/resources.ts";
import { countFittingVms } from "../ledger/credit.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { createSuitableHostLookup } from "../scheduler/suitability.ts";
import type { ResolvedVmQuery } from "../services/input/vm-query.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { ClientError } from "../util/errors.ts";
import { compareStrings } from "../util/text-format.ts";

/** Counts, per zone, how many more VMs like `request` fit: for its project, and for a project without slots. */
export function* reportCapacity(
  { request, hostCandidates, warnings }: ResolvedVmQuery,
  context: SchedulingContext,
): Task<CapacityReport> {
  if (isZero(request.demand))
    throw new ClientError(
      "capacity cannot be counted for a request that needs no CPU and no memory, such as a rebuild",
    );
  /** The returned function yields undefined for a host that does not suit `vmRequest`. */
  const createVmCounter = (vmRequest: VmRequest): ((host: string) => Task<number | undefined>) => {
    const getSuitableHost = createSuitableHostLookup(vmRequest, context);
    return function* (host) {
      const candidate = getSuitableHost(host);
      return candidate && (yield* countFittingVms(candidate.usage, vmRequest.demand, vmRequest));
    };
  };
  const countOtherProjectVms = createVmCounter({ ...request, project: undefined });
  const countProjectVms = createVmCounter(request);
  const countsByZone = new Map<string | undefined, CapacityReport["zones"][number]>();
  const candidateNames = hostCandidates && new Set(hostCandidates.hosts.map((name) => name.toLowerCase()));
  for (const { name, attributes } of context.ledger.getHosts(request.zone)) {
    if (candidateNames && !candidateNames.has(name)) continue;
    const zoneCounts = countsByZone.getOrInsertComputed(attributes.zone, (zone) => ({
      zone,
      hosts: 0,
      stranger: 0,
      project: request.project ? 0 : undefined,
    }));
    const vmCount = yield* countProjectVms(name);
    if (vmCount !== undefined) zoneCounts.hosts++;
    if (zoneCounts.project !== undefined) zoneCounts.project += vmCount ?? 0;
    zoneCounts.stranger += (request.project ? yield* countOtherProjectVms(name) : vmCount) ?? 0;
    yield;
  }
  const { flavor, project, resourceGroup } = request;
  const zones = [...countsByZone.values()].sort((a, b) => compareStrings(a.zone ?? "", b.zone ?? ""));
  return { size: toAmount(request.demand), flavor, project, resourceGroup, notes: [...warnings], zones };
}
