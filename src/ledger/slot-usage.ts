// Computes the resources that a slot blocks on a host, and the credit that its owner may draw.

import type { CommittedSlot, VmFlavor } from "../domain/reservation.ts";
import { getSlotAllocations, type Hold, hasStarted, isBound, type Slot } from "../domain/reservation.ts";
import {
  addResources,
  isZero,
  minResources,
  type Resources,
  subtractClamped,
  subtractResources,
  sumResources,
  ZERO_RESOURCES,
} from "../domain/resources.ts";
import { compareStrings } from "../util/text-format.ts";
import type { Overflow } from "./reservation-usage.ts";
import {
  clampUnparsedSize,
  createUsageWithoutCredit,
  type HostContent,
  type ReservationUsage,
  type UsageOptions,
} from "./reservation-usage.ts";
import { compareAllocationTimes } from "./shared-slots.ts";

/**
 * Sums a slot's running and pending VMs, counting each VM once. `holds` are the holds that draw on the slot. The
 * pending allocation of `excludedVm` is not counted.
 */
export function sumSlotVms(
  slot: Slot,
  holds: readonly Hold[],
  { name, host, landedHolds }: Pick<HostContent, "name" | "host" | "landedHolds">,
  excludedVm?: string,
): Pick<ReservationUsage, "running" | "pending"> {
  const allocations = getSlotAllocations(slot);
  if (allocations.size === 0 && holds.length === 0) return { running: ZERO_RESOURCES, pending: ZERO_RESOURCES };
  const [runningByVm, pendingByVm] = [new Map<string, Resources>(), new Map<string | undefined, Resources>()];
  for (const [vm, { size }] of allocations) {
    const observedHost = slot.type === "committed" ? slot.observedVmHosts.get(vm) : name;
    if (host?.vms.has(vm) || (observedHost !== undefined && observedHost !== name)) runningByVm.set(vm, size);
    else if (observedHost === undefined && vm !== excludedVm) pendingByVm.set(vm, size);
  }
  const pendingSizes = [...pendingByVm.values()];
  for (const hold of holds) {
    const countedSize = pendingByVm.size > 0 ? pendingByVm.get(hold.vm) : undefined;
    if (!landedHolds.has(hold.name))
      pendingSizes.push(countedSize ? subtractClamped(hold.size, countedSize) : hold.size);
    else if (hold.vm !== undefined && host?.vms.has(hold.vm)) runningByVm.set(hold.vm, hold.size);
  }
  return { running: sumResources([...runningByVm.values()]), pending: sumResources(pendingSizes) };
}

/** The holds and contested VMs on the host that affect one slot's usage. */
interface SlotUsageInputs {
  readonly drawingHolds: readonly Hold[];
  /** All resize holds on the host. They may affect the slot's VMs, regardless of the slot that they draw on. */
  readonly resizeHolds: readonly Hold[];
  /** The result of `findContestedVms`. */
  readonly slotsByContestedVm: ReadonlyMap<string, Slot>;
  /** The slot's entry in the result of `computeInheritedSizes`. */
  readonly inherited: Resources | undefined;
}

/**
 * Maps each VM on the host that is in several committed slots to the slot in which it counts: the slot that its landed
 * hold draws on, or else the one that recorded it first, or else the first by name. A VM that changes slots is in both
 * until it is removed from the old one, and other controllers may allocate a VM twice.
 */
