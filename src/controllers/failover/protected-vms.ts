// Finds the VMs that need failover slots, and the hosts to which each can evacuate.

import { createFailureCountLookup } from "../../config/failover-policy.ts";
import type { Host } from "../../domain/host.ts";
import type { ServerCache } from "../../domain/openstack-cache.ts";
import type { FailoverSlot } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import { locateVm } from "../../ledger/locate-vm.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { EvacuationTargets } from "../../scheduler/evacuation-targets.ts";
import { forEachInTask, type Task } from "../../util/async/cooperative-tasks.ts";

export interface ProtectedVm {
  readonly id: string;
  readonly flavor: string;
  readonly host: Host;
  readonly size: Resources;
  /** The number of simultaneous host failures to survive. The VM needs this many slots, on distinct hosts. */
  readonly failureCount: number;
  /** Whether the VM is deleted, or no host reports it. It keeps its existing slots, and gets no new slot. */
  readonly isLeaving: boolean;
  /** Whether the VM is in an affinity group, so that Nova will not evacuate it. */
  readonly hasHostAffinity: boolean;
  canEvacuateTo(host: string): boolean;
}

export interface ProtectedVms {
  readonly vms: readonly ProtectedVm[];
  /** VMs on a host or in a slot that are missing from the server cache, or whose recorded host has no Hypervisor. */
  readonly unknownVms: ReadonlySet<string>;
}

export function* findProtectedVms(
  slots: readonly FailoverSlot[],
  hosts: readonly Host[],
  context: SchedulingContext,
  servers: ServerCache,
): Task<ProtectedVms> {
  const { ledger, settings } = context;
  const getFailureCount = createFailureCountLookup(settings);
  const evacuationTargets = new EvacuationTargets(context, servers);
  const vms = new Map<string, ProtectedVm>();
  const unknownVms = new Set<string>();
  const visitVm = (id: string, recordedHost: string | undefined): void => {
    const server = servers.getServer(id);
    const failureCount = server ? getFailureCount(server.flavor.name) : 0;
    if (!server) unknownVms.add(id);
    if (!server || failureCount === 0 || vms.has(id)) return;
    const currentHost = locateVm(ledger, id, recordedHost ?? server.host);
    const host = ledger.getHost(currentHost ?? recordedHost);
    if (!host && recordedHost) unknownVms.add(id);
    if (!host) return;
    const isSuitableHost = evacuationTargets.getSuitabilityPredicate(server, host);
    const isAllowedByGroup = evacuationTargets.getGroupPredicate(id, host, failureCount);
    vms.set(id, {
      id,
      flavor: server.flavor.name,
      host,
      size: server.flavor.size,
      failureCount,
      isLeaving: currentHost === undefined || server.status === "DELETED",
      hasHostAffinity: evacuationTargets.hasHostAffinity(id),
      canEvacuateTo: isAllowedByGroup ? (name) => isAllowedByGroup(name) && isSuitableHost(name) : isSuitableHost,
    });
  };
  for (const slot of slots)
    yield* forEachInTask(slot.protectedVmHosts, ([id, recordedHost]) => visitVm(id, recordedHost));
  for (const host of hosts) {
    for (const id of host.vms.keys()) visitVm(id, undefined);
    yield;
  }
  return { vms: [...vms.values()], unknownVms };
}
