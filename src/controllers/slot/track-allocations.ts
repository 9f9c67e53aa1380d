// Tracks the VMs of a bound committed slot: records their hosts, removes those that are gone, and follows migrations.

import { type CommittedSlot, type Hold, hasEnded, isConditionTrue, type Slot } from "../../domain/reservation.ts";
import { fitsWithin, isZero, subtractClamped, ZERO_RESOURCES } from "../../domain/resources.ts";
import { canFit } from "../../ledger/fit.ts";
import { locateVm } from "../../ledger/locate-vm.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { compareAllocationTimes } from "../../ledger/shared-slots.ts";
import { isNeededOnHost } from "../../ledger/slot-constraints.ts";
import { sumSlotVms } from "../../ledger/slot-usage.ts";
import type { ObjectEvent } from "../../store/store.ts";
import { withEntry } from "../../util/collections/maps.ts";
import { compareStrings, formatList } from "../../util/text-format.ts";
import { withCondition, withoutCondition } from "../framework/conditions.ts";
import type { WakeCondition } from "../framework/plan.ts";
import { combinePlans, type Plan, planUpdate, type ReconcileContext } from "../framework/plan.ts";
import { MissingVms, POLL_INTERVAL_MS, withStaleHosts } from "./missing-vms.ts";
import { bindSlot, isAllowedHost } from "./select-host.ts";
import { buildCommittedSlotRequest } from "./slot-request.ts";

/** Whether `vm` has a hold that is about to add it to another committed slot on `host`, or to shrink it. */
function hasPendingSlotChange(slot: CommittedSlot, vm: string, host: string, { ledger }: ReconcileContext): boolean {
  const isOtherCommittedSlot = (name: string | undefined): boolean =>
    name !== slot.name && ledger.getReservation(name)?.type === "committed";
  const size = slot.allocations.get(vm)?.size;
  const isShrinking = (hold: Hold): boolean =>
    hold.intent === "resize" && size !== undefined && !fitsWithin(size, hold.size);
  return ledger
    .getHoldsByVm(vm)
    .some((hold) => isShrinking(hold) || (hold.targetHost === host && isOtherCommittedSlot(hold.slot)));
}

/**
 * A VM counts in only one committed slot. If several list `vm`, returns the slot on `host`, or else the one that
 * recorded it last, or else the first by name. Returns undefined if fewer than two list it.
 */
function findOwningSlot(vm: string, host: string, { ledger, now }: ReconcileContext): Slot | undefined {
  const slots = ledger
    .getSlotsByVm(vm)
    .filter(
      (slot) =>
        slot.type === "committed" && slot.allocations.has(vm) && isConditionTrue(slot, "Ready") && !hasEnded(slot, now),
    );
  if (slots.length < 2) return undefined;
  return slots.sort(
    (a, b) =>
      Number(b.targetHost === host) - Number(a.targetHost === host) ||
      compareAllocationTimes(vm, b, a) ||
      compareStrings(a.name, b.name),
  )[0];
}

/**
 * `updatedSlot` has each VM's current host in `observedVmHosts`, and omits the VMs that are gone. `movedVmHosts` maps
 * the VMs that have migrated away from `slotHost` to their hosts.
 */
function locateVms(
  slot: CommittedSlot,
  slotHost: string,
  missingVms: MissingVms,
  context: ReconcileContext,
): { updatedSlot: CommittedSlot; movedVmHosts: Map<string, string>; events: ObjectEvent[] } {
  const allocations = new Map(slot.allocations);
  const observedVmHosts = new Map<string, string>();
  const movedVmHosts = new Map<string, string>();
  const events: ObjectEvent[] = [];
  // Another controller sets the VMMisplaced condition without `misplacedVms`. It then applies to all VMs.
  const isMisplaced = (vm: string): boolean =>
    slot.misplacedVms.length > 0 ? slot.misplacedVms.includes(vm) : isConditionTrue(slot, "VMMisplaced");
  for (const [vm, { createdAt }] of slot.allocations) {
    const recordedHost = slot.observedVmHosts.get(vm);
    const currentHost = locateVm(context.ledger, vm, recordedHost ?? slotHost);
    const deadline = createdAt + context.settings.reconcile.allocationGrace;
    if (!currentHost && (recordedHost ? missingVms.isGone(vm, recordedHost) : missingVms.isOverdue(vm, deadline))) {
      allocations.delete(vm);
      events.push({
        reason: "VMRemoved",
        message: `VM ${vm} ${recordedHost ? `is gone from ${recordedHost}` : "never appeared"}.`,
      });
      continue;
    }
    const owningSlot = currentHost === undefined ? undefined : findOwningSlot(vm, currentHost, context);
    if (owningSlot && owningSlot.name !== slot.name) {
      // While the VM has a hold, the hold controller assigns it to a slot when it lands.
      const isHeld = context.ledger.getHoldsByVm(vm).length > 0;
      if (isHeld && recordedHost) observedVmHosts.set(vm, recordedHost);
      if (isHeld) continue;
      allocations.delete(vm);
      events.push({ reason: "VMRemoved", message: `VM ${vm} counts in ${owningSlot.name}.` });
      continue;
    }
    const host =
      currentHost && (currentHost === slotHost || !hasPendingSlotChange(slot, vm, currentHost, context))
        ? currentHost
        : recordedHost;
    if (host === undefined) continue;
    observedVmHosts.set(vm, host);
    if (host !== slotHost && (host !== recordedHost || isMisplaced(vm))) movedVmHosts.set(vm, host);
  }
  return {
    updatedSlot: withStaleHosts({ ...slot, allocations, observedVmHosts }, context.ledger),
    movedVmHosts,
    events,
  };
}