export function findContestedVms(
  slots: readonly Slot[],
  holdsByBoundSlot: ReadonlyMap<string, readonly Hold[]>,
  content: HostContent,
): ReadonlyMap<string, Slot> {
  const [slotsByVm, slotsByContestedVm] = [new Map<string, Slot>(), new Map<string, Slot>()];
  const assignVm = (vm: string, slot: Slot, hasLandedHold: boolean): void => {
    const currentSlot = slotsByVm.get(vm) ?? slot;
    const order = compareAllocationTimes(vm, slot, currentSlot) || compareStrings(slot.name, currentSlot.name);
    const assignedSlot = hasLandedHold || order < 0 ? slot : currentSlot;
    slotsByVm.set(vm, assignedSlot);
    if (currentSlot !== slot || slotsByContestedVm.has(vm)) slotsByContestedVm.set(vm, assignedSlot);
  };
  const committedSlots = slots.filter(({ type, name }) => type === "committed" && holdsByBoundSlot.has(name));
  for (const slot of committedSlots)
    for (const vm of getSlotAllocations(slot).keys()) if (content.host?.vms.has(vm)) assignVm(vm, slot, false);
  for (const slot of committedSlots)
    for (const hold of holdsByBoundSlot.get(slot.name) ?? [])
      if (hold.vm && content.landedHolds.has(hold.name)) assignVm(hold.vm, slot, true);
  return slotsByContestedVm;
}

export function computeSlotUsage(
  slot: Slot,
  { drawingHolds, resizeHolds, slotsByContestedVm, inherited = ZERO_RESOURCES }: SlotUsageInputs,
  content: HostContent,
  now: number,
  options: UsageOptions,
): ReservationUsage<Slot> {
  const size = inherited === ZERO_RESOURCES ? slot.size : subtractResources(slot.size, inherited);
  if (getSlotAllocations(slot).size + drawingHolds.length === 0 && isUsableCommittedSlot(slot, now)) {
    // Fast path: most slots are empty, and a host may have thousands.
    return {
      reservation: slot,
      state: "bound",
      blocked: size,
      running: ZERO_RESOURCES,
      pending: ZERO_RESOURCES,
      unreserved: ZERO_RESOURCES,
      credit: size,
      covered: ZERO_RESOURCES,
      inherited,
      overflow: undefined,
    };
  }
  const hasLanded = (hold: Hold): boolean => content.landedHolds.has(hold.name);
  const getLocalShare = (vm = ""): Resources | undefined =>
    content.host?.vms.has(vm)
      ? (drawingHolds.find((hold) => hold.vm === vm && hasLanded(hold)) ?? getSlotAllocations(slot).get(vm))?.size
      : undefined;
  const slotResizeHolds = options.emptyHosts ? [] : resizeHolds.filter(({ vm }) => getLocalShare(vm));
  const landedHolds = drawingHolds.concat(slotResizeHolds).filter(hasLanded);
  const { running, pending } = options.emptyHosts
    ? { running: ZERO_RESOURCES, pending: ZERO_RESOURCES }
    : sumSlotVms(slot, drawingHolds.concat(slotResizeHolds.filter(hasLanded)), content, options.vm);
  if (!countsAsBound(slot, content, options)) {
    const pendingOnHost = slot.targetHost === content.name ? clampUnparsedSize(slot, pending, content) : ZERO_RESOURCES;
    const blocked = clampUnparsedSize(slot, size, content);
    return { ...createUsageWithoutCredit(slot, "unbound", blocked, pendingOnHost), inherited };
  }
  const unused = subtractClamped(size, running);
  const previousState = slot.type === "failover" ? slot.uncheckedGrowth : undefined;
  const unusedBeforeGrowth =
    previousState &&
    subtractClamped(previousState.size, sumSlotVms({ ...slot, ...previousState }, landedHolds, content).running);
  const credit = hasStarted(slot, now)
    ? subtractClamped(unusedBeforeGrowth ? minResources(unusedBeforeGrowth, unused) : unused, pending)
    : ZERO_RESOURCES;
  // The next four lists are shares that `running` includes, but that are about to return to the slot. They stay
  // blocked, and do not yet give credit.
  // No report shows when an in-place resize shrinks a VM, so the difference is blocked for the whole resize.
  const shrinkingShares = slotResizeHolds.map((hold) =>
    hasLanded(hold) ? ZERO_RESOURCES : subtractClamped(getLocalShare(hold.vm) ?? ZERO_RESOURCES, hold.size),
  );
  // A VM that `slotsByContestedVm` assigns to another slot stays blocked until it is removed from `slot.allocations`.
  const reassignedShares =
    slot.type === "committed"
      ? [...slotsByContestedVm]
          .filter(([, assignedSlot]) => assignedSlot !== slot)
          .map(([vm]) => getLocalShare(vm) ?? ZERO_RESOURCES)
      : [];
  // A VM that moves back into the slot from another host is counted by its hold, so its remote share returns.
  const returningShares = drawingHolds.map((hold) => getRemoteShare(slot, hold, content));
  // A VM that is resized from another host into free capacity on this one returns the amount by which it shrinks.
  const arrivingShares = resizeHolds
    .filter((hold) => !drawingHolds.includes(hold))
    .map((hold) => subtractClamped(getRemoteShare(slot, hold, content), hold.size));
  const releasing = sumResources([...shrinkingShares, ...reassignedShares, ...returningShares, ...arrivingShares]);
  const reserved = subtractClamped(addResources(size, releasing), running);
  const unreserved = subtractClamped(pending, reserved);
  const excess = subtractClamped(running, addResources(size, sumResources(reassignedShares)));
  let overflow: Overflow | undefined;
  if (slot.type === "committed" && !(isZero(excess) && isZero(unreserved))) {
    const vmIds = new Set([...slot.allocations.keys(), ...drawingHolds.map(({ vm }) => vm)]);
    // Only a VM on this host can use the capacity that this host's other slots block.
    const localExcess = minResources(excess, sumResources([...vmIds].flatMap((vm) => getLocalShare(vm) ?? [])));
    overflow = {
      running: localExcess,
      lasting: minResources(localExcess, subtractClamped(running, addResources(size, releasing))),
      pending: unreserved,
      vmFlavors: [...getVmFlavors(slot), ...drawingHolds],
    };
  }
  return {
    reservation: slot,
    state: "bound",
    blocked: addResources(reserved, unreserved),
    running,
    pending,
    unreserved,
    credit,
    covered: ZERO_RESOURCES,
    inherited,
    overflow,
  };
}

