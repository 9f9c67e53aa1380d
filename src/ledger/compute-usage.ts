// Computes the usage of each reservation on one host. host-usage.ts sums the results.

import type { CommittedSlot } from "../domain/reservation.ts";
import { type Hold, hasEnded, isBound, isMove, isOwnedSlot, type Slot } from "../domain/reservation.ts";
import { ZERO_RESOURCES } from "../domain/resources.ts";
import { isSlotForFlavor } from "../domain/slot-eligibility.ts";
import { EMPTY_MAP } from "../util/collections/maps.ts";
import { compareStrings } from "../util/text-format.ts";
import {
  clampUnparsedSize,
  createUsageWithoutCredit,
  createWaitingUsage,
  type HostContent,
  type ReservationUsage,
  type UsageOptions,
} from "./reservation-usage.ts";
import { applyOverflows, computeInheritedSizes } from "./shared-slots.ts";
import { computeEndedSlotUsage, computeSlotUsage, countsAsBound, findContestedVms } from "./slot-usage.ts";

function computeHoldUsage(hold: Hold, isDrawing: boolean, content: HostContent): ReservationUsage {
  if (content.landedHolds.has(hold.name)) {
    // If the host already reported the VM when the hold was created, its report may still show the previous placement
    // and size, so the hold keeps blocking.
    const unconfirmedSize =
      hold.sourceHosts.includes(content.name) && isMove(hold)
        ? clampUnparsedSize(hold, hold.size, content)
        : ZERO_RESOURCES;
    return {
      ...createUsageWithoutCredit(hold, "landed", unconfirmedSize, unconfirmedSize),
      unreserved: unconfirmedSize,
    };
  }
  return isDrawing
    ? createUsageWithoutCredit(hold, "drawing")
    : createWaitingUsage(hold, clampUnparsedSize(hold, hold.size, content));
}

/** A Commitment's slot may be deleted while a VM is coming for it. The hold then draws on another slot of its owner. */
const findReplacementSlot = (hold: Hold, slots: readonly Slot[]): Slot | undefined =>
  slots
    .filter(
      (slot) => isOwnedSlot(slot) && isBound(slot) && slot.project === hold.project && isSlotForFlavor(slot, hold),
    )
    .sort((a, b) => (a.start ?? 0) - (b.start ?? 0) || compareStrings(a.name, b.name))[0];

export function computeReservationUsages(content: HostContent, now: number, options: UsageOptions): ReservationUsage[] {
  const { excludedReservations, plannedSlot, ignoredTypes } = options;
  const reservationUsages: ReservationUsage[] = [];
  const slots: Slot[] = [];
  const endedSlots: CommittedSlot[] = [];
  const holds: Hold[] = [];
  const holdsByBoundSlot = new Map<string, Hold[]>();
  const reservations = plannedSlot
    ? new Map(content.reservations).set(plannedSlot.name, plannedSlot)
    : content.reservations;
  for (const reservation of reservations.values()) {
    if (excludedReservations?.has(reservation.name) || ignoredTypes?.includes(reservation.type)) continue;
    if (hasEnded(reservation, reservation.type === "hold" ? Math.min(now, content.staleSince) : now)) {
      if (reservation.type === "committed" && !options.emptyHosts) endedSlots.push(reservation);
      else reservationUsages.push(createUsageWithoutCredit(reservation, "ended"));
    } else if (reservation.type !== "hold") {
      slots.push(reservation);
      if (countsAsBound(reservation, content, options)) holdsByBoundSlot.set(reservation.name, []);
    } else {
      holds.push(reservation);
    }
  }
  for (const hold of holds) {
    const slotName =
      hold.slot === undefined || reservations.has(hold.slot) ? hold.slot : findReplacementSlot(hold, slots)?.name;
    const drawingHolds = hold.parseError || slotName === undefined ? undefined : holdsByBoundSlot.get(slotName);
    drawingHolds?.push(hold);
    reservationUsages.push(computeHoldUsage(hold, drawingHolds !== undefined, content));
  }
  const resizeHolds = holds.filter(({ intent }) => intent === "resize");
  const slotsByContestedVm =
    slots.length > 1 && !options.emptyHosts ? findContestedVms(slots, holdsByBoundSlot, content) : EMPTY_MAP;
  const inheritedSizes = computeInheritedSizes(slots);
  for (const slot of slots) {
    const [drawingHolds, inherited] = [holdsByBoundSlot.get(slot.name) ?? [], inheritedSizes.get(slot.name)];
    reservationUsages.push(
      computeSlotUsage(slot, { drawingHolds, resizeHolds, slotsByContestedVm, inherited }, content, now, options),
    );
  }
  for (const slot of endedSlots) reservationUsages.push(computeEndedSlotUsage(slot, slots, content));
  applyOverflows(reservationUsages, now);
  return reservationUsages;
}
