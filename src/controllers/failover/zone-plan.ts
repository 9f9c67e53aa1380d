// The failover plan of one zone. Existing slots are kept if their VMs still fit, so that one new VM does not rearrange
// the plan. Each VM that then lacks a slot is assigned to the slot that needs the least growth, or else to a new slot.

import { isUnplanned } from "../../domain/outage.ts";
import type { FailoverSlot } from "../../domain/reservation.ts";
import { compareResources, fitsWithin, isZero } from "../../domain/resources.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { filterInTask, forEachInTask, mapInTask, sortInTask, type Task } from "../../util/async/cooperative-tasks.ts";
import { compareStrings } from "../../util/text-format.ts";
import { Assignments } from "./assignments.ts";
import type { UnprotectedReason } from "./coverage.ts";
import { FailoverDemand } from "./demand.ts";
import { createPlannedSlot, PlannedSlot } from "./planned-slot.ts";
import type { ProtectedVm } from "./protected-vms.ts";
import { type SlotChoice, SlotChooser } from "./slot-choice.ts";

export interface FailoverZone {
  readonly name: string | undefined;
  readonly hosts: string[];
  readonly vms: Map<string, ProtectedVm>;
  readonly slots: FailoverSlot[];
  /** The maximum `failureCount` of `vms`. */
  maxFailures: number;
}

export class ZonePlan {
  slots: PlannedSlot[] = [];
  /** The VMs that are not fully protected now, with the reason. */
  unprotectedReasons = new Map<ProtectedVm, UnprotectedReason>();
  /** The demand of all protected VMs. Its `worstCase` is the lower bound on what any plan reserves. */
  readonly demand: FailoverDemand;
  private readonly assignments = new Assignments();
  private readonly chooser: SlotChooser;
  private requiredSlotCount = 0;
  readonly zone: FailoverZone;
  private readonly unknownVms: ReadonlySet<string>;
  private readonly context: SchedulingContext;
  private readonly excludedSlot: FailoverSlot | undefined;

  /** If `excludedSlot` is set, the plan assigns no VM to that slot, and creates no new slot. */
  constructor(
    zone: FailoverZone,
    unknownVms: ReadonlySet<string>,
    context: SchedulingContext,
    excludedSlot?: FailoverSlot,
  ) {
    this.zone = zone;
    this.unknownVms = unknownVms;
    this.context = context;
    this.excludedSlot = excludedSlot;
    this.demand = new FailoverDemand(zone.maxFailures);
    this.chooser = new SlotChooser(zone.hosts, this.assignments, context);
  }

  get reservedMemory(): number {
    const usedSlots = this.slots.filter((slot) => slot.isOwned && slot.protectedVmHosts.size > 0);
    return usedSlots.reduce((total, slot) => total + slot.finalSize.memory, 0);
  }

  /** The number of slot assignments that the VMs require and the plan does not provide. */
  get missingSlotCount(): number {
    return this.requiredSlotCount - this.assignments.count;
  }

  *compute(): Task<this> {
    const { zone, assignments } = this;
    this.slots = yield* mapInTask(zone.slots, (slot) =>
      createPlannedSlot(slot, zone.maxFailures, this.unknownVms, this.context),
    );
    const candidateSlots = this.slots.filter(({ stored }) => stored !== this.excludedSlot);
    // Count the slots that are not mutable first, so that a VM with surplus slots is removed from a mutable slot.
    const isMutable = (slot: PlannedSlot): boolean => slot.mode === "mutable";
    for (const slot of candidateSlots.toSorted((a, b) => Number(isMutable(a)) - Number(isMutable(b))))
      yield* this.retainStoredVms(slot);
    const unprotectedVms = yield* filterInTask(zone.vms.values(), (vm) => {
      this.demand.add(vm);
      this.requiredSlotCount += vm.failureCount;
      return !vm.isLeaving && assignments.getSlots(vm).filter((slot) => slot.isDemandCovered).length < vm.failureCount;
    });
    for (const vm of yield* sortInTask(
      unprotectedVms,
      (a, b) => compareResources(b.size, a.size) || compareStrings(a.id, b.id),
    )) {
      this.unprotectedReasons.set(vm, this.protectVm(vm, candidateSlots));
      yield;
    }
    for (const slot of this.slots) if (slot.mode === "lost") yield* this.removeReassignedVms(slot);
    return this;
  }

