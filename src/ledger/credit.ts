// Finds the slots that a VM may draw on, and chooses one of them.
import type { VmRequest } from "../domain/request.ts";
import type { Slot } from "../domain/reservation.ts";
import {
  compareResources,
  divideResources,
  fitsWithin,
  isZero,
  minResources,
  type Resources,
  scaleResources,
  subtractClamped,
  subtractResources,
  sumResources,
  ZERO_RESOURCES,
} from "../domain/resources.ts";
import { isSlotForFlavor } from "../domain/slot-eligibility.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { compareStrings } from "../util/text-format.ts";
import { canFit, getAvailableResources } from "./fit.ts";
import type { AvailableResources, HostUsage } from "./host-usage.ts";
import type { ReservationUsage } from "./reservation-usage.ts";

/** The fields of a request that determine which slots it may use. */
export type Requester = Pick<VmRequest, "vm" | "intent" | "project" | "flavor" | "resourceGroup" | "options">;

const NO_SLOTS: readonly ReservationUsage<Slot>[] = [];

/**
 * Whether `vm` already has a share of `slot` on another host. It then needs free capacity on the slot's host, because
 * drawing again would reduce the remaining credit.
 */
const isAllocatedOnOtherHost = (vm: string, slot: Slot): boolean =>
  slot.type === "committed" &&
  slot.allocations.has(vm) &&
  (slot.observedVmHosts.get(vm) ?? slot.targetHost) !== slot.targetHost;

/** Returns the slots on a host that have credit and that `requester` may use. */
export function getEligibleSlots(usage: HostUsage, requester: Requester): readonly ReservationUsage<Slot>[] {
  const { vm, intent, project, options } = requester;
  let slots = NO_SLOTS;
  if (options.committedCredit && project !== undefined) {
    const isEligible = ({ reservation }: ReservationUsage<Slot>): boolean =>
      reservation.type === "committed" &&
      isSlotForFlavor(reservation, requester) &&
      !isAllocatedOnOtherHost(vm, reservation);
    slots = usage.committedSlotsByProject.get(project)?.filter(isEligible) ?? slots;
  }
  if (intent !== "evacuate" || !options.failoverCredit || usage.failoverSlots.length === 0) return slots;
  const protectsVm = ({ reservation }: ReservationUsage<Slot>): boolean =>
    reservation.type === "failover" && reservation.protectedVmHosts.has(vm);
  return slots.concat(usage.failoverSlots.filter(protectsVm));
}

/** Returns the fraction of `demand.memory` that `credit` covers, from 0 to 1. */
export const getCoveredShare = (credit: Resources, demand: Resources): number =>
  credit.memory >= demand.memory ? 1 : credit.memory / demand.memory;

/** A VM draws on all of its eligible committed slots on a host together. Each failover slot is separate. */
export const sumCommittedCredit = (slots: readonly ReservationUsage<Slot>[]): Resources =>
  sumResources(slots.flatMap(({ reservation, credit }) => (reservation.type === "committed" ? credit : [])));

/**
 * Chooses the slot in which a VM is recorded. The `credit` of the result is all that the VM may then draw, including
 * that of its other committed slots. In order of priority: the VM fits, the largest covered share of memory, the slot
 * alone covers the VM or the largest share of it, the smallest slot, the first name.
 */
export function chooseSlot(
  available: AvailableResources,
  demand: Resources,
  slots: readonly ReservationUsage<Slot>[],
): ReservationUsage<Slot> | undefined {
  if (slots.length === 0) return undefined;
  const committedCredit = sumCommittedCredit(slots);
  const getTotalCredit = ({ reservation, credit }: ReservationUsage<Slot>): Resources =>
    reservation.type === "committed" ? committedCredit : credit;
  const compareSlots = (a: ReservationUsage<Slot>, b: ReservationUsage<Slot>): number =>
    Number(canFit(available, demand, getTotalCredit(a))) - Number(canFit(available, demand, getTotalCredit(b))) ||
    getCoveredShare(getTotalCredit(a), demand) - getCoveredShare(getTotalCredit(b), demand) ||
    Number(fitsWithin(demand, a.credit)) - Number(fitsWithin(demand, b.credit)) ||
    getCoveredShare(a.credit, demand) - getCoveredShare(b.credit, demand) ||
    compareResources(b.credit, a.credit) ||
    compareStrings(b.reservation.name, a.reservation.name);
  let bestSlot: ReservationUsage<Slot> | undefined;
  for (const slot of slots) {
    const credit = getTotalCredit(slot);
    // Skip a slot without memory credit, unless the VM fits only with the slot's CPU credit.
    if (credit.memory === 0 && (canFit(available, demand) || !canFit(available, demand, credit))) continue;
    if (!bestSlot || compareSlots(slot, bestSlot) > 0) bestSlot = slot;
  }
  return bestSlot && slots.length > 1 ? { ...bestSlot, credit: getTotalCredit(bestSlot) } : bestSlot;
}

/** Replaces the committed slots among `slots` with the first of them, which gets the credit of all. */
export function mergeCommittedSlots(slots: readonly ReservationUsage<Slot>[]): readonly ReservationUsage<Slot>[] {
  const firstSlot = slots.find(({ reservation }) => reservation.type === "committed");
  if (!firstSlot || slots.length === 1) return slots;
  const failoverSlots = slots.filter(({ reservation }) => reservation.type === "failover");
  return [{ ...firstSlot, credit: sumCommittedCredit(slots) }, ...failoverSlots];
}

/** Counts the VMs of size `demand` that fit on the host when placed sequentially. `demand` must not be zero. */
export function* countFittingVms(usage: HostUsage, demand: Resources, requester: Requester): Task<number> {
  let available: AvailableResources = usage;
  let slots = mergeCommittedSlots(getEligibleSlots(usage, requester));
  for (let vmCount = 0; ; yield) {
    const slot = chooseSlot(available, demand, slots);
    const credit = slot?.credit ?? ZERO_RESOURCES;
    if (!canFit(available, demand, credit)) return vmCount;
    // Count all consecutive VMs that would choose the same slot in one iteration.
    const batchSize = Math.max(
      1,
      divideResources(slot ? minResources(credit, available.physical) : getAvailableResources(available), demand),
    );
    const batchDemand = scaleResources(demand, batchSize);
    available = {
      free: subtractResources(available.free, subtractClamped(batchDemand, credit)),
      physical: subtractResources(available.physical, batchDemand),
    };
    slots = slots
      .map((other) =>
        other.reservation === slot?.reservation ? { ...slot, credit: subtractClamped(credit, batchDemand) } : other,
      )
      .filter((other) => !isZero(other.credit));
    vmCount += batchSize;
  }
}
