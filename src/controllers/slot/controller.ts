// Reconciles a committed or failover slot: validates, places and binds it, and then tracks its VMs.

import { formatResources } from "../../domain/format-resources.ts";
import { getUnknownCapacityReason, type Host, isSameAvailability } from "../../domain/host.ts";
import type { Reservation } from "../../domain/reservation.ts";
import {
  getUnusableReason,
  hasEnded,
  isBound,
  isConditionTrue,
  isOwnedSlot,
  isTentative,
  type Slot,
} from "../../domain/reservation.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { SECOND } from "../../util/time.ts";
import { markNotReady, markUnbacked } from "../framework/conditions.ts";
import type { Controller } from "../framework/controller.ts";
import { NO_KEYS } from "../framework/controller.ts";
import {
  combinePlans,
  EMPTY_PLAN,
  type Plan,
  planUpdate,
  type ReconcileContext,
  type ReservationWrite,
} from "../framework/plan.ts";
import { hasUncheckedGrowth, planRollback, validateSlotCapacity } from "../framework/slot-validation.ts";
import { AdoptionSearch } from "./adoption-search.ts";
import { FLAVOR_RECHECK_INTERVAL_MS, POLL_INTERVAL_MS } from "./missing-vms.ts";
import { bindSlot, createHostFitCondition, findHost } from "./select-host.ts";
import { buildSlotRequest, getHostUnsuitableReason, HOST_UNSUITABLE_REASON, type SlotRequest } from "./slot-request.ts";
import { trackAllocations } from "./track-allocations.ts";
import { trackProtectedVms } from "./track-protected-vms.ts";
import { planAnnotationCleanup } from "./unmanaged-slot.ts";

/** How long a slot waits for OpenStack lookups before it is placed without their results. */
const LOOKUP_TIMEOUT_MS = 10 * SECOND;

const LOOKUP_POLL_INTERVAL_MS = SECOND / 2;

const INVALID_SPEC_MESSAGES = {
  MissingSpec: "spec.committedResourceReservation is missing.",
  UnexpectedType: "spec.type says committed, but the spec has another type's section.",
};

export const formatUnknownFlavorMessage = (resourceGroup = "(none)"): string =>
  `Some hosts of its zone are kept for special flavors, and those of resource group ${resourceGroup} are not known. ` +
  "Give the group's extra specs under resourceGroups in Berth's configuration, or give Berth OpenStack credentials.";

/** Sets Ready=False, and records a warning Event if that changes the slot. */
const planNotReady = (slot: Slot, baseSlot: Slot, reason: string, message: string, now: number): ReservationWrite[] =>
  planUpdate(slot, markNotReady(baseSlot, reason, message, now), { reason, message, isWarning: true });

const getLookupDeadline = ({ isLookupPending }: SlotRequest, context: ReconcileContext): number =>
  isLookupPending || context.isOpenStackUnread
    ? context.getFirstSeenTime("lookup-pending") + LOOKUP_TIMEOUT_MS
    : context.now;

