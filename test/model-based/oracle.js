// Checks Berth's responses and writes without its ledger, from the stored objects, the hosts' reports and the earlier
// responses. All sizes are in cores.
import assert from "node:assert/strict";
import { ZERO_RESOURCES } from "#berth/domain/resources.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import { getCores, getPeakCores, matchesFlavor, sumBy } from "./commitment-oracle.js";
import { MAX_HYPERVISOR_WATCH_LAG_MS } from "./faults.js";

/**
 * The valid ways to count the usage of a host. An invariant is violated only if it is violated in all of them.
 *
 * - `chooseSize`: during a resize, a VM's reported size differs from the size that its slot has recorded.
 * - `countsInPlaceResize`: whether a VM that was resized in place counts in its new slot already.
 * - `departedVms`: with several replicas, a replica may or may not know yet that a VM has left the host.
 * - `isPooled`: whether what exceeds one of a project's slots counts against its others. It does not for a VM that runs
 *   on another host, or that the other slots are not for.
 */
const ACCOUNTING_MODES = [
  (reportedSize) => reportedSize,
  (reportedSize, recordedSize) => Math.min(reportedSize, recordedSize),
  (reportedSize, recordedSize, isActive) => (isActive ? reportedSize : recordedSize),
]
  .flatMap((chooseSize) => [false, true].map((countsInPlaceResize) => ({ chooseSize, countsInPlaceResize })))
  .flatMap((mode) => ["as reported", "excluded", "included"].map((departedVms) => ({ ...mode, departedVms })))
  .flatMap((mode) => [true, false].map((isPooled) => ({ ...mode, isPooled })));

const isConditionTrue = ({ conditions }, conditionType) =>
  conditions.some(({ type, status }) => type === conditionType && status === "True");
const isReadySlot = (reservation) =>
  reservation.type !== "hold" &&
  reservation.statusHost === reservation.targetHost &&
  isConditionTrue(reservation, "Ready");
const removeUncheckedGrowth = (slot) => ({ ...slot, ...slot.uncheckedGrowth });
const getAllocations = (reservation) => reservation.allocations ?? reservation.evacuees ?? new Map();

/**
 * A "placement" is a non-empty scheduling response. `scheduleVm` creates it, and `host` is its first host.
 */
export class Oracle {
  /** Placements whose VM has not been reported on `host` yet. */
  pendingPlacements = new Set();
  /** Placements that draw on a slot, until they are no longer pending and their hold is deleted. */
  slotPlacements = new Set();
  /** Placements that were returned without a stored hold. `storedAt` is when the hold was stored or lost. */
  unpersistedPlacements = new Set();
  slotDeletionTimes = new Map();
  /** By host name, when a slot there last took capacity without a check. */
  uncheckedIncreaseTimes = new Map();
  /** By host name, the names of the slots whose status write was pending at that time. */
  slotsWithStaleCheck = new Map();
  slotCheckCount = 0;
  ownerCheckCount = 0;
  reservationsByManifest = new WeakMap();

  constructor(store, hosts, now, hasWatchLag) {
    Object.assign(this, { store, hosts, now, hasWatchLag });
  }

  getReservations() {
    return Array.from(this.store.list("Reservation").values(), (manifest) =>
      this.reservationsByManifest.getOrInsertComputed(manifest, parseReservation),
    );
  }

  removeLandedPlacements() {
    for (const placement of this.pendingPlacements) {
      const instance = this.hosts.get(placement.host).reportedInstances.get(placement.vm);
      if (instance?.active && instance.size === placement.size && placement.isClaimed)
        this.pendingPlacements.delete(placement);
    }
    for (const placement of this.slotPlacements) {
      if (!this.pendingPlacements.has(placement) && !this.store.list("Reservation").has(placement.hold))
        this.slotPlacements.delete(placement);
    }
  }