  /** Keeps those VMs of a stored slot that it still protects, or that must not be removed now. */
  private *retainStoredVms(slot: PlannedSlot): Task<void> {
    const isReadOnly = slot.mode === "read-only" || slot.mode === "lost";
    // The repair controller handles an owned slot without usable resources, so no second slot is created for its VMs.
    const isAwaitingRepair = isReadOnly && slot.isOwned && isZero(slot.usableResources);
    const protectedVms: ProtectedVm[] = [];
    yield* forEachInTask(slot.stored?.protectedVmHosts ?? [], ([id, recordedHost]) => {
      const vm = this.zone.vms.get(id);
      // A VM whose host has an unplanned outage is about to evacuate into its slot.
      const mustRetain = isReadOnly || this.unknownVms.has(id) || isUnplanned(vm?.host.outage);
      const canProtect =
        vm && this.assignments.wouldAddProtection(vm, slot.host) && (isAwaitingRepair || vm.canEvacuateTo(slot.host));
      if (vm && (mustRetain || (canProtect && fitsWithin(slot.demand.getWorstCaseWith(vm), slot.size)))) {
        slot.add(vm);
        if (canProtect) protectedVms.push(vm);
      } else if (mustRetain) {
        slot.protectedVmHosts.set(id, recordedHost);
      }
    });
    // Another controller's slot counts only if it is verified to protect all VMs that it lists.
    const isTrusted = slot.isOwned || (slot.isDemandCovered && slot.protectedVmHosts.size === protectedVms.length);
    if (slot.mode !== "lost" && isTrusted) for (const vm of protectedVms) this.assignments.add(vm, slot);
    yield;
  }

  /** Assigns the missing slots to `vm`, and returns why it is unprotected now. Adds new slots to `candidateSlots`. */
  private protectVm(vm: ProtectedVm, candidateSlots: PlannedSlot[]): UnprotectedReason {
    const { assignments, chooser } = this;
    if (vm.hasHostAffinity) return "affinity";
    if (assignments.isComplete(vm)) return "slot-unavailable";
    while (!assignments.isComplete(vm)) {
      const choice = chooser.findCheapestSlot(candidateSlots, vm) ?? this.addNewSlot(vm, candidateSlots);
      if (!choice) {
        const hasSuitableHost = this.zone.hosts.some(
          (host) => assignments.wouldAddProtection(vm, host) && vm.canEvacuateTo(host),
        );
        return hasSuitableHost ? "no-room" : "no-host";
      }
      chooser.reserveGrowth(choice);
      choice.slot.add(vm, choice.growth);
      assignments.add(vm, choice.slot);
    }
    return "planned";
  }

  private addNewSlot(vm: ProtectedVm, candidateSlots: PlannedSlot[]): SlotChoice | undefined {
    const host = this.excludedSlot ? undefined : this.chooser.findHostForNewSlot(vm, this.demand);
    if (host === undefined) return undefined;
    const slot = new PlannedSlot(host, undefined, this.zone.maxFailures);
    this.slots.push(slot);
    candidateSlots.push(slot);
    return { slot, growth: vm.size };
  }

  /** Removes from a lost slot the VMs that have enough other slots, or that no longer need protection. */
  private removeReassignedVms(slot: PlannedSlot): Task<void> {
    return forEachInTask(slot.protectedVmHosts.keys(), (id) => {
      const vm = this.zone.vms.get(id);
      if (vm ? this.assignments.isComplete(vm) : !this.unknownVms.has(id)) slot.protectedVmHosts.delete(id);
    });
  }
}
