// The constraints on moving a committed slot, other than the capacity of its new host.
import type { CommittedSlot, OwnedSlot, Slot } from "../domain/reservation.ts";
import { isOwnedSlot } from "../domain/reservation.ts";
import type { Resources } from "../domain/resources.ts";
import { fitsWithin, isZero, subtractClamped, subtractResources, ZERO_RESOURCES } from "../domain/resources.ts";
import { isOversubscribed } from "./host-usage.ts";
import type { Ledger } from "./ledger.ts";
import type { SchedulingContext } from "./scheduling-context.ts";
import { isPredecessor } from "./shared-slots.ts";

/** Whether `slot` on `host` would exceed the `maxPerHost` of its commitment. */
export function exceedsMaxPerHost(
  { name, commitment, maxPerHost }: CommittedSlot,
  host: string,
  ledger: Ledger,
): boolean {
  if (maxPerHost === undefined) return false;
  const isSibling = (slot: Slot): boolean =>
    slot.type === "committed" && slot.commitment === commitment && slot.targetHost === host && slot.name !== name;
  return ledger.getSlotsOnHost(host).filter(isSibling).length >= maxPerHost;
}

/**
 * Whether `host` would be oversubscribed without `slot`, because the slot's VMs stay there and would no longer count
 * against their owner's other slots.
 */
export function isNeededOnHost(slot: CommittedSlot, host: string, { ledger, now }: SchedulingContext): boolean {
  const hostVms = ledger.getHost(host)?.vms;
  const isOtherSlotOfProject = (other: Slot): boolean =>
    other.type === "committed" && other.project === slot.project && other.name !== slot.name;
  return (
    slot.allocations.keys().some((vm) => hostVms?.has(vm)) &&
    ledger.getSlotsOnHost(host).some(isOtherSlotOfProject) &&
    isOversubscribed(ledger.getHostUsage(host, now, { excludedReservations: new Set([slot.name]) }))
  );
}

/** Returns the hosts of the project's slots, if a commitment of the project precedes or succeeds that of `slot`. */
export function getSharingHosts(slot: OwnedSlot, ledger: Ledger): string[] {
  const hasRelatedCommitment = ledger.getCommitmentNamesByProject(slot.project).some((name) => {
    const other = name === slot.commitment ? undefined : ledger.getFirstSlotOfCommitment(name);
    return other !== undefined && (isPredecessor(slot, other) || isPredecessor(other, slot));
  });
  return hasRelatedCommitment ? [...ledger.getSlotHostsByProject(slot.project).keys()] : [];
}

/**
 * Returns the part of `slot` that would need no free capacity on `host`, because its predecessors or successors there
 * block it already.
 */
export function getSharedCapacity(slot: Slot, host: string, { ledger, now }: SchedulingContext): Resources {
  const isRelated = (other: Slot): boolean =>
    isOwnedSlot(slot) && isOwnedSlot(other) && (isPredecessor(slot, other) || isPredecessor(other, slot));
  if (!isOwnedSlot(slot) || !ledger.getSlotsOnHost(host).some(isRelated)) return ZERO_RESOURCES;
  const { free } = ledger.getHostUsage(host, now, { plannedSlot: { ...slot, targetHost: host } });
  return subtractClamped(slot.size, subtractResources(ledger.getHostUsage(host, now).free, free));
}

/** Whether `slot` would share some of its capacity on `host`, and the rest fits. */
export function canShareCapacity(slot: Slot, host: string, context: SchedulingContext): boolean {
  const shared = getSharedCapacity(slot, host, context);
  return (
    !isZero(shared) &&
    fitsWithin(subtractResources(slot.size, shared), context.ledger.getHostUsage(host, context.now).free)
  );
}
