import type { ServerGroup } from "../../domain/request.ts";
import { locateVm } from "../../ledger/locate-vm.ts";
import { formatCount, formatList } from "../../util/text-format.ts";
import { GroupMembers } from "../group-members.ts";
import type { Filter, FilterCheck } from "../plugin-types.ts";

function createAffinityCheck(group: ServerGroup, vm: string, members: GroupMembers): FilterCheck | undefined {
  const heldHosts = members.getCommonHeldHosts(vm);
  if (!heldHosts && group.hosts.length === 0) return undefined;
  const hosts = new Set([...group.hosts, ...(heldHosts ?? [])]);
  return {
    passes: ({ name }) => hosts.has(name),
    explain: () =>
      hosts.size > 0
        ? `its affinity group is on ${formatList([...hosts])}`
        : "the members of its affinity group are held on different hosts",
  };
}

const createAntiAffinityCheck = (
  { maxPerHost }: ServerGroup,
  vm: string,
  currentHost: string | undefined,
  members: GroupMembers,
): FilterCheck => ({
  // Nova allows a same-host resize even if that host already violates the group's policy.
  passes: ({ name }) => name === currentHost || members.countOtherMembers(name, vm) < maxPerHost,
  explain({ name }) {
    const otherMembers = members.getOtherMembers(name, vm);
    return `has ${formatCount(otherMembers.length, "member")} of its anti-affinity group (${formatList(otherMembers)}); the limit is ${maxPerHost}`;
  },
});

export const serverGroupFilter: Filter = {
  name: "server-group",
  prepare({ group, vm, sourceHost }, context) {
    if (group?.policy === "affinity") return createAffinityCheck(group, vm, new GroupMembers(group, context));
    if (group?.policy !== "anti-affinity") return undefined;
    return createAntiAffinityCheck(
      group,
      vm,
      sourceHost ?? locateVm(context.ledger, vm, undefined),
      new GroupMembers(group, context),
    );
  },
};