function* planPlacement(slot: Slot, baseSlot: Slot, context: ReconcileContext): Task<Plan> {
  const { ledger, now } = context;
  const slotRequest = yield* buildSlotRequest(slot, slot.size, context);
  const { zone } = slotRequest.request;
  if (now < getLookupDeadline(slotRequest, context)) return { writes: [], requeueAt: now + LOOKUP_POLL_INTERVAL_MS };
  if (zone !== undefined && !ledger.hasZone(zone)) {
    const message = `No Hypervisor is in the zone ${zone}, which spec.availabilityZone names.`;
    return {
      writes: planNotReady(slot, baseSlot, "NoHostsFound", message, now),
      wakeConditions: [(_, laterContext) => laterContext.ledger.hasZone(zone)],
    };
  }
  const zones = [...ledger.summary.zones].filter(([name]) => zone === undefined || name === zone);
  if (!slotRequest.hasExtraSpecs && zones.some(([, { hasExclusiveHosts }]) => hasExclusiveHosts))
    return {
      writes: planNotReady(slot, baseSlot, "UnknownFlavor", formatUnknownFlavorMessage(slot.resourceGroup), now),
      requeueAt: now + POLL_INTERVAL_MS,
    };
  const adoptionSearch = baseSlot.type === "committed" ? new AdoptionSearch(baseSlot, slotRequest, context) : undefined;
  const slotWithAdoptedVms = adoptionSearch && (yield* adoptionSearch.findBestPlacement());
  const host = slotWithAdoptedVms?.targetHost ?? (yield* findHost(slotRequest, context));
  if (host) {
    const boundSlot = bindSlot({ ...(slotWithAdoptedVms ?? baseSlot), chosenHost: host }, host, now, slotRequest);
    return { writes: planUpdate(slot, boundSlot, { reason: "Placed", message: `Placed on ${host}.` }) };
  }
  return {
    writes: planNotReady(
      slot,
      baseSlot,
      "NoHostsFound",
      `No host that suits it has ${formatResources(slot.size)} free.`,
      now,
    ),
    wakeConditions: [createHostFitCondition(slotRequest), ...(adoptionSearch ? [adoptionSearch.canUseHost] : [])],
    // A change of a flavor's extra specs causes no event, so poll for it.
    requeueAt: context.lookups && now + FLAVOR_RECHECK_INTERVAL_MS,
  };
}

/** Whether the slot has never been bound, and a writer other than Berth set its `targetHost`. */
const isPinned = (slot: Slot): boolean =>
  slot.statusHost === undefined && slot.chosenHost !== slot.targetHost && !(slot.type === "failover" && slot.isPlanned);

/**
 * Validates a slot whose `spec` requests unvalidated capacity: an operator set its `targetHost`, or a previous leader
 * stopped after writing the proposal.
 */
function* planProposalValidation(slot: Slot, baseSlot: Slot, host: Host, context: ReconcileContext): Task<Plan> {
  const { now } = context;
  if (!host.capacity) {
    const message = `The Hypervisor ${host.name} ${getUnknownCapacityReason(host)}.`;
    return { writes: isBound(slot) ? [] : planUpdate(slot, markNotReady(baseSlot, "HostUnknown", message, now)) };
  }
  const validatedSlot = baseSlot.type === "failover" ? { ...baseSlot, uncheckedGrowth: undefined } : baseSlot;
  const slotRequest = isBound(slot) ? undefined : yield* buildSlotRequest(slot, slot.size, context);
  const boundSlot = slotRequest ? bindSlot(validatedSlot, host.name, now, slotRequest) : validatedSlot;
  const validationFailure = validateSlotCapacity(slot, boundSlot, context);
  const rollback = validationFailure && !isPinned(slot) ? planRollback(slot, validationFailure) : undefined;
  if (rollback) return { writes: [rollback] };
  // The slot stays on the requested host until it is repaired. Its owner can use whatever capacity is available.
  if (validationFailure) {
    const after = markUnbacked(boundSlot, "HostOversubscribed", `${host.name} is oversubscribed.`, now);
    return { writes: [{ before: slot, after, skipsValidation: true }] };
  }
  const shouldCheckSuitability =
    slotRequest && !slotRequest.isLookupPending && !context.isOpenStackUnread && !host.outage && isPinned(slot);
  const reason = shouldCheckSuitability ? getHostUnsuitableReason(slot, slotRequest, context) : undefined;
  return {
    writes: planUpdate(
      slot,
      reason
        ? markUnbacked(boundSlot, HOST_UNSUITABLE_REASON, `${host.name} does not suit it: ${reason}.`, now)
        : boundSlot,
    ),
  };
}

