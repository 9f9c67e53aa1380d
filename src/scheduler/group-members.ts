import { getResponseId } from "../domain/object-names.ts";
import type { ServerGroup } from "../domain/request.ts";
import type { Hold } from "../domain/reservation.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";

const NO_MEMBERS: ReadonlySet<string> = new Set();

/** A snapshot of the hosts of a server group's members: those that report a member, and those held for one. */
export class GroupMembers {
  private readonly reportedMembers: ReadonlyMap<string, ReadonlySet<string>>;
  /** Held members by host. Nova does not know of these placements yet. */
  private readonly heldMembers = new Map<string, Set<string>>();
  private readonly holds: Hold[] = [];

  constructor({ id, members }: ServerGroup, { ledger, now }: SchedulingContext) {
    const { all: allMembers, byHost } = ledger.getGroupPlacement(members);
    this.reportedMembers = byHost;
    for (const hold of [...ledger.getHoldsByGroup(id), ...ledger.getHoldsByVms(allMembers)]) {
      const { vm, targetHost } = hold;
      if (vm === undefined || targetHost === undefined) continue;
      if (ledger.isWaiting(hold, now) || ledger.getReportingHosts(vm).includes(targetHost)) {
        this.holds.push(hold);
        this.heldMembers.getOrInsertComputed(targetHost, () => new Set()).add(vm);
      }
    }
  }

  /** The hosts that report or are held for any member. */
  getHosts(): Set<string> {
    return new Set([...this.reportedMembers.keys(), ...this.heldMembers.keys()]);
  }

  /**
   * The intersection of the held hosts of all responses for members other than `vm`; undefined if there is no such
   * response. Holds are grouped by response, not by member, because a member may also have a hold that lost a race and
   * is about to be released.
   */
  getCommonHeldHosts(vm: string): string[] | undefined {
    const hostsByResponse = new Map<string, Set<string>>();
    for (const { name, vm: member, targetHost = "" } of this.holds) {
      if (member === vm) continue;
      hostsByResponse.getOrInsertComputed(`${member} ${getResponseId(name)}`, () => new Set()).add(targetHost);
    }
    const [firstHosts, ...otherHostSets] = hostsByResponse.values();
    return firstHosts && [...firstHosts].filter((host) => otherHostSets.every((hosts) => hosts.has(host)));
  }

  /** The members on `host`, except `vm`. */
  getOtherMembers(host: string, vm: string): string[] {
    const members = new Set([
      ...(this.heldMembers.get(host) ?? NO_MEMBERS),
      ...(this.reportedMembers.get(host) ?? NO_MEMBERS),
    ]);
    return [...members].filter((member) => member !== vm);
  }

  countOtherMembers(host: string, vm: string): number {
    if (this.heldMembers.size > 0 && this.heldMembers.has(host)) return this.getOtherMembers(host, vm).length;
    const members = this.reportedMembers.get(host);
    return members ? members.size - Number(members.has(vm)) : 0;
  }
}