const getVmFlavors = ({ allocations }: CommittedSlot): VmFlavor[] =>
  [...allocations.values()].flatMap(({ vmFlavor }) => vmFlavor ?? []);

/** An ended slot blocks nothing. A VM that exceeded it still counts against the other slots that it was using. */
export function computeEndedSlotUsage(
  slot: CommittedSlot,
  liveSlots: readonly Slot[],
  { host }: HostContent,
): ReservationUsage {
  const usage = createUsageWithoutCredit(slot, "ended");
  const isOnlyInEndedSlot = (vm: string): boolean =>
    host?.vms.has(vm) === true && !liveSlots.some((liveSlot) => getSlotAllocations(liveSlot).has(vm));
  const allocations = [...slot.allocations].filter(([vm]) => !slot.parseError && isOnlyInEndedSlot(vm));
  const excess = subtractClamped(sumResources(allocations.map(([, { size }]) => size)), slot.size);
  if (isZero(excess)) return usage;
  return {
    ...usage,
    overflow: { running: excess, lasting: excess, pending: ZERO_RESOURCES, vmFlavors: getVmFlavors(slot) },
  };
}

/** Returns the share of `slot` that the hold's VM uses on another host. Only a committed slot has such VMs. */
function getRemoteShare(slot: Slot, { vm = "" }: Hold, { name, host }: HostContent): Resources {
  if (slot.type !== "committed") return ZERO_RESOURCES;
  const isOnOtherHost = (slot.observedVmHosts.get(vm) ?? name) !== name && !host?.vms.has(vm);
  return (isOnOtherHost && slot.allocations.get(vm)?.size) || ZERO_RESOURCES;
}

const isUsableCommittedSlot = (slot: Slot, now: number): boolean =>
  slot.type === "committed" && hasStarted(slot, now) && isBound(slot);

export const countsAsBound = (slot: Slot, { name }: HostContent, { plannedSlot }: UsageOptions): boolean =>
  isBound(slot) || (plannedSlot !== undefined && slot.targetHost === name && !slot.parseError);
