// The chaos run's model of Nova and the host agents, and its oracle. It derives each host's VMs from responses only.
import { buildNovaBody } from "../../test/support/bodies.js";
import { RESERVATIONS_PATH } from "../../test/support/control-plane.js";
import { buildCommittedSlot, buildHost, OTHER_PROJECT, OWNER_PROJECT, toUuid } from "../../test/support/manifests.js";

const HOST_NAMES = ["h1", "h2", "h3", "h4"];
const HOST_SIZE = 40;
const SLOT_SIZE = 16;
const VM_SIZE = 2;
const BOOT_DURATION_MS = 1500;
const VM_LIFETIME_MS = 6000;
const NOVA_TIMEOUT_MS = 10_000;

/** The size of the other project's VMs, plus the part of the owner's VMs that exceeds the slot. */
function getUsageOutsideSlot(vms) {
  const ownerUsage = vms.filter(({ isOwnerVm }) => isOwnerVm).length * VM_SIZE;
  return vms.length * VM_SIZE - Math.min(ownerUsage, SLOT_SIZE);
}

export class ChaosRegion {
  counters = {
    responses: 0,
    holds: 0,
    unpersisted: 0,
    errors: 0,
    lostHolds: 0,
    doubleAllocations: 0,
    exemptAllocations: 0,
  };
  /**
   * `{host, isOwnerVm, requestedAt, respondedAt, storedAt, wasErased, isRunning}` by VM ID. `storedAt` is the time from
   * which other replicas can see the hold: 0 if it was stored before the response, and Infinity while it is not stored.
   */
  vms = new Map();
  /** The IDs of the VMs whose request is in flight. */
  pendingVmIds = new Set();
  /** By host name, the serialized VMs of the last report. */
  lastReports = new Map();
  requestCount = 0;

  constructor(controlPlane) {
    this.controlPlane = controlPlane;
  }

  createObjects() {
    return this.controlPlane.create(
      ...HOST_NAMES.flatMap((name) => [
        buildHost(name, { size: HOST_SIZE }),
        buildCommittedSlot(`slot-${name}`, name, SLOT_SIZE),
      ]),
    );
  }

  /** The requests far exceed the hosts' capacity, so the replicas always compete for the last free capacity. */
  async scheduleVm(replica) {
    const vmId = toUuid(++this.requestCount);
    const isOwnerVm = this.requestCount % 4 === 0;
    const requestedAt = performance.now();
    const { interruptionCount } = replica;
    this.pendingVmIds.add(vmId);
    try {
      const body = buildNovaBody(HOST_NAMES, {
        vm: vmId,
        size: VM_SIZE,
        project: isOwnerVm ? OWNER_PROJECT : OTHER_PROJECT,
      });
      const response = await fetch(`${replica.url}/scheduler`, {
        method: "POST",
        body: JSON.stringify(body),
        signal: AbortSignal.timeout(NOVA_TIMEOUT_MS),
      });
      if (response.status !== 200) throw new Error(`/scheduler responded with ${response.status}`);
      const [host] = (await response.json()).hosts;
      const isUnpersisted = response.headers.has("x-berth-from-memory");
      const respondedAt = performance.now();
      this.counters.responses++;
      if (isUnpersisted) this.counters.unpersisted++;
      if (!host) return;
      const wasErased = requestedAt < this.restoredAt && respondedAt > this.backedUpAt;
      const storedAt = isUnpersisted || wasErased ? Infinity : 0;
      this.checkPlacement(vmId, { host, isOwnerVm, requestedAt, respondedAt, wasErased, storedAt });
    } catch (error) {
      if (replica.interruptionCount !== interruptionCount) return;
      this.counters.errors++;
      console.log(`ERROR from ${replica.url}: ${error.message} ${error.cause?.message ?? ""}`);
    } finally {
      this.pendingVmIds.delete(vmId);
    }
  }

  /** Records the VM. The guarantee exempts a double allocation that involves a hold that was not stored in time. */
  checkPlacement(vmId, vm) {
    const hostVms = [...this.vms.values()].filter(({ host }) => host === vm.host);
    const exceedsCapacity = (otherVms) =>
      getUsageOutsideSlot([...otherVms, vm]) > Math.max(getUsageOutsideSlot(otherVms), HOST_SIZE - SLOT_SIZE);
    this.vms.set(vmId, vm);
    this.counters.holds++;
    if (!exceedsCapacity(hostVms)) return;
    if (vm.storedAt > 0 || !exceedsCapacity(hostVms.filter(({ storedAt }) => storedAt < vm.requestedAt)))
      this.counters.exemptAllocations++;
    else console.log(`DOUBLE ALLOCATION (${++this.counters.doubleAllocations}): ${vmId} on ${vm.host}`);
  }

  /** A restore of etcd erases every hold that was stored after `backedUpAt`. */
  onRestoreStarted(backedUpAt) {
    Object.assign(this, { backedUpAt, restoredAt: Infinity });
    for (const vm of this.vms.values()) {
      if (vm.respondedAt > backedUpAt || vm.storedAt > backedUpAt)
        Object.assign(vm, { wasErased: true, storedAt: Infinity });
    }
  }

  onRestoreFinished() {
    this.restoredAt = performance.now();
    this.lastReports.clear();
  }

  /** Checks the holds of the booting VMs, starts and deletes VMs by age, and sends the hosts' reports. */
  async updateVms() {
    const startedAt = performance.now();
    const holds = (await this.controlPlane.list(RESERVATIONS_PATH)).filter(({ spec }) => spec.inFlightReservation);
    const holdKeys = new Set(holds.map(({ spec }) => `${spec.inFlightReservation.vmID} ${spec.targetHost}`));
    for (const [vmId, vm] of this.vms) {
      if (vm.isRunning || vm.respondedAt > startedAt) continue;
      if (holdKeys.has(`${vmId} ${vm.host}`))
        vm.storedAt = vm.wasErased ? Infinity : Math.min(vm.storedAt, performance.now());
      else if (vm.storedAt === 0) console.log(`HOLD LOST (${++this.counters.lostHolds}): ${vmId} on ${vm.host}`);
      vm.isRunning = startedAt - vm.respondedAt > BOOT_DURATION_MS;
    }
    for (const [vmId, vm] of this.vms) if (startedAt - vm.respondedAt > VM_LIFETIME_MS) this.vms.delete(vmId);
    for (const name of HOST_NAMES) await this.sendReport(name);
    // With access to Nova's API, Berth would delete the holds of deleted VMs itself.
    for (const { metadata, spec } of holds) {
      const vmId = spec.inFlightReservation.vmID;
      if (this.vms.has(vmId) || this.pendingVmIds.has(vmId)) continue;
      await this.controlPlane
        .sendRequest("DELETE", `${RESERVATIONS_PATH}/${metadata.name}`)
        .catch((error) => error.status === 404 || Promise.reject(error));
    }
  }

  async sendReport(hostName) {
    const vmSizes = [...this.vms].filter(([, vm]) => vm.isRunning && vm.host === hostName).map(([id]) => [id, VM_SIZE]);
    if (this.lastReports.get(hostName) === vmSizes.join()) return;
    await this.controlPlane.patchStatus(buildHost(hostName, { size: HOST_SIZE, vms: Object.fromEntries(vmSizes) }));
    this.lastReports.set(hostName, vmSizes.join());
  }
}
