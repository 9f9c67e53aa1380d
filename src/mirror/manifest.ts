// Builds the Hypervisor manifest of a compute host, using only fields that the hypervisor operator's CRD also accepts.

import { getChangedVms } from "../domain/host.ts";
import { isLabelValue, isObjectName } from "../domain/object-names.ts";
import { SERVICE_REASONS } from "../domain/outage.ts";
import { toQuantities } from "../domain/quantity.ts";
import type { Manifest } from "../manifests/kinds.ts";
import { CELL_LABEL, HYPERVISOR, MIRRORED_LABEL, ZONE_LABEL } from "../manifests/manifest-keys.ts";
import type { Aggregate, ComputeNode } from "../openstack/client/compute-hosts.ts";
import type { ComputeService } from "../openstack/client/response-parsers.ts";
import type { Provider } from "../openstack/provider-poller.ts";
import type { JsonObject } from "../util/json.ts";
import { toTimestamp } from "../util/time.ts";
import type { StoredHypervisor } from "./hypervisors.ts";
import type { Occupancy } from "./occupancy.ts";

/** Nova sets this trait on a disabled service's provider. It is dropped, as a stale duplicate of the service status. */
const DISABLED_TRAIT = "COMPUTE_STATUS_DISABLED";

interface ComputeHost {
  readonly service: ComputeService;
  readonly aggregates: readonly Aggregate[];
  /** While `node`, `provider` or `cell` is undefined, the corresponding stored fields are left unchanged. */
  readonly node: ComputeNode | undefined;
  readonly provider: Provider | undefined;
  readonly cell: string | undefined;
  readonly occupancy: Occupancy;
}

/** Returns the reason why Kubernetes would reject this service's Hypervisor, if there is one. */
export function getUnfitReason({ host, zone }: ComputeService): string | undefined {
  if (!isObjectName(host)) return "its name is not a valid name of a Kubernetes object";
  return isLabelValue(zone) ? undefined : `its zone ${zone} is not a valid value of a Kubernetes label`;
}

export const isProviderComplete = (
  provider: Provider | undefined,
): provider is Provider & { traits: readonly string[] } =>
  provider?.traits !== undefined && Number.isFinite(provider.limit.cpu + provider.limit.memory);

/** Keeps `lastTransitionTime` while a status is unchanged, and keeps the conditions of other writers. */
function buildConditions(
  { state, disabledReason }: ComputeService,
  stored: Manifest | undefined,
  now: number,
): JsonObject[] {
  const storedConditions = ((stored?.status as JsonObject | undefined)?.conditions ?? []) as JsonObject[];
  const buildCondition = (type: string, isTrue: boolean, reason: string, message: string): JsonObject => {
    const status = isTrue ? "True" : "False";
    const previous = storedConditions.find((condition) => condition.type === type && condition.status === status);
    return { type, status, reason, message, lastTransitionTime: previous?.lastTransitionTime ?? toTimestamp(now) };
  };
  const isDisabled = disabledReason !== undefined;
  const ownedConditions = [
    buildCondition("Ready", state === "up", SERVICE_REASONS[state], ""),
    buildCondition(
      "HypervisorDisabled",
      isDisabled,
      isDisabled ? "ServiceDisabled" : "ServiceEnabled",
      disabledReason ?? "",
    ),
  ];
  return [
    ...ownedConditions,
    ...storedConditions.filter((condition) => !ownedConditions.some(({ type }) => type === condition.type)),
  ];
}

/** The fields that the mirror owns, as a merge patch on `stored`. `spec` is left to the operator. */
export function buildHypervisorPatch(host: ComputeHost, stored: StoredHypervisor | undefined, now: number): Manifest {
  const { service, aggregates, node, provider, cell, occupancy } = host;
  const { vms } = occupancy;
  const hasVmChanges = !stored || getChangedVms(stored.host, occupancy).length > 0;
  const labels = {
    [MIRRORED_LABEL]: "true",
    [ZONE_LABEL]: isLabelValue(service.zone) ? service.zone : null,
    ...(cell && { [CELL_LABEL]: cell }),
  };
  return {
    ...HYPERVISOR,
    metadata: { name: service.host, labels },
    status: {
      ...(node && {
        hypervisorId: node.id,
        domainCapabilities: { hypervisorType: node.type },
        capabilities: { cpuArch: node.cpuArch ?? "unknown" },
      }),
      ...(isProviderComplete(provider) && {
        capacity: toQuantities(provider.total),
        effectiveCapacity: toQuantities(provider.limit),
        traits: provider.traits.filter((trait) => trait !== DISABLED_TRAIT),
      }),
      aggregates,
      conditions: buildConditions(service, stored?.manifest, now),
      allocation: toQuantities(occupancy.allocated),
      ...(hasVmChanges && { instances: [...vms.keys()].sort().map((id) => ({ id, name: id, active: vms.get(id) })) }),
      numInstances: vms.size,
    },
  };
}
