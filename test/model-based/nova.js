// A model of Nova and its users. Each operation sends a scheduling request, and then proceeds in simulated time.

import { toTimestamp } from "#berth/util/time.ts";
import { buildPoolSpec, buildSpec, storeCommitment } from "../support/commitments.js";
import { buildCommittedSlot, buildFailoverSlot, toUuid } from "../support/manifests.js";

const PROJECTS = ["a", "b", "c", "d"];
/** Two commitments of each project, so that one can succeed the other. With Nova's API, those of project "b" are pools. */
const COMMITMENT_NAMES = ["a-x", "a-y", "b-x", "b-y"];
/** Dates are multiples of this, so that one commitment often ends exactly when another starts. */
const PERIOD_MS = 120_000;
const VM_SIZES = [1, 1, 2, 2, 4, 4, 8];

export class SimulatedNova {
  /** The relative frequency of each operation, by method name. */
  static OPERATION_WEIGHTS = {
    createVm: 24,
    createBatch: 4,
    createServerGroup: 2,
    deleteVm: 30,
    migrateVm: 12,
    resizeVm: 10,
    failHost: 1,
    createSlot: 3,
    deleteSlot: 3,
    applyCommitment: 4,
    deleteCommitment: 1,
  };

  /** `{id, project, name, size, host, hasTask}` by ID. */
  vms = new Map();
  lastId = 0;

  constructor(simulation) {
    const { random, clock, openstack, hosts, store } = simulation;
    Object.assign(this, { simulation, random, clock, openstack, hosts, store });
  }

  sleepRandomly() {
    return this.clock.sleep(this.random.nextInteger(15_000));
  }

  updateVm(vm, fields) {
    Object.assign(vm, fields);
    this.openstack?.setServer(vm.id, {
      size: vm.size,
      name: vm.name,
      project: vm.project,
      host: vm.host?.name,
      hasTask: vm.hasTask,
    });
  }

  unregisterVm(vm) {
    this.vms.delete(vm.id);
    this.openstack?.serversById.delete(vm.id);
  }

  pickIdleVm() {
    return this.random.pickItem([...this.vms.values()].filter(({ hasTask, host }) => !hasTask && !host.isDown));
  }

  registerVm(template) {
    const { random } = this;
    const vm = {
      project: random.pickItem(PROJECTS),
      name: random.nextBoolean(0.2) ? "hana_x" : "g_x",
      size: random.pickItem(VM_SIZES),
      ...template,
      id: toUuid(++this.lastId),
    };
    this.vms.set(vm.id, vm);
    this.updateVm(vm, { hasTask: true });
    return vm;
  }

  /** Usually resolves to the first host of the response, and sometimes to an alternate or to undefined. */
  async claimHost(placement, sourceHostName) {
    if (!placement) return undefined;
    await this.sleepRandomly();
    const alternates = this.simulation.usesAlternates ? placement.hosts.filter((name) => name !== sourceHostName) : [];
    const name = this.random.nextBoolean(0.85) ? placement.host : this.random.pickItem([...alternates, undefined]);
    const host = this.hosts.get(name);
    const canClaim = host && !placement.isLost && !host.isDown && host.usedCores + placement.size <= host.size;
    if (canClaim && name === placement.host) placement.isClaimed = true;
    else this.simulation.abandonPlacements(placement);
    return canClaim ? host : undefined;
  }

  async bootVm(vm, placement) {
    const host = await this.claimHost(placement);
    if (!host) return this.unregisterVm(vm);
    host.setInstance(vm.id, { size: vm.size, active: true });
    return this.updateVm(vm, { host, hasTask: false });
  }

  async createVm() {
    const vm = this.registerVm();
    await this.bootVm(vm, await this.simulation.scheduleVm(vm));
  }

  async createBatch() {
    const { simulation } = this;
    const firstVm = this.registerVm();
    const vms = [firstVm, this.registerVm(firstVm), this.registerVm(firstVm)];
    const batch = { id: firstVm.id };
    const placements = [];
    for (const vm of vms) {
      const placement = await simulation.scheduleVm(vm, { batch }, placements.at(-1)?.hosts, placements);
      if (!placement) break;
      placements.push(placement);
    }
    const isComplete =
      placements.length === vms.length && (await simulation.requestAlternates(vms.at(-1), batch, placements));
    if (!isComplete) simulation.abandonPlacements(...placements);
    await Promise.all(vms.map((vm, index) => this.bootVm(vm, isComplete ? placements[index] : undefined)));
  }

  /** Creates the members concurrently, so that no request has another member's host in `group.hosts`. */
  async createServerGroup() {
    const vms = [this.registerVm(), this.registerVm(), this.registerVm()];
    const policy = this.random.pickItem(["affinity", "anti-affinity"]);
    const group = { id: vms[0].id, policy, members: vms.map(({ id }) => id), hosts: [], maxPerHost: 1 };
    const placements = await Promise.all(vms.map((vm) => this.simulation.scheduleVm(vm, { group })));
    this.simulation.oracle.checkGroupPolicy(policy, placements.filter(Boolean));
    await Promise.all(vms.map((vm, index) => this.bootVm(vm, placements[index])));
  }

  async deleteVm() {
    const vm = this.pickIdleVm();
    if (!vm) return;
    vm.host.removeInstance(vm.id);
    this.unregisterVm(vm);
  }

