// Moves slots off a host that cannot back them, and refills failover slots after an evacuation.

import type { Host } from "../../domain/host.ts";
import {
  type CommittedSlot,
  getCondition,
  getUnusableReason,
  hasEnded,
  isBound,
  isConditionTrue,
  isOwnedSlot,
  isTentative,
  type Slot,
} from "../../domain/reservation.ts";
import {
  addResources,
  isZero,
  type Resources,
  subtractClamped,
  sumResources,
  ZERO_RESOURCES,
} from "../../domain/resources.ts";
import { type HostUsage, isOversubscribed } from "../../ledger/host-usage.ts";
import { hasMassOutage } from "../../ledger/region-summary.ts";
import { isSlotUsage, type ReservationUsage } from "../../ledger/reservation-usage.ts";
import { forEachInTask, type Task } from "../../util/async/cooperative-tasks.ts";
import { EMPTY_MAP } from "../../util/collections/maps.ts";
import { markUnbacked, withoutCondition } from "../framework/conditions.ts";
import type { Controller } from "../framework/controller.ts";
import { debounceCommitmentWrites, NO_KEYS } from "../framework/controller.ts";
import {
  combinePlans,
  EMPTY_PLAN,
  type Plan,
  planUpdate,
  type ReconcileContext,
  type ReservationWrite,
} from "../framework/plan.ts";
import { hasUncheckedGrowth } from "../framework/slot-validation.ts";
import { FLAVOR_RECHECK_INTERVAL_MS, POLL_INTERVAL_MS } from "../slot/missing-vms.ts";
import { buildSlotRequest, getHostUnsuitableReason, HOST_UNSUITABLE_REASON } from "../slot/slot-request.ts";
import { RepairBuilder } from "./repair-builder.ts";
import { MAX_VICTIM_CANDIDATES, selectVictims, sortByDeficitReduction } from "./select-victims.ts";

/** The host may recover while a plan is applied. The writes re-enqueue the host for its remaining slots. */
const MAX_MOVES_PER_PLAN = 64;

interface HostFault {
  readonly reason: string;
  readonly message: string;
  /** The amount by which the host is oversubscribed. Undefined if the host is unusable. */
  readonly deficit?: Resources;
}

const USED_BY_EVACUATION_FAULT: HostFault = { reason: "UsedByEvacuation", message: "An evacuation has used its room" };

const isInvalid = (slot: CommittedSlot): boolean =>
  slot.invalidReason !== undefined || (!isConditionTrue(slot, "Ready") && getUnusableReason(slot) !== undefined);

function getHostFault(hostName: string, host: Host | undefined, usage: HostUsage): HostFault | undefined {
  if (!host) return { reason: "HostNotFound", message: `${hostName} has no Hypervisor` };
  if (host.outage) return { reason: "HostOutOfService", message: `${hostName} is out of service` };
  const departingSlots = usage.reservationUsages.filter(
    (reservationUsage) => isSlotUsage(reservationUsage) && reservationUsage.reservation.targetHost !== hostName,
  );
  const deficit = subtractClamped(
    ZERO_RESOURCES,
    addResources(usage.free, sumResources(departingSlots.map(({ blocked }) => blocked))),
  );
  return isZero(deficit)
    ? undefined
    : { reason: "HostOversubscribed", message: `${hostName} is oversubscribed`, deficit };
}

/** Whether `vm` may be running on the host. If the host has lost its status, `observedVmHosts` decides. */
const isVmPossiblyOnHost = (
  { name, vms, hasReported }: Host,
  vm: string,
  { observedVmHosts, staleHostsByVm }: CommittedSlot,
): boolean => (hasReported ? vms.has(vm) : observedVmHosts.get(vm) === name) && !staleHostsByVm.get(vm)?.includes(name);

function planUnbacked(
  { reservation: slot }: ReservationUsage<Slot>,
  { reason, message: cause }: HostFault,
  now: number,
): ReservationWrite[] {
  const message = `${cause}, and the slot cannot go elsewhere.`;
  return planUpdate(slot, markUnbacked(slot, reason, message, now), { reason: "Unbacked", message, isWarning: true });
}

/** Returns the fewest movable slots that cover `deficit`, or as much of it as possible. */
function* selectSlotsToMove(
  movableSlots: readonly ReservationUsage<Slot>[],
  deficit: Resources,
  builder: RepairBuilder,
): Task<readonly ReservationUsage<Slot>[]> {
  const candidates: ReservationUsage<Slot>[] = [];
  for (const reservationUsage of yield* sortByDeficitReduction(movableSlots, deficit)) {
    if (
      (yield* builder.findNewPlacement(reservationUsage)) &&
      candidates.push(reservationUsage) === MAX_VICTIM_CANDIDATES
    )
      break;
  }
  return selectVictims(candidates, deficit);
}