  getCountedInstances(host, { departedVms }) {
    if (!this.hasWatchLag || departedVms === "as reported") return host.reportedInstances;
    if (departedVms === "excluded")
      return new Map(host.reportedInstances.entries().filter(([vmId]) => host.instances.has(vmId)));
    const recentlyRemoved = host.removedInstances
      .entries()
      .filter(([, { removedAt }]) => removedAt > this.now() - MAX_HYPERVISOR_WATCH_LAG_MS);
    return new Map(Iterator.concat(recentlyRemoved, host.reportedInstances));
  }

  getSlotUsage(slot, host, mode = ACCOUNTING_MODES[0]) {
    const { chooseSize, countsInPlaceResize } = mode;
    const allocations = getAllocations(slot);
    const instances = this.getCountedInstances(host, mode);
    const countsInSlot = ({ vm, size, isInPlace }) =>
      !isInPlace || (countsInPlaceResize && instances.get(vm)?.size === size);
    const placedSizes = new Map(
      this.slotPlacements
        .values()
        .filter((placement) => placement.slot === slot.name && countsInSlot(placement))
        .map(({ vm, size }) => [vm, size]),
    );
    // A hold that was stored or released too late has no placement, but still adds its VM to its slot.
    const landedHoldVms = this.getReservations()
      .filter(
        (hold) =>
          hold.slot === slot.name &&
          !hold.sourceHosts.includes(host.name) &&
          instances.get(hold.vm)?.size === getCores(hold),
      )
      .map(({ vm }) => vm);
    return sumBy(new Set([...allocations.keys(), ...placedSizes.keys(), ...landedHoldVms]), (vmId) => {
      const reportedSize = instances.get(vmId)?.size;
      // A delayed report may list a returning VM with the size that it had when it last ran on this host.
      if (!allocations.has(vmId))
        return chooseSize(reportedSize ?? 0, placedSizes.get(vmId) ?? reportedSize ?? 0, true);
      const recordedSize = getCores(allocations.get(vmId));
      if (reportedSize !== undefined)
        return chooseSize(reportedSize, recordedSize, host.instances.get(vmId)?.active === true);
      return (slot.observedVmHosts?.get(vmId) ?? host.name) === host.name ? 0 : recordedSize;
    });
  }

  /** The sum of the host's instances, its pending placements and the unused part of its ready slots. */
  getHostDemand(host, mode = ACCOUNTING_MODES[0]) {
    const instances = this.getCountedInstances(host, mode);
    // A delayed report may still list a VM that is returning to the host. That VM counts only once.
    const placements = [...this.pendingPlacements].filter(
      (placement) => placement.host === host.name && (placement.isInPlace || !instances.has(placement.vm)),
    );
    const slots = this.getReservations()
      .filter((reservation) => reservation.targetHost === host.name && isReadySlot(reservation))
      .map(removeUncheckedGrowth);
    const getPendingCores = ({ name }) => sumBy(placements, ({ slot, size }) => (slot === name ? size : 0));
    const getUsedCores = (slot) => {
      const usedCores = this.getSlotUsage(slot, host, mode) + getPendingCores(slot);
      return mode.isPooled ? usedCores : Math.min(usedCores, getCores(slot));
    };
    // The hold of a deleted slot draws on a slot of one of its project's commitments.
    const getOrphanedCores = (group) =>
      mode.isPooled && group.some(({ commitmentUid }) => commitmentUid)
        ? sumBy(this.slotPlacements, ({ host: hostName, project, slot, size }) =>
            hostName === host.name && project === group[0].project && !slots.some(({ name }) => name === slot)
              ? size
              : 0,
          )
        : 0;
    const slotGroups = Map.groupBy(slots, (slot) => (slot.type === "committed" ? slot.project : slot));
    const unusedSlotCores = sumBy(slotGroups.values(), (group) =>
      Math.max(0, getPeakCores(group) - sumBy(group, getUsedCores) - getOrphanedCores(group)),
    );
    return sumBy(instances.values(), ({ size }) => size) + sumBy(placements, ({ size }) => size) + unusedSlotCores;
  }

