// Offered hosts that have no Hypervisor.

import { KVM_TYPES } from "../domain/hypervisor-types.ts";
import type { VmRequest } from "../domain/request.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { ClientError } from "../util/errors.ts";
import type { Decision, DroppedHost } from "./decision.ts";
import { createSpecMatcher } from "./match-spec.ts";

const NON_KVM_TYPES = ["VMware vCenter Server", "ironic"];

function needsKvm({ hypervisorType }: VmRequest): boolean {
  const matchesType = createSpecMatcher(hypervisorType);
  return KVM_TYPES.some(matchesType) && !NON_KVM_TYPES.some(matchesType);
}

/** The number of KVM hosts in the response whose zone has no Hypervisors. Berth cannot protect their capacity. */
export const countUnprotectedHosts = ({ request, unmanagedHosts }: Decision, { ledger }: SchedulingContext): number =>
  unmanagedHosts.length > 0 && needsKvm(request) && !ledger.hasZone(request.zone) ? unmanagedHosts.length : 0;

/**
 * Partitions `names` into unmanaged hosts, which stay in the response, and managed hosts that lack their Hypervisor.
 */
export function partitionUnknownHosts(
  names: readonly string[],
  request: VmRequest,
  { ledger, now }: SchedulingContext,
): { unmanagedHosts: string[]; droppedHosts: DroppedHost[] } {
  const result = { unmanagedHosts: [] as string[], droppedHosts: [] as DroppedHost[] };
  if (names.length === 0) return result;
  if (new Set(names).size < names.length) {
    const cause = "hosts repeats a name that has no Hypervisor, as bare-metal nodes do";
    throw new ClientError(`${cause}; any response would collapse them into one, so Nova must keep its own list`, 422);
  }
  const requiresManagedHost = needsKvm(request) && ledger.hasZone(request.zone);
  for (const name of names) {
    const reservationUsages = ledger.getHostState(name.toLowerCase())?.getUsage(now).reservationUsages;
    const reservationName = reservationUsages?.find(({ state }) => state !== "ended")?.reservation.name;
    if (request.intent !== "rebuild" && (requiresManagedHost || reservationName))
      result.droppedHosts.push({ name, reservationName });
    else result.unmanagedHosts.push(name);
  }
  return result;
}

export const explainDroppedHost = ({ reservationName }: DroppedHost): string =>
  reservationName
    ? `has no Hypervisor, but ${reservationName} reserves room on it`
    : "has no Hypervisor, and the flavor needs a KVM host";