function* planLiveSlot(slot: Slot, baseSlot: Slot, context: ReconcileContext): Task<Plan> {
  const { ledger, now } = context;
  const { targetHost } = slot;
  if (slot.type === "committed" && slot.invalidReason) {
    return {
      writes: planUpdate(
        slot,
        markNotReady(baseSlot, slot.invalidReason, INVALID_SPEC_MESSAGES[slot.invalidReason], now),
      ),
    };
  }
  if (slot.parseError)
    return { writes: planUpdate(slot, markNotReady(baseSlot, "Unreadable", `${slot.parseError}.`, now)) };
  // A slot that is already Ready keeps its capacity, because an earlier version of Berth may have accepted it.
  const unusableReason =
    slot.type === "committed" && !isConditionTrue(slot, "Ready") ? getUnusableReason(slot) : undefined;
  if (unusableReason) return { writes: planNotReady(slot, baseSlot, "Invalid", `${unusableReason}.`, now) };
  if (targetHost === undefined) return slot.isDeleting ? EMPTY_PLAN : yield* planPlacement(slot, baseSlot, context);
  const host = ledger.getHost(targetHost);
  if (host && (!isBound(slot) || hasUncheckedGrowth(slot)))
    return yield* planProposalValidation(slot, baseSlot, host, context);
  if (!isBound(slot)) {
    return {
      writes: planUpdate(slot, markNotReady(baseSlot, "HostNotFound", `There is no Hypervisor ${targetHost}.`, now)),
    };
  }
  if (baseSlot === slot && slot.type === "committed") return trackAllocations(slot, targetHost, context);
  return { writes: planUpdate(slot, baseSlot) };
}

/** Reconciles a slot that another controller manages. Only the repair controller can have left a proposal on it. */
function* planUnmanagedSlot(slot: Slot, context: ReconcileContext): Task<Plan> {
  const host = hasUncheckedGrowth(slot) && isBound(slot) ? context.ledger.getHost(slot.targetHost) : undefined;
  return host ? yield* planProposalValidation(slot, slot, host, context) : planAnnotationCleanup(slot, context);
}

function* planSlot(slot: Slot, context: ReconcileContext): Task<Plan> {
  // Cortex reads `observedGeneration` as "processed", so it is written together with the resulting conditions. The
  // functions above derive their writes from `baseSlot`, and compare them with the stored `slot`.
  const hasNewGeneration =
    slot.type === "committed" && slot.parentGeneration && slot.parentGeneration !== slot.observedGeneration;
  const baseSlot = hasNewGeneration ? { ...slot, observedGeneration: slot.parentGeneration } : slot;
  if (hasEnded(slot, context.now))
    return { writes: planUpdate(slot, markNotReady(baseSlot, "Expired", "Its endTime has passed.", context.now)) };
  // A failover slot's VMs constrain its placement, so they are tracked even while it has no host.
  const trackingPlan =
    slot.type === "failover" && !slot.parseError ? yield* trackProtectedVms(slot, context) : EMPTY_PLAN;
  const plan = trackingPlan.writes.length > 0 ? EMPTY_PLAN : yield* planLiveSlot(slot, baseSlot, context);
  return combinePlans([trackingPlan, plan, { writes: [], requeueAt: isOwnedSlot(slot) ? undefined : slot.end }]);
}

const getNames = (reservations: readonly Reservation[]): string[] => reservations.map(({ name }) => name);

/** Its keys are slot names. It also runs on unmanaged slots, to remove Berth's annotations from them. */
export const slotController: Controller = {
  name: "slot",
  isEnabled: () => true,
  mapEvent(event, ledger) {
    switch (event.type) {
      case "host":
        return isSameAvailability(event.before, event.after) ? NO_KEYS : getNames(ledger.getSlotsOnHost(event.name));
      case "vm":
        return getNames(ledger.getSlotsByVm(event.id));
      case "hold-released":
        return event.hold.slot ? [event.hold.slot] : NO_KEYS;
      case "slot": {
        // Another committed slot that lists one of this slot's VMs may have to remove it.
        const vmIds = event.slot.type === "committed" ? [...event.slot.allocations.keys()] : [];
        const otherSlots = vmIds.flatMap((vm) => ledger.getSlotsByVm(vm)).filter(({ type }) => type === "committed");
        return getNames([event.slot, ...otherSlots]);
      }
      default:
        return NO_KEYS;
    }
  },
  *reconcile(name, context) {
    const slot = context.ledger.getReservation(name);
    if (!slot || slot.type === "hold" || isTentative(slot)) return EMPTY_PLAN;
    const isManaged = context.settings.reconcile.manage.includes(slot.type === "committed" ? "slots" : "failover");
    if (isManaged) return yield* planSlot(slot, context);
    return slot.parseError ? EMPTY_PLAN : yield* planUnmanagedSlot(slot, context);
  },
};