  /** The result of `getHostDemand` if `placement` had not been made. */
  getHostDemandWithout(placement, host, mode) {
    const placementSets = [this.pendingPlacements, this.slotPlacements].filter((placements) =>
      placements.delete(placement),
    );
    const demand = this.getHostDemand(host, mode);
    for (const placements of placementSets) placements.add(placement);
    return demand;
  }

  /** Other slots block more, without a check, when a slot that shares their capacity leaves or gets other dates. */
  recordSharingChange(previous, slot) {
    if (previous?.type !== "committed" || !previous.statusHost) return;
    const isUnchanged = ["targetHost", "statusHost", "start", "end"].every(
      (field) => previous[field] === slot?.[field],
    );
    const isSibling = (other) =>
      other.type === "committed" &&
      other.name !== previous.name &&
      other.project === previous.project &&
      other.targetHost === previous.statusHost;
    if (!isUnchanged && this.getReservations().some(isSibling)) this.recordUncheckedIncrease(previous.statusHost);
  }

  recordUncheckedIncrease(hostName) {
    this.uncheckedIncreaseTimes.set(hostName, this.now());
    const pendingReservations = this.getReservations().filter(
      (other) => other.targetHost === hostName && (!isReadySlot(other) || other.uncheckedGrowth),
    );
    this.slotsWithStaleCheck.set(hostName, new Set(pendingReservations.map(({ name }) => name)));
  }

  /** The committed slots that have the project and the host of `slot`. */
  getProjectSlots({ project, targetHost }) {
    return this.getReservations().filter(
      (other) => other.type === "committed" && other.project === project && other.targetHost === targetHost,
    );
  }

  /** Yields the names of the cases of sharing that a write exercises, to count them. */
  *classifySlotWrite(previous, slot) {
    if (slot?.type !== "committed" || !isReadySlot(slot)) return;
    const hostSlots = this.getProjectSlots(slot);
    const isNew = !previous?.statusHost;
    const hasNewVm = slot.allocations.size > (previous?.allocations.size ?? 0);
    if (isNew && slot.flavorPatterns) yield "pool slot";
    if (isNew && getPeakCores(hostSlots) < sumBy(hostSlots, getCores)) yield "successor slot";
    if (hasNewVm && hostSlots.length > 1 && sumBy(slot.allocations.values(), getCores) > getCores(slot))
      yield "overflow";
  }

  /** Whether the hold of a placement on the host was missing from the store at any time since `startTime`. */
  hadUnpersistedHold(hostName, startTime) {
    return this.unpersistedPlacements.values().some(({ host, storedAt }) => host === hostName && storedAt >= startTime);
  }

  checkGroupPolicy(policy, placements) {
    if (placements.some(({ isUnpersisted }) => isUnpersisted)) return;
    const hostCount = new Set(placements.map(({ host }) => host)).size;
    assert.ok(
      policy === "affinity" ? hostCount <= 1 : hostCount === placements.length,
      `${policy} violated: VMs ${placements.map(({ vm }) => vm)} are on ${hostCount} hosts`,
    );
  }

