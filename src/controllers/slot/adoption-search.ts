import type { Server } from "../../domain/openstack-cache.ts";
import type { Slot } from "../../domain/reservation.ts";
import { type CommittedSlot, getSlotAllocations, hasEnded, hasStarted } from "../../domain/reservation.ts";
import {
  compareResources,
  fitsWithin,
  isZero,
  type Resources,
  subtractClamped,
  subtractResources,
} from "../../domain/resources.ts";
import { isSlotForFlavor } from "../../domain/slot-eligibility.ts";
import { canFit } from "../../ledger/fit.ts";
import type { Ledger } from "../../ledger/ledger.ts";
import { locateVm } from "../../ledger/locate-vm.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { sumSlotVms } from "../../ledger/slot-usage.ts";
import { forEachInTask, type Task } from "../../util/async/cooperative-tasks.ts";
import type { ReconcileContext, WakeCondition } from "../framework/plan.ts";
import { isAllowedHost } from "./select-host.ts";
import type { SlotRequest } from "./slot-request.ts";
import { addVmToSlot, toSizedVmFlavor } from "./slot-vms.ts";

/** Whether the VM runs only on `host`, and has neither a task nor a hold. */
export const isIdleOnHost = (host: string, { id, hasTask, status }: Server, ledger: Ledger): boolean =>
  !hasTask &&
  status !== "DELETED" &&
  ledger.getHoldsByVm(id).length === 0 &&
  ledger.getReportingHosts(id).length === 1 &&
  locateVm(ledger, id, host) === host;

/** Returns a slot that has an allocation for `vm`, and has not ended. */
export const findCurrentSlot = (vm: string, { ledger, now }: SchedulingContext): Slot | undefined =>
  ledger.getSlotsByVm(vm).find((slot) => getSlotAllocations(slot).has(vm) && !hasEnded(slot, now));

/**
 * Searches the hosts that run VMs of an unplaced slot's project. The slot adopts those VMs, so it needs free capacity
 * only for its unused resources.
 */
export class AdoptionSearch {
  private readonly slot: CommittedSlot;
  private readonly slotRequest: SlotRequest;
  private readonly context: SchedulingContext & Pick<ReconcileContext, "servers">;

  constructor(
    slot: CommittedSlot,
    slotRequest: SlotRequest,
    context: SchedulingContext & Pick<ReconcileContext, "servers">,
  ) {
    this.slot = slot;
    this.slotRequest = slotRequest;
    this.context = context;
  }

  /** Returns the slot with `targetHost` and `allocations` set, for the host that leaves the least of it unused. */
  *findBestPlacement(): Task<CommittedSlot | undefined> {
    let best: { slot: CommittedSlot; unusedResources: Resources } | undefined;
    for (const host of yield* this.findCandidateHosts()) {
      const placement = this.evaluateHost(host, this.context);
      if (placement && (!best || compareResources(placement.unusedResources, best.unusedResources) < 0))
        best = placement;
      if (best && isZero(best.unusedResources)) break;
      yield;
    }
    return best?.slot;
  }

  /** Returns the hosts that report a VM which the slot already lists or may adopt. */
  *findCandidateHosts(): Task<Set<string>> {
    const { slot, context } = this;
    const hosts = new Set([...slot.allocations.keys()].flatMap((vm) => context.ledger.getReportingHosts(vm)));
    yield* forEachInTask(context.servers?.getProjectServers(slot.project ?? "") ?? [], (server) => {
      if (this.mayAdopt(server, context))
        for (const host of context.ledger.getReportingHosts(server.id)) hosts.add(host);
    });
    return hosts;
  }

  readonly canUseHost: WakeCondition = (host, context) => this.evaluateHost(host, context) !== undefined;

  /**
   * Returns the slot as placed on host `name`, and its unused resources there. Returns undefined if it would have no VM
   * on that host, or if the host is unsuitable or lacks capacity.
   */
  evaluateHost(
    name: string,
    context: SchedulingContext,
  ): { slot: CommittedSlot; unusedResources: Resources } | undefined {
    const { ledger, now } = context;
    const hostState = ledger.getHostState(name);
    if (!hostState?.host) return undefined;
    let slot: CommittedSlot = { ...this.slot, targetHost: name };
    let unusedResources = subtractClamped(slot.size, sumSlotVms(slot, [], hostState).running);
    const servers = [...(hasStarted(slot, now) ? hostState.host.vms.keys() : [])]
      .flatMap((vm) => this.context.servers?.getServer(vm) ?? [])
      .filter((server) => this.mayAdopt(server, context) && isIdleOnHost(name, server, ledger))
      .sort((a, b) => compareResources(b.flavor.size, a.flavor.size));
    for (const { id, flavor } of servers) {
      if (!fitsWithin(flavor.size, unusedResources)) continue;
      slot = addVmToSlot(slot, id, name, toSizedVmFlavor(flavor), now);
      unusedResources = subtractResources(unusedResources, flavor.size);
    }
    const hasVms = [...slot.allocations.keys()].some((vm) => hostState.host?.vms.has(vm));
    return hasVms && isAllowedHost(this.slotRequest, name, context) && canFit(hostState.getUsage(now), unusedResources)
      ? { slot, unusedResources }
      : undefined;
  }

  private mayAdopt({ id, project, flavor }: Server, context: SchedulingContext): boolean {
    const { slot } = this;
    return (
      project === slot.project &&
      fitsWithin(flavor.size, slot.size) &&
      isSlotForFlavor(slot, toSizedVmFlavor(flavor)) &&
      !findCurrentSlot(id, context)
    );
  }
}
