// Plans the slot updates for the arrival of a held VM.

import { DEFAULT_SCHEDULING_OPTIONS } from "../../domain/request.ts";
import { getSlotAllocations, type Hold, hasEnded, type Slot } from "../../domain/reservation.ts";
import { addResources, fitsWithin, minResources } from "../../domain/resources.ts";
import { chooseSlot, getEligibleSlots } from "../../ledger/credit.ts";
import { locateVm } from "../../ledger/locate-vm.ts";
import { withEntry } from "../../util/collections/maps.ts";
import { planUpdate, type ReconcileContext, type ReservationWrite } from "../framework/plan.ts";
import { withStaleHosts } from "../slot/missing-vms.ts";
import { addVmToSlot, resizeVmInSlot } from "../slot/slot-vms.ts";

export interface VmArrival {
  readonly hold: Hold;
  readonly vm: string;
  readonly host: string;
}

/**
 * Returns the slot that the hold drew on. If Nova chose another host, or that slot has moved, returns a slot on `host`
 * that the VM may draw on.
 */
function findDestinationSlot({ hold, vm, host }: VmArrival, { ledger, now }: ReconcileContext): Slot | undefined {
  const heldSlot = ledger.getReservation(hold.slot);
  const isUsable =
    heldSlot &&
    heldSlot.type !== "hold" &&
    !heldSlot.parseError &&
    !hasEnded(heldSlot, now) &&
    heldSlot.targetHost === host;
  if (hold.targetHost === host && (isUsable || hold.slot === undefined)) return isUsable ? heldSlot : undefined;
  const currentSlot = ledger
    .getSlotsByVm(vm)
    .find((slot) => slot.targetHost === host && getSlotAllocations(slot).has(vm));
  if (currentSlot) return currentSlot;
  // The hold may be drawing on a replacement for its slot, and must not exhaust the credit that it is about to get.
  const usage = ledger.getHostUsage(host, now, { excludedReservations: new Set([hold.name]) });
  const intent = hold.intent === "evacuate" ? "evacuate" : "create";
  const slots = getEligibleSlots(usage, {
    vm,
    intent,
    project: hold.project,
    flavor: hold.flavor,
    resourceGroup: hold.resourceGroup,
    options: DEFAULT_SCHEDULING_OPTIONS,
  });
  // The host's allocation already includes the VM, so add its size back to get the capacity before its arrival.
  const usageBeforeArrival = {
    free: addResources(usage.free, hold.size),
    physical: addResources(usage.physical, hold.size),
  };
  return chooseSlot(usageBeforeArrival, hold.size, slots)?.reservation;
}

/** A resize hold, and any hold that Berth created, has the VM's current size, even if an earlier resize was missed. */
const hasCurrentVmSize = (hold: Hold): boolean =>
  (hold.intent === "resize" || hold.requestedAt !== undefined) && !hold.parseError;

/**
 * Records the new host of a VM that has left its slot's host. These writes must be stored before the VM's allocation
 * grows. Otherwise a replica that still sees the VM on the old host would count the larger size as used there, and
 * release the difference.
 */
export function planVmDeparture(arrival: VmArrival, context: ReconcileContext): ReservationWrite[] {
  const { hold, vm, host } = arrival;
  const { ledger, settings } = context;
  const writes = ledger.getSlotsByVm(vm).flatMap((slot) => {
    if (slot.type !== "committed" || slot.parseError || slot.targetHost === host) return [];
    const allocation = slot.allocations.get(vm);
    if (!allocation || fitsWithin(hold.size, allocation.size) || slot.observedVmHosts.get(vm) !== slot.targetHost)
      return [];
    // Listing the VM in `misplacedVms` makes the slot still follow it.
    const misplacedVms = [...new Set([...slot.misplacedVms, vm])].sort();
    return planUpdate(slot, {
      ...addVmToSlot(slot, vm, host, { ...hold, size: minResources(allocation.size, hold.size) }, context.now),
      misplacedVms,
    });
  });
  if (writes.length === 0 || !hasCurrentVmSize(hold) || !settings.reconcile.manage.includes("slots")) return [];
  const staysInSlot = findDestinationSlot(arrival, context)?.type !== "committed";
  return staysInSlot && locateVm(ledger, vm, host) === host ? writes : [];
}

/** Adds the VM to its new slot first, and then updates its other slots. */
export function planVmArrival(arrival: VmArrival, context: ReconcileContext): ReservationWrite[] {
  const { hold, vm, host } = arrival;
  const { ledger, now } = context;
  const destinationSlot = hold.parseError ? undefined : findDestinationSlot(arrival, context);
  const otherSlots = ledger.getSlotsByVm(vm).filter((slot) => slot !== destinationSlot && !slot.parseError);
  const updateAllocations = (slot: Slot): Slot => {
    if (slot === destinationSlot) return addVmToSlot(slot, vm, host, hold, now);
    if (slot.type === "committed" && destinationSlot?.type === "committed") {
      return {
        ...slot,
        allocations: withEntry(slot.allocations, vm, undefined),
        observedVmHosts: withEntry(slot.observedVmHosts, vm, undefined),
      };
    }
    return hasCurrentVmSize(hold) ? resizeVmInSlot(slot, vm, () => hold.size) : slot;
  };
  // Only the hold shows that the source host's report is stale, so record that in the slots before the hold is deleted.
  const recordStaleHosts = (slot: Slot): Slot => (hold.intent === "evacuate" ? withStaleHosts(slot, ledger) : slot);
  return (destinationSlot ? [destinationSlot, ...otherSlots] : otherSlots).flatMap((slot) =>
    planUpdate(slot, recordStaleHosts(updateAllocations(slot))),
  );
}
