import { getHostNames, type Slot } from "../domain/reservation.ts";
import { fitsWithin } from "../domain/resources.ts";
import type { Candidate } from "../ledger/candidate.ts";
import { getEligibleSlots, mergeCommittedSlots } from "../ledger/credit.ts";
import type { ReservationUsage } from "../ledger/reservation-usage.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { type Decision, getTopHosts } from "./decision.ts";

/** Finds a slot whose credit covers the whole demand of a new or evacuating VM, on a host that Nova did not offer. */
export function findUnofferedSlot(decision: Decision, { ledger, now }: SchedulingContext): Slot | undefined {
  const { request, accepted, filterResults } = decision;
  const { intent, project, vm, demand, zone, ignoreHosts } = request;
  // Requests for a specific host, and moves other than evacuations, skip slots intentionally.
  if (request.destination || request.forceHosts.length > 0) return undefined;
  if (intent !== "create" && intent !== "unshelve" && intent !== "evacuate") return undefined;
  const failoverHosts = ledger.getSlotsByVm(vm).flatMap(getHostNames);
  const committedHosts = ledger.getSlotHostsByProject(project);
  if (failoverHosts.length + committedHosts.size === 0) return undefined;

  /** The first slot of `type` on `hosts` that covers `demand`; undefined if an offered host has such a slot. */
  function findSlotOnHosts(hosts: Iterable<string>, type: Slot["type"]): Slot | undefined {
    const coversDemand = ({ reservation, credit }: ReservationUsage<Slot>): boolean =>
      reservation.type === type && fitsWithin(demand, credit);
    const hasCoveringSlot = ({ slot, usage }: Candidate): boolean =>
      slot !== undefined && mergeCommittedSlots(getEligibleSlots(usage, request)).some(coversDemand);
    if (accepted.some(hasCoveringSlot) || filterResults.some(({ rejected }) => rejected.some(hasCoveringSlot)))
      return undefined;
    for (const name of hosts) {
      const host = ledger.getHost(name);
      if (!host || (zone !== undefined && host.attributes.zone !== zone) || ignoreHosts.includes(name)) continue;
      const slots = mergeCommittedSlots(getEligibleSlots(ledger.getHostUsage(name, now), request));
      const reservationUsage = slots.find(coversDemand);
      if (reservationUsage) return reservationUsage.reservation;
    }
    return undefined;
  }

  const failoverSlot = intent === "evacuate" ? findSlotOnHosts(failoverHosts, "failover") : undefined;
  const drawsOnFailover = intent === "evacuate" && getTopHosts(decision, 1)[0]?.slot?.reservation.type === "failover";
  return failoverSlot ?? (drawsOnFailover ? undefined : findSlotOnHosts(committedHosts.keys(), "committed"));
}
