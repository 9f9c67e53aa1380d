import { addResources, subtractClamped, subtractResources, ZERO_RESOURCES } from "../../domain/resources.ts";
import { canFit } from "../../ledger/fit.ts";
import { exceedsMaxPerHost } from "../../ledger/slot-constraints.ts";
import type { Weigher } from "../plugin-types.ts";

/** Prefers a host that also fits the unused part of the VM's committed slot, so that the slot can follow the VM. */
export const slotFollowsWeigher: Weigher = {
  name: "slotFollows",
  prepare({ vm, demand }, { ledger, now }) {
    const slot = ledger.getSlotsByVm(vm).find((vmSlot) => vmSlot.type === "committed" && vmSlot.allocations.has(vm));
    const reservationUsage = slot && ledger.getReservationUsage(slot, now);
    if (slot?.type !== "committed" || reservationUsage?.state !== "bound" || !slot.observedVmHosts.has(vm))
      return undefined;
    const otherVmUsage = subtractClamped(reservationUsage.running, slot.allocations.get(vm)?.size ?? ZERO_RESOURCES);
    const demandWithUnusedSlot = addResources(
      demand,
      subtractClamped(subtractResources(slot.size, otherVmUsage), demand),
    );
    return ({ name, usage }) =>
      name === slot.targetHost || (canFit(usage, demandWithUnusedSlot) && !exceedsMaxPerHost(slot, name, ledger))
        ? 1
        : 0;
  },
};
