import type { Flavor } from "../../domain/flavors.ts";
import { getResourceGroup } from "../../domain/request.ts";
import type { Slot, VmFlavor } from "../../domain/reservation.ts";
import { getSlotAllocations } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import { fitsWithin, sumResources } from "../../domain/resources.ts";
import { withEntry } from "../../util/collections/maps.ts";

export interface SizedVmFlavor extends VmFlavor {
  readonly size: Resources;
}

/** Sets the size of the allocation of `vm`, if `slot` has one. */
export function resizeVmInSlot(slot: Slot, vm: string, getNewSize: (currentSize: Resources) => Resources): Slot {
  const allocation = getSlotAllocations(slot).get(vm);
  const allocations = withEntry(
    getSlotAllocations(slot),
    vm,
    allocation && { ...allocation, size: getNewSize(allocation.size) },
  );
  return slot.type === "committed" ? { ...slot, allocations } : { ...slot, evacuees: allocations };
}

/** A committed slot records the flavor only if the VM makes it overflow. */
export function addVmToSlot<S extends Slot>(
  slot: S,
  id: string,
  host: string,
  { size, flavor, resourceGroup }: SizedVmFlavor,
  now: number,
): S {
  if (slot.type === "failover")
    return { ...slot, evacuees: withEntry(slot.evacuees, id, slot.evacuees.get(id) ?? { size, createdAt: now }) };
  const otherSizes = [...slot.allocations].flatMap(([vm, allocation]) => (vm === id ? [] : allocation.size));
  const mayOverflow = !fitsWithin(sumResources([size, ...otherSizes]), slot.size);
  const allocation = {
    size,
    createdAt: slot.allocations.get(id)?.createdAt ?? now,
    ...(mayOverflow && (flavor ?? resourceGroup) !== undefined && { vmFlavor: { flavor, resourceGroup } }),
  };
  return {
    ...slot,
    allocations: withEntry(slot.allocations, id, allocation),
    observedVmHosts: withEntry(slot.observedVmHosts, id, host),
  };
}

export const toSizedVmFlavor = (flavor: Flavor): SizedVmFlavor => ({
  size: flavor.size,
  flavor: flavor.name,
  resourceGroup: getResourceGroup(flavor),
});
