import { fitsWithin, type Resources } from "../../domain/resources.ts";
import { getCoveredShare, getEligibleSlots } from "../../ledger/credit.ts";
import type { ReservationUsage } from "../../ledger/reservation-usage.ts";
import type { Weigher } from "../plugin-types.ts";

/** Any slot scores higher than none, and a slot that covers all of `demand` higher than any that covers a part. */
const scoreSlot = (slot: ReservationUsage, demand: Resources): number =>
  fitsWithin(demand, slot.credit) ? 1 : 0.5 + getCoveredShare(slot.credit, demand) / 4;

export const failoverSlotWeigher: Weigher = {
  name: "failoverSlot",
  prepare: (request) =>
    request.intent !== "evacuate"
      ? undefined
      : (candidate) =>
          candidate.slot === undefined
            ? 0
            : getEligibleSlots(candidate.usage, request).reduce(
                (maxScore, reservationUsage) =>
                  reservationUsage.reservation.type === "failover"
                    ? Math.max(maxScore, scoreSlot(reservationUsage, request.demand))
                    : maxScore,
                0,
              ),
};

export const committedSlotWeigher: Weigher = {
  name: "committedSlot",
  prepare: ({ demand }, _, { candidates }) =>
    candidates.some(({ slot }) => slot !== undefined)
      ? ({ slot }) => (slot?.reservation.type === "committed" ? scoreSlot(slot, demand) : 0)
      : undefined,
};