  /** Checks the stored change from `previous` to `slot`. Berth may have validated it as early as `earliestCheckAt`. */
  checkSlotWrite(previous, slot, earliestCheckAt) {
    const host = this.hosts.get(slot.targetHost);
    // Two changes take capacity without a check: a slot regains the share of a deleted VM that ran on another host, and
    // an operator targets a full host. Either can occur between a hold's check and its response, or between another
    // slot's check and its status write.
    const hasStaleCheck = this.slotsWithStaleCheck.get(slot.targetHost)?.delete(slot.name);
    const hasRegainedShare = previous?.observedVmHosts
      ?.entries()
      .some(([vmId, hostName]) => hostName !== slot.targetHost && !slot.allocations.has(vmId));
    const isUnbacked = isConditionTrue(slot, "Unbacked");
    if (hasRegainedShare || (isUnbacked && previous && !isReadySlot(previous)))
      this.recordUncheckedIncrease(slot.targetHost);
    // A slot whose move is rolled back has been on this host all along.
    const wasOnHost = previous && isReadySlot({ ...previous, targetHost: slot.targetHost });
    const hasGrown = !wasOnHost || getCores(removeUncheckedGrowth(slot)) > getCores(removeUncheckedGrowth(previous));
    // A slot that follows a VM needs no capacity if its VMs fill it. If that VM has just been deleted, the slot regains
    // its share without a check.
    const allocatedCores = sumBy(slot.observedVmHosts?.keys() ?? [], (vmId) =>
      getCores(slot.allocations.get(vmId) ?? { size: ZERO_RESOURCES }),
    );
    if (!isReadySlot(slot) || !hasGrown || getCores(slot) <= allocatedCores) return;
    if (hasStaleCheck || isUnbacked || this.hadUnpersistedHold(host.name, earliestCheckAt)) return;
    const isWithinCapacity = ACCOUNTING_MODES.some((mode) => this.getHostDemand(host, mode) <= host.size);
    const otherSlots = this.getProjectSlots(slot).filter(({ name }) => name !== slot.name);
    const addedCores = getPeakCores([...otherSlots, slot]) - getPeakCores(otherSlots);
    assert.ok(
      isWithinCapacity || addedCores <= this.getSlotUsage(slot, host),
      `double allocation: slot ${slot.name} raises the demand on ${host.name} to ${this.getHostDemand(host)} of ${host.size} cores`,
    );
    this.slotCheckCount++;
  }

  /** Records the placement, and checks that its host has the capacity for it. */
  checkPlacement(placement, request, requestedAt) {
    const host = this.hosts.get(placement.host);
    if (placement.isUnpersisted) this.unpersistedPlacements.add(placement);
    this.pendingPlacements.add(placement);
    if (placement.slot) this.slotPlacements.add(placement);
    const slot = this.getReservations().find(({ name }) => name === placement.slot);
    const isOwner =
      slot?.type === "failover"
        ? request.intent === "evacuate" && slot.protectedVmHosts.has(request.vm)
        : slot?.project === request.project && matchesFlavor(slot, request.flavor);
    // A VM may be removed from a failover slot between the check of its hold and the response.
    assert.ok(
      !slot || isOwner || (request.intent === "evacuate" && slot.type === "failover" && requestedAt < this.now()),
      `double allocation: VM ${request.vm} draws on slot ${placement.slot}, which it does not own`,
    );
    // The capacity belonged to the slot when the hold was checked, and an operator has deleted the slot since.
    if (this.slotDeletionTimes.get(placement.slot) >= requestedAt) return;
    if (this.hasWatchLag && this.uncheckedIncreaseTimes.get(host.name) >= requestedAt) return;
    const isWithinCapacity = (mode) => {
      const demand = this.getHostDemand(host, mode);
      return demand <= host.size || demand <= this.getHostDemandWithout(placement, host, mode);
    };
    if (this.hadUnpersistedHold(host.name, requestedAt) || ACCOUNTING_MODES.some(isWithinCapacity)) return;
    assert.fail(
      `double allocation: ${request.intent} of VM ${request.vm} raises the demand on ${host.name} ` +
        `from ${this.getHostDemandWithout(placement, host)} to ${this.getHostDemand(host)} of ${host.size} cores`,
    );
  }

