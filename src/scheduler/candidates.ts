import type { VmRequest } from "../domain/request.ts";
import { getHostNames } from "../domain/reservation.ts";
import { type Candidate, createCandidate } from "../ledger/candidate.ts";
import { chooseSlot, getEligibleSlots } from "../ledger/credit.ts";
import type { HostState } from "../ledger/host-state.ts";
import { adjustForNovaOffer } from "../ledger/host-usage.ts";
import type { UsageOptions } from "../ledger/reservation-usage.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { getReplacedHolds } from "./holds.ts";

/** Returns a function that builds the `Candidate` of a host for `request`, or undefined if it has no Hypervisor. */
export function createCandidateResolver(
  request: VmRequest,
  context: SchedulingContext,
): (state: HostState) => Candidate | undefined {
  const { ledger, now } = context;
  const { vm, demand, options } = request;
  // When a slot is being placed, `vm` is the name of that slot, whose own usage must not count against the request.
  const slotBeingPlaced = ledger.getReservation(vm);
  const vmReservations = [
    ...(slotBeingPlaced ? [slotBeingPlaced] : []),
    ...ledger.getHoldsByVm(vm),
    ...ledger.getSlotsByVm(vm),
  ];
  const vmHosts = new Set(vmReservations.flatMap(getHostNames));
  const overridesAllHosts = options.emptyHosts || options.ignoredTypes.length > 0;
  const { ignoredTypes, emptyHosts } = options;
  // The holds that the response will replace must not count against the request either.
  const excludedReservations = new Set([vm, ...getReplacedHolds(request, Infinity, context).map(({ name }) => name)]);
  const usageOptions: UsageOptions = { vm, excludedReservations, ignoredTypes, emptyHosts };
  const slotHosts = ledger.getSlotHostsByProject(options.committedCredit ? request.project : undefined);
  return (state) => {
    const needsUsageOptions = overridesAllHosts || (vmHosts.size > 0 && vmHosts.has(state.name));
    if (!needsUsageOptions && !(slotHosts.size > 0 && slotHosts.has(state.name))) return state.getCandidate(now);
    const { host } = state;
    if (!host) return undefined;
    const ledgerUsage = state.getUsage(now, needsUsageOptions ? usageOptions : undefined);
    const usage = request.isFromNova ? adjustForNovaOffer(ledgerUsage, host) : ledgerUsage;
    const slot = request.intent === "rebuild" ? undefined : chooseSlot(usage, demand, getEligibleSlots(usage, request));
    return createCandidate(host, usage, slot);
  };
}
