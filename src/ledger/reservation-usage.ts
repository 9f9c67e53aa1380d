// The usage of one reservation on one host, and the inputs from which it is computed.
import type { Host } from "../domain/host.ts";
import type { Hold, Reservation, ReservationType, Slot, VmFlavor } from "../domain/reservation.ts";
import { minResources, type Resources, ZERO_RESOURCES } from "../domain/resources.ts";

/**
 * A slot is `bound` or `unbound`. A hold is `waiting` in free capacity, is `drawing` on
 * a slot, or has `landed`. Both can have `ended`.
 */
export type UsageState = "ended" | "unbound" | "bound" | "waiting" | "drawing" | "landed";

/** One reservation's effect on one host. */
export interface ReservationUsage<R extends Reservation = Reservation> {
  readonly reservation: R;
  readonly state: UsageState;
  readonly blocked: Resources;
  /** The total size of the VMs that already use the slot. */
  readonly running: Resources;
  /** The total size of the VMs that have not yet landed. */
  readonly pending: Resources;
  /** The part of `pending` that no slot covers, and that therefore uses free capacity. */
  readonly unreserved: Resources;
  /** The resources that the slot's owner may draw. */
  readonly credit: Resources;
  /** The part of the slot that is used by VMs which are recorded in their owner's other slots. */
  readonly covered: Resources;
  /** The part of the slot that it takes over from its predecessors, and that it therefore does not block yet. */
  readonly inherited: Resources;
  /** Set if the slot's VMs exceed it. */
  readonly overflow: Overflow | undefined;
}

/** The amount by which a committed slot's VMs exceed it. */
export interface Overflow {
  /** Of the VMs that run on this host. It reduces the credit of the owner's other slots. */
  readonly running: Resources;
  /** `running`, less what a resize in progress may free. It reduces what the other slots block. */
  readonly lasting: Resources;
  /** Of the VMs that have not yet landed. */
  readonly pending: Resources;
  /** The flavors of the slot's VMs, as far as they are recorded. */
  readonly vmFlavors: readonly VmFlavor[];
}

/** All inputs of a host's usage, except for the time. */
export interface HostContent {
  readonly name: string;
  readonly host: Host | undefined;
  readonly capacity: Resources;
  readonly reservations: ReadonlyMap<string, Reservation>;
  /** The names of the holds on this host whose VMs have landed. */
  readonly landedHolds: ReadonlySet<string>;
  /** Holds do not expire after this time. It is finite while the cache is stale, because a landed VM may be missed. */
  readonly staleSince: number;
}

/** Overrides for computing a hypothetical usage. */
export interface UsageOptions {
  /** A VM whose pending allocation is excluded. */
  readonly vm?: string;
  /** The names of the reservations to exclude. */
  readonly excludedReservations?: ReadonlySet<string>;
  /** Replaces the slot of the same name. All slots that target the host then count as bound. */
  readonly plannedSlot?: Slot;
  readonly ignoredTypes?: readonly ReservationType[];
  readonly emptyHosts?: boolean;
}

export const isSlotUsage = (reservationUsage: ReservationUsage): reservationUsage is ReservationUsage<Slot> =>
  reservationUsage.reservation.type !== "hold";

export const createUsageWithoutCredit = <R extends Reservation>(
  reservation: R,
  state: UsageState,
  blocked = ZERO_RESOURCES,
  pending = ZERO_RESOURCES,
): ReservationUsage<R> => ({
  reservation,
  state,
  blocked,
  running: ZERO_RESOURCES,
  pending,
  unreserved: state === "waiting" ? pending : ZERO_RESOURCES,
  credit: ZERO_RESOURCES,
  covered: ZERO_RESOURCES,
  inherited: ZERO_RESOURCES,
  overflow: undefined,
});

/** Creates the usage of a hold that draws on no slot. */
export const createWaitingUsage = (hold: Hold, size: Resources = hold.size): ReservationUsage =>
  createUsageWithoutCredit(hold, "waiting", size, size);

/**
 * Clamps `size` to the host's capacity if the reservation has a `parseError`: an invalid size blocks the whole host.
 */
export const clampUnparsedSize = (reservation: Reservation, size: Resources, { capacity }: HostContent): Resources =>
  reservation.parseError ? minResources(size, capacity) : size;
