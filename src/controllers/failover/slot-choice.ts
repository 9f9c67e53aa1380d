// Selects an additional slot for a VM, within the capacity that the plan has not reserved yet.

import { createFailoverSlot } from "../../domain/reservation.ts";
import {
  addResources,
  compareResources,
  fitsWithin,
  isSameResources,
  isZero,
  RESOURCE_NAMES,
  type Resources,
  ZERO_RESOURCES,
} from "../../domain/resources.ts";
import { getAvailableResources } from "../../ledger/fit.ts";
import { forkContext, type SchedulingContext } from "../../ledger/scheduling-context.ts";
import { compareStrings } from "../../util/text-format.ts";
import type { Assignments } from "./assignments.ts";
import type { FailoverDemand } from "./demand.ts";
import type { PlannedSlot } from "./planned-slot.ts";
import type { ProtectedVm } from "./protected-vms.ts";

export interface SlotChoice {
  readonly slot: PlannedSlot;
  readonly growth: Resources;
}

export class SlotChooser {
  /** A fork that blocks all growth that the plan has reserved so far. */
  private readonly forkedContext: SchedulingContext;
  /**
   * The last result of `findHostsWithCapacity`. Capacity only decreases during planning and VMs are sorted by size, so
   * the next VM often needs to check only these hosts.
   */
  private lastCapacitySearch: { readonly size: Resources; readonly hosts: readonly string[] } | undefined;
  private readonly hosts: readonly string[];
  private readonly assignments: Assignments;

  constructor(hosts: readonly string[], assignments: Assignments, context: SchedulingContext) {
    this.hosts = hosts;
    this.assignments = assignments;
    this.forkedContext = forkContext(context);
  }

  /** Returns the slot that needs the least growth to protect `vm`. */
  findCheapestSlot(slots: readonly PlannedSlot[], vm: ProtectedVm): SlotChoice | undefined {
    let best: SlotChoice | undefined;
    for (const slot of slots) {
      const addsProtection = !slot.protectedVmHosts.has(vm.id) && this.assignments.wouldAddProtection(vm, slot.host);
      const growth = addsProtection ? slot.getRequiredGrowth(vm) : undefined;
      if (!growth || (best && compareResources(growth, best.growth) >= 0)) continue;
      if (fitsWithin(growth, this.getAvailableCapacity(slot.host)) && vm.canEvacuateTo(slot.host))
        best = { slot, growth };
      if (best && isZero(best.growth)) break;
    }
    return best;
  }

  /**
   * Prefers a host on which the slot could grow to the zone's worst-case demand, so that one slot protects many VMs.
   * Among those it prefers a host with little demand, because the host's own VMs need a slot elsewhere.
   */
  findHostForNewSlot(vm: ProtectedVm, zoneDemand: FailoverDemand): string | undefined {
    const worstCase = zoneDemand.worstCase;
    const getDemandFraction = (available: Resources): number =>
      Math.min(1, ...RESOURCE_NAMES.map((key) => (worstCase[key] > 0 ? available[key] / worstCase[key] : 1)));
    return this.findHostsWithCapacity(vm.size)
      .filter((name) => this.assignments.wouldAddProtection(vm, name) && vm.canEvacuateTo(name))
      .map((name) => ({
        name,
        available: this.getAvailableCapacity(name),
        demandFraction: getDemandFraction(this.getAvailableCapacity(name)),
      }))
      .sort(
        (a, b) =>
          b.demandFraction - a.demandFraction ||
          compareResources(zoneDemand.getDemandFromHost(a.name), zoneDemand.getDemandFromHost(b.name)) ||
          compareResources(b.available, a.available) ||
          compareStrings(a.name, b.name),
      )[0]?.name;
  }

  /** Blocks `growth` in the fork, so that no later choice uses the same capacity. */
  reserveGrowth({ slot: { host }, growth }: SlotChoice): void {
    if (isZero(growth)) return;
    const { ledger, now } = this.forkedContext;
    // No stored object can have a slash in its name.
    const name = `growth/${host}`;
    const size = addResources(ledger.getReservation(name)?.size ?? ZERO_RESOURCES, growth);
    ledger.setReservation(name, createFailoverSlot(name, undefined, host, size, now));
  }

  private findHostsWithCapacity(size: Resources): readonly string[] {
    const candidateHosts =
      this.lastCapacitySearch && isSameResources(this.lastCapacitySearch.size, size)
        ? this.lastCapacitySearch.hosts
        : this.hosts;
    this.lastCapacitySearch = {
      size,
      hosts: candidateHosts.filter((name) => fitsWithin(size, this.getAvailableCapacity(name))),
    };
    return this.lastCapacitySearch.hosts;
  }

  private getAvailableCapacity(host: string): Resources {
    return getAvailableResources(this.forkedContext.ledger.getHostUsage(host, this.forkedContext.now));
  }
}
