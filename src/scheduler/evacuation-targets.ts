import type { Flavor } from "../domain/flavors.ts";
import type { Host } from "../domain/host.ts";
import type { HostAttributes } from "../domain/host-attributes.ts";
import type { ServerCache } from "../domain/openstack-cache.ts";
import type { ServerGroup } from "../domain/request.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { buildCommonEvacuationRequest, type Evacuee } from "./evacuation.ts";
import { GroupMembers } from "./group-members.ts";
import { createSuitableHostLookup } from "./suitability.ts";

export type HostPredicate = (host: string) => boolean;

/**
 * Computes the hosts to which VMs could evacuate, ignoring capacity. VMs with the same flavor, host attributes and
 * project share one predicate, and each server group is indexed once, so the cost is linear in the number of VMs.
 */
export class EvacuationTargets {
  private readonly predicates = new Map<Flavor, Map<HostAttributes, Map<string, HostPredicate>>>();
  private readonly membersByGroup = new Map<ServerGroup, GroupMembers>();
  private readonly context: SchedulingContext;
  private readonly servers: ServerCache;

  constructor(context: SchedulingContext, servers: ServerCache) {
    this.context = context;
    this.servers = servers;
  }

  /** Matches the hosts that suit the VM, ignoring its server group. Equivalent VMs get the same function instance. */
  getSuitabilityPredicate(server: Evacuee, sourceHost: Host): HostPredicate {
    return this.predicates
      .getOrInsertComputed(server.flavor, () => new Map())
      .getOrInsertComputed(sourceHost.attributes, () => new Map())
      .getOrInsertComputed(server.project, () => {
        const getSuitableHost = createSuitableHostLookup(
          buildCommonEvacuationRequest(server, sourceHost),
          this.context,
        );
        return (host) => getSuitableHost(host) !== undefined;
      });
  }

  /** Nova never evacuates a VM away from its affinity group. */
  hasHostAffinity(vm: string): boolean {
    return this.servers.getServerGroup(vm)?.policy === "affinity";
  }

  /**
   * Matches the hosts that the VM's server group permits when `sourceHost` fails together with up to `failureCount` - 1
   * other hosts. Returns undefined if the group permits every host.
   */
  getGroupPredicate(vm: string, sourceHost: Host, failureCount: number): HostPredicate | undefined {
    if (this.hasHostAffinity(vm)) return () => false;
    const group = this.servers.getServerGroup(vm);
    if (group?.policy !== "anti-affinity") return undefined;
    const members = this.membersByGroup.getOrInsertComputed(group, () => new GroupMembers(group, this.context));
    // Other members on `sourceHost` are evacuated too, and may reach the slot's host first. If several hosts fail,
    // members arrive from all of them, so only a host that has no member now is guaranteed to stay within `maxPerHost`.
    const sourceMemberCount = members.countOtherMembers(sourceHost.name, vm);
    return (host) => {
      const targetMemberCount = members.countOtherMembers(host, vm);
      return (
        targetMemberCount + sourceMemberCount < group.maxPerHost && (failureCount === 1 || targetMemberCount === 0)
      );
    };
  }
}
