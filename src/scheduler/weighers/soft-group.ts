import { GroupMembers } from "../group-members.ts";
import type { Weigher } from "../plugin-types.ts";

export const softGroupWeigher: Weigher = {
  name: "softGroup",
  prepare({ group, vm }, context) {
    const isAffinity = group?.policy === "soft-affinity";
    if (!group || (!isAffinity && group.policy !== "soft-anti-affinity")) return undefined;
    const members = new GroupMembers(group, context);
    const memberCounts = new Map(Array.from(members.getHosts(), (host) => [host, members.countOtherMembers(host, vm)]));
    // `group.hosts` may include the host of a member that no Hypervisor reports yet.
    const reportingHosts = context.ledger.getReportingHosts(vm);
    for (const host of group.hosts)
      if (!memberCounts.get(host) && !reportingHosts.includes(host)) memberCounts.set(host, 1);
    const maxCount = memberCounts.values().reduce((a, b) => Math.max(a, b), 0);
    if (maxCount === 0) return undefined;
    return ({ name }) => {
      const memberRatio = (memberCounts.get(name) ?? 0) / maxCount;
      return isAffinity ? memberRatio : 1 - memberRatio;
    };
  },
};