function withMisplacedVms(slot: CommittedSlot, misplacedVms: string[], now: number): CommittedSlot {
  if (misplacedVms.length === 0) return withoutCondition({ ...slot, misplacedVms }, "VMMisplaced");
  const message = `VM ${formatList(misplacedVms)} moved to a host that cannot take the rest of the slot.`;
  return withCondition(
    { ...slot, misplacedVms },
    { type: "VMMisplaced", status: "True", reason: "MigratedToFullHost", message },
    now,
  );
}

export function trackAllocations(slot: CommittedSlot, slotHost: string, context: ReconcileContext): Plan {
  const { ledger, now } = context;
  const missingVms = new MissingVms(context);
  const { updatedSlot, movedVmHosts, events } = locateVms(slot, slotHost, missingVms, context);
  if (movedVmHosts.size === 0)
    return { ...missingVms.requeuePlan, writes: planUpdate(slot, withMisplacedVms(updatedSlot, [], now), ...events) };

  const { running, pending } = sumSlotVms(updatedSlot, [], {
    name: slotHost,
    host: ledger.getHost(slotHost),
    landedHolds: new Set(),
  });
  if (!isZero(pending) || ledger.getHoldsBySlot(slot).length > 0) {
    // Another VM is expected in the slot on `slotHost`, so the slot cannot move yet. Keep the old `observedVmHosts`
    // entries, so that the migrations are detected again later.
    let { observedVmHosts } = updatedSlot;
    for (const vm of movedVmHosts.keys())
      observedVmHosts = withEntry(observedVmHosts, vm, slot.observedVmHosts.get(vm));
    missingVms.scheduleRequeue(now + POLL_INTERVAL_MS);
    return { ...missingVms.requeuePlan, writes: planUpdate(slot, { ...updatedSlot, observedVmHosts }, ...events) };
  }

  const unusedResources = subtractClamped(slot.size, running);
  const slotRequest = buildCommittedSlotRequest(slot, ZERO_RESOURCES, context);
  // One of the slot's VMs already runs on the new host, which outweighs the filters whose inputs are unknown.
  const request = { ...slotRequest.request, skippedFilters: slotRequest.uncertainFilters };
  const canFollowToHost = (host: string, context: SchedulingContext): boolean => {
    const hasMovedVm = [...movedVmHosts].some(
      ([vm, name]) => name === host && ledger.getReportingHosts(vm).includes(host),
    );
    return (
      hasMovedVm &&
      isAllowedHost({ ...slotRequest, request }, host, context) &&
      canFit(context.ledger.getHostUsage(host, context.now), unusedResources) &&
      !isNeededOnHost(updatedSlot, slotHost, context)
    );
  };
  const vmToFollow = [...movedVmHosts].find(([, host]) => canFollowToHost(host, context));
  if (vmToFollow) {
    const [vm, host] = vmToFollow;
    events.push({ reason: "Moved", message: `Followed VM ${vm} from ${slotHost} to ${host}.` });
    return {
      writes: planUpdate(
        slot,
        bindSlot(withMisplacedVms(updatedSlot, [], now), host, now, { ...slotRequest, unknownInputs: [] }),
        ...events,
      ),
    };
  }
  for (const [vm, host] of movedVmHosts) {
    if (slot.observedVmHosts.get(vm) === host && isConditionTrue(slot, "VMMisplaced")) continue;
    events.push({
      reason: "VMMisplaced",
      message: `VM ${vm} is on ${host}, which cannot take the slot.`,
      isWarning: true,
    });
  }
  const canFollowAfterChange: WakeCondition = (changedHost, laterContext) =>
    (changedHost === slotHost ? [...movedVmHosts.values()] : [changedHost]).some((host) =>
      canFollowToHost(host, laterContext),
    );
  const misplacedSlot = withMisplacedVms(updatedSlot, [...movedVmHosts.keys()].sort(), now);
  return combinePlans([
    missingVms.requeuePlan,
    { writes: planUpdate(slot, misplacedSlot, ...events), wakeConditions: [canFollowAfterChange] },
  ]);
}