function* planSlotMoves(
  host: Host | undefined,
  reservationUsages: readonly ReservationUsage<Slot>[],
  fault: HostFault,
  context: ReconcileContext,
): Task<Plan> {
  const { deficit } = fault;
  const builder = new RepairBuilder(context);
  const hasVmOnHost = ({ reservation: slot, covered }: ReservationUsage<Slot>): boolean =>
    slot.type === "committed" &&
    (!isZero(covered) || [...slot.allocations.keys()].some((vm) => host && isVmPossiblyOnHost(host, vm, slot)));
  const idleSlots = yield* builder.filterIdleSlots(reservationUsages);
  const movableSlots = idleSlots.filter((reservationUsage) => !hasVmOnHost(reservationUsage));
  for (const reservationUsage of deficit ? yield* selectSlotsToMove(movableSlots, deficit, builder) : movableSlots) {
    if ((yield* builder.moveSlot(reservationUsage, fault.message)) && builder.writes.length === MAX_MOVES_PER_PLAN)
      break;
  }
  if (builder.writes.length > 0) return builder.plan;
  // On an oversubscribed host, a slot that is in use may become movable soon, so it is not marked Unbacked yet.
  const unbackedSlots = deficit ? idleSlots.filter(({ blocked }) => !isZero(blocked)) : reservationUsages;
  yield* forEachInTask(unbackedSlots, (reservationUsage) =>
    builder.writes.push(...planUnbacked(reservationUsage, fault, context.now)),
  );
  return builder.plan;
}

function* planRefill(
  hostName: string,
  reservationUsages: readonly ReservationUsage<Slot>[],
  context: ReconcileContext,
): Task<Plan> {
  const builder = new RepairBuilder(context);
  const isUsedByEvacuation = ({ reservation: slot, running }: ReservationUsage<Slot>): boolean =>
    slot.type === "failover" && slot.protectedVmHosts.size > 0 && !isZero(running);
  // Slots that are moving off the host still count here, because their move may be rolled back.
  const hasCapacity = !isOversubscribed(context.ledger.getHostUsage(hostName, context.now));
  const recoveredSlots = reservationUsages.filter(
    (reservationUsage) =>
      hasCapacity && !isUsedByEvacuation(reservationUsage) && isConditionTrue(reservationUsage.reservation, "Unbacked"),
  );
  yield* forEachInTask(recoveredSlots, ({ reservation: slot }) =>
    builder.writes.push(...planUpdate(slot, withoutCondition(slot, "Unbacked"))),
  );
  for (const reservationUsage of yield* builder.filterIdleSlots(reservationUsages.filter(isUsedByEvacuation))) {
    const slot = reservationUsage.reservation;
    if (
      slot.type === "failover" &&
      builder.hasCapacity(hostName, subtractClamped(slot.size, reservationUsage.blocked))
    ) {
      const refilledSlot = withoutCondition({ ...slot, evacuees: EMPTY_MAP }, "Unbacked");
      builder.changeSlot(slot, refilledSlot, "Refilled", "Made whole again after an evacuation.");
    } else if (!(yield* builder.moveSlot(reservationUsage, "an evacuation has used its room"))) {
      builder.writes.push(...planUnbacked(reservationUsage, USED_BY_EVACUATION_FAULT, context.now));
    }
  }
  return builder.plan;
}

/** Plans the moves once `fact` has been true for `repairGrace`, or immediately for a planned outage. */
function* planSlotMovesAfterGrace(
  fact: string,
  host: Host | undefined,
  reservationUsages: readonly ReservationUsage<Slot>[],
  fault: HostFault,
  context: ReconcileContext,
): Task<Plan> {
  const graceMs = host?.outage?.kind === "planned" ? 0 : context.settings.reconcile.repairGrace;
  const dueAt = context.getFirstSeenTime(fact) + graceMs;
  return context.now < dueAt
    ? { writes: [], requeueAt: dueAt }
    : yield* planSlotMoves(host, reservationUsages, fault, context);
}

interface Suitability {
  /** Why the slot's host does not suit it, if that is known. */
  readonly reason: string | undefined;
  readonly isAwaitingOpenStack: boolean;
}

