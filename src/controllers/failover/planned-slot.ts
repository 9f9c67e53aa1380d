// The mutable state of a failover slot during planning.

import { type FailoverSlot, isConditionTrue } from "../../domain/reservation.ts";
import {
  addResources,
  fitsWithin,
  isZero,
  maxResources,
  minResources,
  type Resources,
  subtractClamped,
  ZERO_RESOURCES,
} from "../../domain/resources.ts";
import { isOversubscribed } from "../../ledger/host-usage.ts";
import { isSlotUsage } from "../../ledger/reservation-usage.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { getInUseDeadline } from "../slot/in-use.ts";
import { POLL_INTERVAL_MS } from "../slot/missing-vms.ts";
import { FailoverDemand } from "./demand.ts";
import type { ProtectedVm } from "./protected-vms.ts";

/** Keeps a slot's object well below etcd's limit of 1.5 MiB. */
const MAX_VMS_PER_SLOT = 8000;

/**
 * The changes that the planner may make to a slot.
 * - `mutable`: any change.
 * - `grow-only`: the slot must not shrink, but may take more VMs.
 * - `read-only`: none. The slot is being drawn on or moved, its host has a fault, or it is not owned.
 *   It still counts as protection.
 * - `lost`: its host is permanently unavailable. The slot does not count, and is deleted once its VMs have other slots.
 */
type PlannedSlotMode = "mutable" | "grow-only" | "read-only" | "lost";

export class PlannedSlot {
  /** The VMs to list, with their hosts. */
  readonly protectedVmHosts = new Map<string, string>();
  readonly demand: FailoverDemand;
  /** The hosts of the listed VMs whose size is unknown. */
  readonly hostsWithUnknownVms = new Set<string>();
  mode: PlannedSlotMode = "mutable";
  size: Resources = ZERO_RESOURCES;
  /** The resources that an evacuation could draw from the slot now. */
  usableResources: Resources = ZERO_RESOURCES;
  isOwned = true;
  requeueAt = Infinity;
  readonly host: string;
  readonly stored: FailoverSlot | undefined;

  /** `stored` is undefined for a slot that this plan creates. */
  constructor(host: string, stored: FailoverSlot | undefined, maxFailures: number) {
    this.host = host;
    this.stored = stored;
    this.demand = new FailoverDemand(maxFailures);
  }

  get finalSize(): Resources {
    return this.mode === "mutable" ? minResources(this.size, this.demand.worstCase) : this.size;
  }

  /** Whether the worst-case demand of its VMs fits now, before the plan is applied. */
  get isDemandCovered(): boolean {
    return fitsWithin(this.demand.worstCase, this.usableResources);
  }

  /** Returns the additional resources that the slot needs to protect `vm`, or undefined if it cannot take `vm`. */
  getRequiredGrowth(vm: ProtectedVm): Resources | undefined {
    if (this.mode === "read-only" || this.mode === "lost" || this.protectedVmHosts.size >= MAX_VMS_PER_SLOT)
      return undefined;
    if (this.hostsWithUnknownVms.size > 0 && (vm.failureCount > 1 || this.hostsWithUnknownVms.has(vm.host.name)))
      return undefined;
    return subtractClamped(this.demand.getWorstCaseWith(vm), this.size);
  }

  add(vm: ProtectedVm, growth: Resources = ZERO_RESOURCES): void {
    this.protectedVmHosts.set(vm.id, this.stored?.protectedVmHosts.get(vm.id) ?? vm.host.name);
    this.demand.add(vm);
    this.size = addResources(this.size, growth);
  }
}

/** Creates the initial planning state of a stored slot: its `size` and `mode` are set, and it has no VMs yet. */
export function createPlannedSlot(
  slot: FailoverSlot,
  maxFailures: number,
  unknownVms: ReadonlySet<string>,
  context: SchedulingContext,
): PlannedSlot {
  const { ledger, settings, now } = context;
  const plannedSlot = new PlannedSlot(slot.targetHost ?? "", slot, maxFailures);
  const [host, usage] = [ledger.getHost(plannedSlot.host), ledger.getHostUsage(plannedSlot.host, now)];
  const reservationUsage = ledger.getReservationUsage(slot, now);
  plannedSlot.size = slot.size;
  plannedSlot.isOwned = slot.isPlanned || settings.failover.adopt;
  for (const [vm, recordedHost] of slot.protectedVmHosts)
    if (unknownVms.has(vm)) plannedSlot.hostsWithUnknownVms.add(recordedHost);
  const isHostUnavailable = !host || host.outage !== undefined;
  const isUnbacked = isConditionTrue(slot, "Unbacked");
  if (
    isHostUnavailable ||
    !host?.capacity ||
    slot.uncheckedGrowth ||
    !reservationUsage ||
    !isSlotUsage(reservationUsage) ||
    reservationUsage.state !== "bound"
  ) {
    plannedSlot.mode = isHostUnavailable && isUnbacked ? "lost" : "read-only";
    return plannedSlot;
  }
  const backedResources = maxResources(
    addResources(reservationUsage.credit, minResources(usage.free, ZERO_RESOURCES)),
    ZERO_RESOURCES,
  );
  const inUseDeadline = getInUseDeadline(reservationUsage, context);
  const isDrawnOn = !isZero(reservationUsage.pending) || !isZero(reservationUsage.running);
  plannedSlot.usableResources = backedResources;
  plannedSlot.requeueAt = inUseDeadline ?? Infinity;
  if (!plannedSlot.isOwned || (slot.start ?? now) > now) {
    plannedSlot.mode = "read-only";
  } else if (inUseDeadline !== undefined || plannedSlot.hostsWithUnknownVms.size > 0) {
    plannedSlot.mode = isDrawnOn || isOversubscribed(usage) ? "read-only" : "grow-only";
  } else if (isUnbacked || slot.protectedVmHosts.size === 0) {
    // The repair controller found no host for the full size, so shrink the slot to what its current host backs.
    plannedSlot.size = backedResources;
  } else if (isDrawnOn || isOversubscribed(usage)) {
    // Let the repair controller act first. Poll, because the host may recover without an event for the planner.
    plannedSlot.mode = "read-only";
    plannedSlot.requeueAt = now + POLL_INTERVAL_MS;
  }
  return plannedSlot;
}
