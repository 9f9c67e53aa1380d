// A host's capacity, minus its allocation and the resources that its reservations block.
import type { Host } from "../domain/host.ts";
import type { Hold, Slot } from "../domain/reservation.ts";
import {
  addResources,
  isZero,
  minResources,
  type ResourceName,
  type Resources,
  subtractClamped,
  subtractResources,
  sumResources,
  ZERO_RESOURCES,
} from "../domain/resources.ts";
import { computeReservationUsages } from "./compute-usage.ts";
import {
  createWaitingUsage,
  type HostContent,
  isSlotUsage,
  type ReservationUsage,
  type UsageOptions,
} from "./reservation-usage.ts";

export interface AvailableResources {
  /** `capacity - allocated - blocked`. Negative on an oversubscribed host. */
  readonly free: Resources;
  /** `capacity - allocated - pending`, not counting the pending VMs that oversubscribe the host. */
  readonly physical: Resources;
}

export interface HostUsage extends AvailableResources {
  readonly capacity: Resources;
  /** Includes the host's unexplained usage. */
  readonly allocated: Resources;
  readonly blocked: Resources;
  /** `pending` and `unreserved`, like `blocked`, are sums over `reservationUsages`. */
  readonly pending: Resources;
  readonly unreserved: Resources;
  readonly reservationUsages: readonly ReservationUsage[];
  /** The committed slots that have credit, by project. */
  readonly committedSlotsByProject: ReadonlyMap<string, readonly ReservationUsage<Slot>[]>;
  /** The failover slots that have credit. */
  readonly failoverSlots: readonly ReservationUsage<Slot>[];
  /**
   * The interval in which this usage is valid. A reservation that starts or ends changes the usage without an event.
   */
  readonly validFrom: number;
  readonly validUntil: number;
}

/** Subtracts `headroom` before overcommit, as Placement does with a reserved amount, and caps at Placement's limit. */
export function getUsableCapacity(
  { capacity = ZERO_RESOURCES, realCapacity, provider }: Host,
  headroom: Resources,
): Resources {
  const scaleHeadroom = (key: ResourceName): number =>
    Math.ceil(headroom[key] * (capacity[key] / realCapacity[key] || 1));
  const usable = subtractClamped(capacity, { cpu: scaleHeadroom("cpu"), memory: scaleHeadroom("memory") });
  return minResources(usable, provider?.limit ?? usable);
}

/**
 * Adjusts the usage of a host that Nova has just offered. Placement has just confirmed the capacity, so the older
 * `unexplainedUsage` no longer reduces `physical` for a slot's owner. It still reduces `free`, which keeps other
 * projects out of slots.
 */
export const adjustForNovaOffer = (usage: HostUsage, host: Host): HostUsage =>
  isZero(host.unexplainedUsage) ? usage : { ...usage, physical: addResources(usage.physical, host.unexplainedUsage) };

function addReservationUsages(
  base: Omit<HostUsage, keyof AvailableResources>,
  addedUsages: readonly ReservationUsage[],
  now: number,
): HostUsage {
  let { validFrom, validUntil } = base;
  for (const { reservation } of addedUsages) {
    for (const time of [reservation.start, reservation.end]) {
      if (time === undefined) continue;
      if (time > now) validUntil = Math.min(validUntil, time);
      else validFrom = Math.max(validFrom, time);
    }
  }
  const sumField = (key: "blocked" | "pending" | "unreserved"): Resources =>
    addResources(base[key], sumResources(addedUsages.map((reservationUsage) => reservationUsage[key])));
  const [blocked, pending, unreserved] = [sumField("blocked"), sumField("pending"), sumField("unreserved")];
  const { capacity, allocated, committedSlotsByProject, failoverSlots } = base;
  const unallocated = subtractResources(capacity, allocated);
  const free = subtractResources(unallocated, blocked);
  // Holds that oversubscribe a host never count against a slot's owner. Either they have lost a race between replicas
  // and are about to be withdrawn, or their VMs exist, in which case Placement does not offer the host.
  const oversubscription = minResources(subtractClamped(ZERO_RESOURCES, free), unreserved);
  const physical = addResources(subtractResources(unallocated, pending), oversubscription);
  const reservationUsages = base.reservationUsages.concat(addedUsages);
  return {
    free,
    physical,
    capacity,
    allocated,
    blocked,
    pending,
    unreserved,
    reservationUsages,
    committedSlotsByProject,
    failoverSlots,
    validFrom,
    validUntil,
  };
}

export function computeHostUsage(content: HostContent, now: number, options: UsageOptions = {}): HostUsage {
  const reservationUsages = computeReservationUsages(content, now, options);
  const committedSlotsByProject = new Map<string, ReservationUsage<Slot>[]>();
  const failoverSlots: ReservationUsage<Slot>[] = [];
  for (const reservationUsage of reservationUsages) {
    if (!isSlotUsage(reservationUsage) || isZero(reservationUsage.credit)) continue;
    const slot = reservationUsage.reservation;
    if (slot.type === "failover") failoverSlots.push(reservationUsage);
    else if (slot.project) committedSlotsByProject.getOrInsert(slot.project, []).push(reservationUsage);
  }
  const { capacity, host } = content;
  const allocated = host && !options.emptyHosts ? addResources(host.allocated, host.unexplainedUsage) : ZERO_RESOURCES;
  const baseUsage = {
    capacity,
    allocated,
    blocked: ZERO_RESOURCES,
    pending: ZERO_RESOURCES,
    unreserved: ZERO_RESOURCES,
    reservationUsages: [],
    committedSlotsByProject,
    failoverSlots,
  };
  return addReservationUsages({ ...baseUsage, validFrom: -Infinity, validUntil: Infinity }, reservationUsages, now);
}

/**
 * Adds `hold` to `usage` incrementally if it affects no other reservation: it draws on no slot, and its VM is not on
 * the host. Returns `undefined` otherwise. Nearly every response creates such a hold, so this avoids recomputing the
 * usage of all existing holds.
 */
export function addHoldToUsage(usage: HostUsage, hold: Hold, { host }: HostContent): HostUsage | undefined {
  if (hold.slot !== undefined || hold.parseError || host?.vms.has(hold.vm ?? "")) return undefined;
  // `-Infinity` counts the hold as not ended. If it has ended, `validUntil` is in the past, and the next read
  // recomputes.
  return addReservationUsages(usage, [createWaitingUsage(hold)], -Infinity);
}

export const isOversubscribed = ({ free }: AvailableResources): boolean => free.cpu < 0 || free.memory < 0;
