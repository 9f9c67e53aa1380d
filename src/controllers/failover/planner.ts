// Plans failover slots so that, after any N hosts of a zone fail, every protected VM can evacuate, in any order.

import type { Host } from "../../domain/host.ts";
import type { ServerCache } from "../../domain/openstack-cache.ts";
import { type FailoverSlot, hasEnded, type Slot } from "../../domain/reservation.ts";
import { compareResources, minResources, type Resources, sumResources } from "../../domain/resources.ts";
import { canFit } from "../../ledger/fit.ts";
import { forkContext, type SchedulingContext } from "../../ledger/scheduling-context.ts";
import { forEachInTask, sortInTask, type Task } from "../../util/async/cooperative-tasks.ts";
import { compareStrings } from "../../util/text-format.ts";
import type { Plan } from "../framework/plan.ts";
import type { Coverage } from "./coverage.ts";
import { findProtectedVms, type ProtectedVm } from "./protected-vms.ts";
import { planSlotWrites } from "./writes.ts";
import { type FailoverZone, ZonePlan } from "./zone-plan.ts";

/** How many of a zone's smallest slots `planZone` tries to merge into the other slots. */
const MAX_CONSOLIDATION_ATTEMPTS = 3;

const getSlotZone = ({ targetHost, zone }: Slot, { ledger }: SchedulingContext): string | undefined =>
  ledger.getHost(targetHost)?.attributes.zone ?? zone;

function* groupByZone(
  slots: readonly FailoverSlot[],
  hosts: readonly Host[],
  vms: readonly ProtectedVm[],
  context: SchedulingContext,
): Task<FailoverZone[]> {
  const zones = new Map<string | undefined, FailoverZone>();
  const getOrCreateZone = (name: string | undefined): FailoverZone =>
    zones.getOrInsertComputed(name, () => ({ name, hosts: [], vms: new Map(), slots: [], maxFailures: 1 }));
  yield* forEachInTask(hosts, ({ name, attributes }) => getOrCreateZone(attributes.zone).hosts.push(name));
  yield* forEachInTask(vms, (vm) => {
    const zone = getOrCreateZone(vm.host.attributes.zone);
    zone.vms.set(vm.id, vm);
    zone.maxFailures = Math.max(zone.maxFailures, vm.failureCount);
  });
  yield* forEachInTask(slots, (slot) => getOrCreateZone(getSlotZone(slot, context)).slots.push(slot));
  return [...zones.values()];
}

/**
 * As VMs are created and deleted, a plan can fragment into more slots than it needs. If it reserves more than twice the
 * lower bound, one of its smallest slots is removed, provided that the other slots can take its VMs.
 */
function* planZone(zone: FailoverZone, unknownVms: ReadonlySet<string>, context: SchedulingContext): Task<ZonePlan> {
  const plan = yield* new ZonePlan(zone, unknownVms, context).compute();
  const isFragmented = plan.reservedMemory > 2 * plan.demand.worstCase.memory;
  const hasPendingChanges = plan.unprotectedReasons.size > plan.missingSlotCount;
  if (!isFragmented || hasPendingChanges || zone.maxFailures > 1) return plan;
  const slotsByVmCount = plan.slots
    .filter((slot) => slot.stored && slot.mode === "mutable")
    .sort((a, b) => a.protectedVmHosts.size - b.protectedVmHosts.size);
  for (const { stored } of slotsByVmCount.slice(0, MAX_CONSOLIDATION_ATTEMPTS)) {
    const consolidatedPlan = yield* new ZonePlan(zone, unknownVms, context, stored).compute();
    if (
      consolidatedPlan.reservedMemory >= plan.reservedMemory ||
      consolidatedPlan.missingSlotCount > plan.missingSlotCount
    )
      continue;
    // The removed slot protects its VMs until the other slots list them, so they are not reported as unprotected.
    consolidatedPlan.unprotectedReasons = plan.unprotectedReasons;
    return consolidatedPlan;
  }
  return plan;
}

/** The per-resource minimum size of the VMs that are unprotected for lack of capacity. */
function getMinUnprotectedSize(plans: readonly ZonePlan[]): Resources | undefined {
  let minSize: Resources | undefined;
  for (const { unprotectedReasons } of plans) {
    for (const [{ size }, reason] of unprotectedReasons)
      if (reason === "no-room") minSize = minResources(minSize ?? size, size);
  }
  return minSize;
}

/** If `onlyZones` is set, the slots of other zones are not changed. */
export function* planFailover(
  liveContext: SchedulingContext,
  servers: ServerCache,
  onlyZones?: ReadonlySet<string | undefined>,
): Task<Plan & { coverage: Coverage }> {
  const context = forkContext(liveContext);
  const hosts = context.ledger.getHosts().filter(({ attributes }) => onlyZones?.has(attributes.zone) ?? true);
  const activeSlots = context.ledger
    .getReservations()
    .filter((slot) => slot.type === "failover")
    .filter((slot) => onlyZones?.has(getSlotZone(slot, context)) ?? true)
    .filter(
      (slot) => slot.targetHost !== undefined && !slot.parseError && !slot.isDeleting && !hasEnded(slot, context.now),
    );
  const slots = yield* sortInTask(
    activeSlots,
    (a, b) => compareResources(b.size, a.size) || compareStrings(a.name, b.name),
  );
  const { vms, unknownVms } = yield* findProtectedVms(slots, hosts, context, servers);
  const plans: ZonePlan[] = [];
  for (const zone of yield* groupByZone(slots, hosts, vms, context))
    plans.push(yield* planZone(zone, unknownVms, context));
  return {
    writes: yield* planSlotWrites(plans, context),
    requeueAt: plans
      .flatMap((plan) => plan.slots)
      .reduce((earliest, slot) => Math.min(earliest, slot.requeueAt), Infinity),
    wakeConditions: createCapacityWakeConditions(getMinUnprotectedSize(plans)),
    coverage: yield* computeCoverage(plans, unknownVms.size),
  };
}

/** Defined outside `planFailover`, so that the closure does not retain the zone plans and the forked ledger. */
const createCapacityWakeConditions = (size: Resources | undefined): Plan["wakeConditions"] =>
  size && [(host, { ledger, now }) => canFit(ledger.getHostUsage(host, now), size)];

function* computeCoverage(plans: readonly ZonePlan[], unknownVmCount: number): Task<Coverage> {
  const unprotected: Coverage["unprotected"][number][] = [];
  for (const { unprotectedReasons } of plans) {
    yield* forEachInTask(unprotectedReasons, ([{ id, host, flavor }, reason]) =>
      unprotected.push({ vm: id, host: host.name, flavor, reason }),
    );
  }
  const zones = plans.map(({ zone, demand }) => ({
    zone: zone.name,
    vms: zone.vms.size,
    slots: zone.slots.length,
    reserved: sumResources(zone.slots.map(({ size }) => size)),
    worstCaseDemand: demand.worstCase,
  }));
  return { zones, unprotected, unknownVmCount };
}