function* checkSuitability(slot: Slot, context: ReconcileContext): Task<Suitability> {
  // The failover planner reassigns the VMs of its own slots individually.
  const shouldCheck = isBound(slot) && !(slot.type === "failover" && slot.isPlanned);
  const slotRequest = shouldCheck ? yield* buildSlotRequest(slot, slot.size, context) : undefined;
  const isAwaitingOpenStack = slotRequest?.isLookupPending || context.isOpenStackUnread;
  const reason = slotRequest && !isAwaitingOpenStack ? getHostUnsuitableReason(slot, slotRequest, context) : undefined;
  return { reason, isAwaitingOpenStack };
}

/** For a host in service: repairs each slot for which it is unsuitable separately, and the other slots together. */
function* planInServiceHostRepair(
  host: Host,
  reservationUsages: readonly ReservationUsage<Slot>[],
  fault: HostFault | undefined,
  context: ReconcileContext,
): Task<Plan> {
  const { now } = context;
  const [suitableSlots, plans]: [ReservationUsage<Slot>[], Plan[]] = [[], []];
  const suitabilityByKey = new Map<string, Suitability>();
  if (context.lookups)
    plans.push({
      writes: [],
      requeueAt: now + (context.isOpenStackUnread ? POLL_INTERVAL_MS : FLAVOR_RECHECK_INTERVAL_MS),
    });
  for (const reservationUsage of reservationUsages) {
    const slot = reservationUsage.reservation;
    // The slots of a Commitment that have one size also have the same requirements.
    const key =
      isOwnedSlot(slot) && isBound(slot) ? `${slot.commitmentUid} ${slot.size.cpu} ${slot.size.memory}` : slot.name;
    const suitability = suitabilityByKey.get(key) ?? (yield* checkSuitability(slot, context));
    suitabilityByKey.set(key, suitability);
    const { reason, isAwaitingOpenStack } = suitability;
    if (reason) {
      const unsuitableFault = { reason: HOST_UNSUITABLE_REASON, message: `${host.name} does not suit it (${reason})` };
      plans.push(
        yield* planSlotMovesAfterGrace(`unsuitable/${slot.name}`, host, [reservationUsage], unsuitableFault, context),
      );
    } else if (!isAwaitingOpenStack || getCondition(slot, "Unbacked")?.reason !== HOST_UNSUITABLE_REASON) {
      suitableSlots.push(reservationUsage);
    }
    yield;
  }
  // A move invalidates the plans for the other slots. Its write re-enqueues the host.
  const movePlan = plans.find(({ writes }) =>
    writes.some(({ before, after }) => before?.targetHost !== after?.targetHost),
  );
  if (movePlan) return movePlan;
  const suitableSlotsPlan = fault
    ? yield* planSlotMovesAfterGrace("host-fault", host, suitableSlots, fault, context)
    : yield* planRefill(host.name, suitableSlots, context);
  return combinePlans([...plans, suitableSlotsPlan]);
}

export function* planRepair(hostName: string, context: ReconcileContext): Task<Plan> {
  const { ledger, now } = context;
  const [host, usage] = [ledger.getHost(hostName), ledger.getHostUsage(hostName, now)];
  const isRepairable = (slot: Slot): boolean =>
    !slot.parseError &&
    !slot.isDeleting &&
    !hasUncheckedGrowth(slot) &&
    !(slot.type === "committed" && (isInvalid(slot) || isTentative(slot)));
  const reservationUsages = usage.reservationUsages
    .filter(isSlotUsage)
    .filter(({ reservation: slot }) => slot.targetHost === hostName && isRepairable(slot) && !hasEnded(slot, now));
  // No slot is moved off a host that is in service but has unknown capacity.
  if (reservationUsages.length === 0 || (host && !host.capacity && !host.outage)) return EMPTY_PLAN;
  const isServiceDown = host?.outage?.isServiceOutage && host.outage.kind === "down" && host.service?.state === "down";
  if (isServiceDown && hasMassOutage(host.attributes.zone, ledger.summary))
    return { writes: [], requeueAt: now + POLL_INTERVAL_MS };
  const fault = getHostFault(hostName, host, usage);
  if (host && !host.outage) return yield* planInServiceHostRepair(host, reservationUsages, fault, context);
  return fault ? yield* planSlotMovesAfterGrace("host-fault", host, reservationUsages, fault, context) : EMPTY_PLAN;
}

/** Its keys are host names. */
export const repairController: Controller = {
  name: "repair",
  isEnabled: ({ reconcile }) => reconcile.manage.includes("repair"),
  getDebounceMs: debounceCommitmentWrites,
  mapEvent: (event) => (event.type === "capacity" ? [event.host] : NO_KEYS),
  reconcile: planRepair,
};