  /**
   * Checks that `acceptedHosts` has each offered host on which the VM fits into its committed slots together, or into one
   * of its failover slots. Slots whose names are in `pendingWrites` give no credit.
   */
  checkOwnerAccess(request, offeredHosts, acceptedHosts, pendingWrites) {
    const reservations = this.getReservations();
    const requestedCores = getCores({ size: request.demand });
    const givesCredit = (slot) =>
      isReadySlot(slot) &&
      !slot.uncheckedGrowth &&
      !pendingWrites.has(slot.name) &&
      (slot.start ?? 0) <= this.now() &&
      // A VM that counts in the slot while it runs on another host has used its share already.
      (slot.observedVmHosts?.get(request.vm) ?? slot.targetHost) === slot.targetHost;
    for (const host of offeredHosts.map((name) => this.hosts.get(name)).filter(({ maintenance }) => !maintenance)) {
      const hostReservations = reservations.filter(({ targetHost }) => targetHost === host.name);
      const holds = hostReservations.filter(({ type }) => type === "hold");
      const getUsedCores = (slots) => {
        const isDrawing = (hold) =>
          slots.some(
            (slot) =>
              hold.slot === slot.name ||
              getAllocations(slot).has(hold.vm) ||
              (hold.slot && hold.project === slot.project),
          );
        return (
          sumBy(slots, (slot) => sumBy(getAllocations(slot).values(), getCores)) +
          sumBy(holds.filter(isDrawing), getCores)
        );
      };
      const projectSlots = hostReservations.filter(
        ({ type, project }) => type === "committed" && project === request.project,
      );
      const usableSlots = projectSlots.filter((slot) => givesCredit(slot) && matchesFlavor(slot, request.flavor));
      // Until a slot that is past its end has been deleted, its successor has only the capacity that exceeds it.
      const expiredCores = sumBy(
        reservations.filter(
          ({ commitmentUid, project, statusHost, targetHost }) =>
            commitmentUid && project === request.project && [statusHost, targetHost].includes(host.name),
        ),
        (slot) => (slot.end <= this.now() ? getCores(slot) : 0),
      );
      const failoverSlots = hostReservations.filter(
        (slot) => request.intent === "evacuate" && slot.protectedVmHosts?.has(request.vm) && givesCredit(slot),
      );
      const creditCores = Math.max(
        sumBy(usableSlots, getCores) - expiredCores - getUsedCores(projectSlots),
        ...failoverSlots.map((slot) => getCores(slot) - getUsedCores([slot])),
      );
      const unobservedCores = sumBy(hostReservations, (reservation) =>
        sumBy(reservation.allocations ?? [], ([vmId, allocation]) =>
          reservation.observedVmHosts.has(vmId) ? 0 : getCores(allocation),
        ),
      );
      const reportedCores = sumBy(host.reportedInstances.values(), ({ size }) => size);
      const unusedCores = host.size - reportedCores - sumBy(holds, getCores) - unobservedCores;
      if (requestedCores > creditCores || requestedCores > unusedCores) continue;
      assert.ok(
        acceptedHosts.includes(host.name),
        `owner refused: ${request.intent} of VM ${request.vm} fits into its slots on ${host.name}`,
      );
      this.ownerCheckCount++;
    }
  }

  /** Checks the stored objects after all operations have ended. `getActualHost` maps a VM ID to a host name. */
  checkConvergence(getActualHost) {
    for (const { name, type, allocations, observedVmHosts, protectedVmHosts } of this.getReservations()) {
      assert.notEqual(type, "hold", `not converged: hold ${name} still exists`);
      if (type === "committed")
        assert.deepEqual(
          [...allocations.keys()].sort(),
          [...observedVmHosts.keys()].sort(),
          `not converged: the spec and the status of slot ${name} list different VMs`,
        );
      for (const [vmId, hostName] of observedVmHosts ?? protectedVmHosts) {
        const actualHost = getActualHost(vmId);
        assert.equal(
          hostName,
          actualHost,
          `not converged: slot ${name} has VM ${vmId} on ${hostName}, but it runs on ${actualHost}`,
        );
      }
    }
  }
}