  async moveVm(vm, intent, size, onClaimed) {
    const source = vm.host;
    // Berth can detect a resize in place only through Nova's API.
    const ignoreHosts = intent === "resize" && this.openstack && this.random.nextBoolean(0.5) ? [] : [source.name];
    this.updateVm(vm, { hasTask: true });
    const requestFields = { intent, sourceHost: source.name, ignoreHosts };
    const placement = await this.simulation.scheduleVm({ ...vm, size }, requestFields);
    const target = await this.claimHost(placement, source.name);
    if (target) await onClaimed(source, target, placement);
    this.updateVm(vm, { hasTask: false });
  }

  async migrateVm() {
    const vm = this.pickIdleVm();
    if (!vm) return;
    await this.moveVm(vm, "live_migration", vm.size, async (source, target, placement) => {
      target.setInstance(vm.id, { size: vm.size, active: true });
      await this.sleepRandomly();
      const isAborted = this.random.nextBoolean(0.15);
      (isAborted ? target : source).removeInstance(vm.id);
      if (!isAborted) return this.updateVm(vm, { host: target });
      this.simulation.abandonPlacements(placement);
      // A delayed report of the aborted attempt would be indistinguishable from the landing of the next attempt.
      await target.waitForPendingReports();
    });
  }

  async resizeVm() {
    const vm = this.pickIdleVm();
    const size = this.random.pickItem(VM_SIZES);
    if (!vm) return;
    await this.moveVm(vm, "resize", size, async (source, target) => {
      source.setInstance(vm.id, { size: vm.size, active: false });
      target.setInstance(vm.id, { size, active: true });
      // The agent reports that the VM has started before Nova clears its task state.
      await target.waitForPendingReports();
      this.updateVm(vm, { host: target, size });
      await this.sleepRandomly();
      if (source !== target) source.removeInstance(vm.id);
      // Reports have no per-VM sizes, so a delayed report of the old instance would look like the VM's return.
      await source.waitForPendingReports();
    });
  }

  async failHost() {
    const host = this.random.pickItem([...this.hosts.values()]);
    const affectedVms = [...this.vms.values()].filter((vm) => vm.host === host);
    if (this.hosts.values().some(({ isDown }) => isDown)) return;
    if (host.instances.keys().some((vmId) => this.vms.get(vmId).hasTask)) return;
    host.isDown = true;
    await host.waitForPendingReports();
    if (this.random.nextBoolean(0.5)) host.setMaintenance("ha");
    for (const vm of this.random.shuffleItems(affectedVms)) {
      await this.moveVm(vm, "evacuate", vm.size, async (source, target) => {
        source.removeInstance(vm.id);
        target.setInstance(vm.id, { size: vm.size, active: true });
        this.updateVm(vm, { host: target });
      });
    }
    await this.clock.sleep(this.random.nextInteger(400_000));
    host.isDown = false;
    host.sendReport();
    await host.waitForPendingReports();
    host.setMaintenance(undefined);
  }

  async createSlot() {
    const { random } = this;
    const name = `slot-${++this.lastId}`;
    const vm = this.pickIdleVm();
    if (vm && !this.openstack && random.nextBoolean(0.4)) {
      const slot = buildFailoverSlot(name, undefined, vm.size);
      this.store.put({ ...slot, status: { failoverReservation: { allocations: { [vm.id]: vm.host.name } } } });
    } else {
      // An operator may choose the host.
      const targetHost = random.nextBoolean(0.2) ? random.pickItem([...this.hosts.keys()]) : undefined;
      const size = random.pickItem([4, 8, 12]);
      this.store.put(buildCommittedSlot(name, targetHost, size, { project: random.pickItem(PROJECTS), status: null }));
    }
  }

  async applyCommitment() {
    const { random, clock } = this;
    const name = random.pickItem(COMMITMENT_NAMES);
    const [project, position] = name.split("-");
    const getDate = (periodCount) => toTimestamp((Math.ceil(clock.now() / PERIOD_MS) + periodCount) * PERIOD_MS);
    const otherEnd = this.store.list("Commitment").get(`${project}-${position === "x" ? "y" : "x"}`)?.spec.end;
    const start = random.pickItem([undefined, getDate(0), otherEnd, otherEnd]);
    const end = random.nextBoolean(0.85) ? getDate(1 + random.nextInteger(4)) : undefined;
    const terms = { project, start, end, maxPerHost: random.pickItem([undefined, undefined, 1, 2]) };
    const isPool = this.openstack && project === "b";
    storeCommitment(
      this.store,
      name,
      isPool ? buildPoolSpec(4 + random.nextInteger(12), terms) : buildSpec(1 + random.nextInteger(4), terms),
    );
  }

  async deleteCommitment() {
    await this.store.remove("Commitment", this.random.pickItem(COMMITMENT_NAMES));
  }

  async deleteSlot() {
    const slots = [...this.store.list("Reservation").values()].filter(({ metadata }) =>
      metadata.name.startsWith("slot-"),
    );
    const { name, resourceVersion } = this.random.pickItem(slots)?.metadata ?? {};
    if (slots.length > 8) await this.store.remove("Reservation", name, resourceVersion);
  }
}
