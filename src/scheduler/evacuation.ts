// Builds the requests that Nova would send to evacuate servers, from the data that its API exposes.

import { createFailureCountLookup } from "../config/failover-policy.ts";
import type { Host } from "../domain/host.ts";
import type { Server, ServerCache } from "../domain/openstack-cache.ts";
import {
  createVmRequest,
  EXTERNAL_TRAIT,
  type ExtraSpecs,
  HYPERVISOR_TYPE_SPEC,
  RESOURCE_GROUP_SPEC,
  type VmRequest,
} from "../domain/request.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";

export type Evacuee = Pick<Server, "id" | "project" | "flavor">;

/** The request fields that all VMs share that have the same flavor, project and source host attributes. */
export function buildCommonEvacuationRequest({ project, flavor }: Evacuee, { attributes }: Host): VmRequest {
  const { hypervisorType } = attributes;
  const extraSpecs = hypervisorType
    ? { [HYPERVISOR_TYPE_SPEC]: hypervisorType, ...flavor.extraSpecs }
    : flavor.extraSpecs;
  return createVmRequest(extraSpecs, {
    vm: "",
    intent: "evacuate",
    demand: flavor.size,
    flavor: flavor.name,
    project,
    zone: attributes.zone,
    cell: attributes.cell,
    // Nova's API omits the hint that restricts a VM to external customers' hosts, so assume it for every VM on one.
    requiredTraits: attributes.traits.has(EXTERNAL_TRAIT) ? [EXTERNAL_TRAIT] : [],
  });
}

export function buildEvacuationRequest(
  server: Evacuee,
  sourceHost: Host,
  { ledger }: SchedulingContext,
  servers: ServerCache | undefined,
): VmRequest {
  const group = servers?.getServerGroup(server.id);
  return {
    ...buildCommonEvacuationRequest(server, sourceHost),
    vm: server.id,
    sourceHost: sourceHost.name,
    ignoreHosts: [sourceHost.name],
    group: group && { ...group, hosts: [...ledger.getGroupPlacement(group.members).byHost.keys()] },
  };
}

/** Looks the VM up in `servers`. Falls back to its allocation in a committed slot, which records its size. */
export function findEvacuee(
  id: string,
  { ledger }: SchedulingContext,
  servers: ServerCache | undefined,
): Evacuee | undefined {
  const server = servers?.getServer(id);
  for (const slot of server ? [] : ledger.getSlotsByVm(id)) {
    const size = slot.type === "committed" ? slot.allocations.get(id)?.size : undefined;
    if (slot.type !== "committed" || !size) continue;
    const extraSpecs: ExtraSpecs = slot.resourceGroup ? { [RESOURCE_GROUP_SPEC]: slot.resourceGroup } : {};
    return { id, project: slot.project ?? "", flavor: { name: "", size, extraSpecs } };
  }
  return server;
}

/**
 * Returns a predicate for whether a VM needs failover protection: by its flavor, or because a failover slot lists it.
 */
export function createProtectionPredicate(
  { ledger, settings }: SchedulingContext,
  servers: ServerCache | undefined,
): (vm: string) => boolean {
  const getFailureCount = createFailureCountLookup(settings);
  return (vm) => {
    const server = servers?.getServer(vm);
    if (server && getFailureCount(server.flavor.name) > 0) return true;
    return ledger.getSlotsByVm(vm).some((slot) => slot.type === "failover" && slot.protectedVmHosts.has(vm));
  };
}
