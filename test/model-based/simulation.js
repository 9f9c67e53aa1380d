import assert from "node:assert/strict";
import { createVmRequest } from "#berth/domain/request.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import { decidePlacement } from "#berth/scheduler/decide.ts";
import { buildFullResponse } from "#berth/scheduler/response.ts";
import { SCHEDULING_TIMEOUT_MS } from "#berth/services/scheduling/replica-router.ts";
import { ClientDisconnectedError } from "#berth/services/scheduling/request.ts";
import { Random } from "#berth/util/random.ts";
import { FakeClock } from "../support/clock.js";
import { RESOURCE_GROUP, toSize } from "../support/manifests.js";
import { FakeOpenStack, getReservationVersions, loadSettings } from "../support/test-cluster.js";
import { checkCommitments } from "./commitment-oracle.js";
import { FAULTS } from "./faults.js";
import { SimulatedHost } from "./hosts.js";
import { SimulatedNova } from "./nova.js";
import { Oracle } from "./oracle.js";
import { SimulatedProcess } from "./replica.js";
import { SharedStore } from "./shared-store.js";

const MINUTE_MS = 60_000;
const NOVA_TIMEOUT_MS = 10_000;
const HOST_COUNT = 6;
const STEPS_PER_SEED = 1000;

const createSettings = (ttl) =>
  loadSettings({ holds: { ttl }, failover: { flavors: { "hana_*": 1 } }, history: { size: 0 } });
const SINGLE_REPLICA_SETTINGS = createSettings("3m");
const MULTI_REPLICA_SETTINGS = createSettings("6m");
const WEIGHTED_OPERATIONS = Object.entries(SimulatedNova.OPERATION_WEIGHTS).flatMap(([name, weight]) =>
  Array(weight).fill(name),
);

const buildVmRequest = ({ id, project, name, size }, fields) =>
  createVmRequest(
    {},
    { vm: id, project, flavor: name, demand: toSize(size), resourceGroup: RESOURCE_GROUP, ...fields },
  );

/**
 * The run of one seed, in a small region. Odd seeds have Nova's API, which enables the failover planner and adoption.
 * With a single replica, the only faults are failed writes and crashes. Only then does the oracle check that owners
 * get their slots, and only then does Nova fall back to alternates.
 */
class RegionSimulation {
  clock = new FakeClock();
  store = new SharedStore(this.clock.now);
  hosts = new Map();
  runningOperations = new Set();
  replicas = [];
  lease = { holder: undefined, renewedAt: -Infinity };
  /** `{hold, slot, isUnpersisted, replica}` for the `hosts` array of each response. */
  responseDetails = new WeakMap();
  /** The first error of a background task. `advanceClock` throws it. */
  failure = undefined;

  constructor(seed, replicaCount, eventCounts, injectBug) {
    Object.assign(this, { replicaCount, eventCounts, injectBug });
    this.random = new Random(seed);
    this.openstack = seed % 2 ? new FakeOpenStack().addFlavors({ g_x: 4, hana_x: 4 }) : undefined;
    this.usesAlternates = replicaCount === 1;
    this.oracle = new Oracle(this.store, this.hosts, this.clock.now, replicaCount > 1);
    for (let index = 0; index < HOST_COUNT; index++) {
      const host = new SimulatedHost(`h${index + 1}`, this.random.pickItem([24, 32, 48]), this);
      host.onReport = () => this.oracle.removeLandedPlacements();
      host.onInstanceRemoved = (vmId) => this.abandonVmPlacements(vmId, (hostName) => hostName === host.name);
      this.hosts.set(host.name, host);
    }
    this.openstack?.subscribe((servers) => {
      for (const replica of this.replicas) replica.clock.runTask(() => replica.onServersChange(servers));
    });
    this.watchStore();
    this.nova = new SimulatedNova(this);
  }

  countEvent(name, increment = 1) {
    this.eventCounts[name] = (this.eventCounts[name] ?? 0) + increment;
  }

  watchStore() {
    const { oracle, clock } = this;
    const previousSlots = new Map();
    this.store.watchers.add((kind, name, manifest) => {
      for (const placement of oracle.unpersistedPlacements) {
        if (placement.hold === name) placement.storedAt = Math.min(placement.storedAt, clock.now());
        if (placement.storedAt < clock.now() - 5 * MINUTE_MS) oracle.unpersistedPlacements.delete(placement);
      }
      if (kind !== "Reservation") return;
      const reservation = manifest && parseReservation(manifest);
      if (reservation?.type === "hold") return;
      if (!reservation && previousSlots.has(name)) oracle.slotDeletionTimes.set(name, clock.now());
      oracle.recordSharingChange(previousSlots.get(name), reservation);
      for (const eventName of oracle.classifySlotWrite(previousSlots.get(name), reservation))
        this.countEvent(eventName);
      try {
        if (reservation && !this.usesAlternates)
          oracle.checkSlotWrite(previousSlots.get(name), reservation, clock.now() - MINUTE_MS);
      } catch (error) {
        this.failure ??= error;
      }
      previousSlots.set(name, reservation);
    });
  }

  async restartReplica(index) {
    const isSingleReplica = this.replicaCount === 1;
    const previous = this.replicas[index];
    previous?.kill();
    // A VM fails to build if its hold existed only in the memory of the killed process.
    for (const placement of this.oracle.unpersistedPlacements) {
      if (placement.replica === previous && placement.storedAt === Infinity)
        Object.assign(placement, { isLost: true, storedAt: this.clock.now() + MINUTE_MS });
    }
    if (isSingleReplica) this.lease.renewedAt = -Infinity;
    const simulatedProcess = new SimulatedProcess(
      this,
      isSingleReplica ? SINGLE_REPLICA_SETTINGS : MULTI_REPLICA_SETTINGS,
    );
    this.replicas[index] = simulatedProcess;
    simulatedProcess.connection.injectsWriteFaults = previous?.connection.injectsWriteFaults ?? true;
    const { localScheduler, ledger, metrics } = simulatedProcess.replica;
    const runAttempt = localScheduler.runAttempt.bind(localScheduler);
    localScheduler.runAttempt = async (schedulingRequest, attempt) => {
      const result = await runAttempt(schedulingRequest, attempt);
      if (!result.hosts) return result;
      const [hold] = result.createdHolds;
      const slot = ledger.getReservation(hold)?.slot;
      this.responseDetails.set(result.hosts, {
        hold,
        slot,
        isUnpersisted: attempt.isUnpersisted,
        replica: simulatedProcess,
      });
      if (result.hosts.length === 0) schedulingRequest.onRefused?.();
      if (isSingleReplica) schedulingRequest.checkResponse?.(result.hosts);
      return result;
    };
    metrics.holdChecks.inc = ({ result }) => this.countEvent(`check ${result}`);
    this.injectBug?.(simulatedProcess.replica);
    await simulatedProcess.start();
  }

  async restartAllReplicas() {
    for (let index = 0; index < this.replicaCount; index++) await this.restartReplica(index);
  }

  abandonPlacements(...placements) {
    for (const placement of placements) this.oracle.pendingPlacements.delete(placement);
  }

  abandonVmPlacements(vmId, matchesHost = () => true) {
    this.abandonPlacements(
      ...this.oracle.pendingPlacements.values().filter(({ vm, host }) => vm === vmId && matchesHost(host)),
    );
  }

  /** Sends Nova's request to a random replica. Resolves to the response's hosts, or to undefined after a timeout. */
  sendRequest(request, offeredHosts, hooks) {
    const simulatedProcess = this.random.pickItem(this.replicas);
    let isDisconnected = false;
    const schedulingRequest = {
      request,
      hostCandidates: { hosts: offeredHosts },
      mode: "hold",
      isClientDisconnected: () => isDisconnected,
      ...hooks,
    };
    const { promise, resolve, reject } = Promise.withResolvers();
    const cancelTimeout = this.clock.setTimer(NOVA_TIMEOUT_MS, () => {
      simulatedProcess.clock.runTask(() => (isDisconnected = true));
      resolve(undefined);
    });
    simulatedProcess.clock.runTask(() =>
      simulatedProcess.replica.router
        .routeRequest(schedulingRequest, SCHEDULING_TIMEOUT_MS, simulatedProcess.createForwarder(schedulingRequest))
        .then(
          ({ hosts }) => resolve(hosts),
          (error) => error instanceof ClientDisconnectedError || reject(error),
        )
        .finally(cancelTimeout),
    );
    return promise;
  }

  /**
   * Resolves to the VM's placement, or to undefined after a refusal or a timeout. A refusal also abandons
   * `batchPlacements`, which are those of the earlier VMs in the same batch.
   */
  async scheduleVm(vm, requestFields = {}, candidateHosts = [...this.hosts.keys()], batchPlacements = []) {
    const { oracle } = this;
    const { sourceHost, ignoreHosts } = requestFields;
    const offeredHosts = this.random
      .shuffleItems(candidateHosts)
      .filter((name) => !this.hosts.get(name).isDown && !ignoreHosts?.includes(name));
    const request = buildVmRequest(vm, requestFields);
    const requestedAt = this.clock.now();
    // A new request supersedes the VM's earlier placements, except the one on the host where it runs now.
    this.abandonVmPlacements(vm.id, (hostName) => hostName !== sourceHost);
    oracle.removeLandedPlacements();
    const [{ replica, connection }] = this.replicas;
    if (this.replicaCount === 1 && replica.holdWriter.pendingCount === 0) {
      const acceptedHosts = buildFullResponse(decidePlacement(request, { hosts: offeredHosts }, replica.getContext()));
      oracle.checkOwnerAccess(request, offeredHosts, acceptedHosts, connection.pendingWrites);
    }
    // Berth releases the holds of a failed batch before Nova receives the refusal.
    const onRefused = () => {
      for (const batchPlacement of batchPlacements) batchPlacement.isLost = true;
      this.abandonPlacements(...batchPlacements);
    };
    let placement;
    const checkResponse = (hosts) => {
      const details = this.responseDetails.get(hosts);
      this.countEvent(hosts.length > 0 ? request.intent : "refused");
      if (details.isUnpersisted) this.countEvent("unpersisted");
      if (hosts.length === 0) return;
      const [host] = hosts;
      const storedAt = this.store.list("Reservation").has(details.hold) ? this.clock.now() : Infinity;
      placement = {
        vm: vm.id,
        project: vm.project,
        host,
        hosts,
        size: vm.size,
        isInPlace: host === sourceHost,
        storedAt,
        ...details,
      };
      if (placement.isInPlace) this.abandonVmPlacements(vm.id);
      oracle.removeLandedPlacements();
      oracle.checkPlacement(placement, request, requestedAt);
    };
    const hosts = await this.sendRequest(request, offeredHosts, { checkResponse, onRefused });
    if (hosts && this.replicaCount > 1) checkResponse(hosts);
    if (!hosts) this.abandonPlacements(placement);
    return hosts && placement;
  }

  /** Sends the last request of a batch. Resolves to whether Nova builds the batch. */
  async requestAlternates(vm, batch, placements) {
    const hosts = await this.sendRequest(buildVmRequest(vm, { batch }), placements.at(-1).hosts.slice(1));
    if (!hosts) return false;
    const responses = [this.responseDetails.get(hosts), ...placements];
    if (responses.some(({ isUnpersisted, isLost }) => isUnpersisted || isLost)) return false;
    for (const { hold } of placements)
      assert.ok(this.store.list("Reservation").has(hold), `the request for a batch's alternates deleted hold ${hold}`);
    return true;
  }

  async advanceClock(durationMs) {
    await this.clock.advance(durationMs);
    if (this.failure) throw this.failure;
  }

  injectFault() {
    const { random } = this;
    const name = random.pickItem(Object.keys(FAULTS));
    const replica = random.pickItem(this.replicas);
    const endFault = FAULTS[name](replica, random);
    this.countEvent(name);
    this.clock.setTimer(random.nextInteger(40_000), () => replica.isKilled || endFault());
  }

  async runStep() {
    if (this.random.nextBoolean(0.004)) {
      this.countEvent("restart");
      await this.restartReplica(this.random.nextInteger(this.replicaCount));
    }
    if (this.replicaCount > 1 && this.random.nextBoolean(0.2)) this.injectFault();
    const operation = this.nova[this.random.pickItem(WEIGHTED_OPERATIONS)]()
      .catch((error) => {
        this.failure ??= error;
      })
      .finally(() => this.runningOperations.delete(operation));
    this.runningOperations.add(operation);
    await this.advanceClock(this.random.nextBoolean(0.4) ? 0 : this.random.nextInteger(4000));
  }

  /** Lets all operations and faults end. Then neither a restart nor an unchanged report may cause a write. */
  async checkConvergence() {
    while (this.runningOperations.size > 0) await this.advanceClock(MINUTE_MS);
    for (const { connection } of this.replicas) connection.injectsWriteFaults = false;
    await this.advanceClock(30 * MINUTE_MS);
    const getVersions = () =>
      [
        getReservationVersions(this.store),
        ...this.store
          .list("Commitment")
          .values()
          .map(({ metadata }) => metadata.resourceVersion),
      ].join();
    const versions = getVersions();
    for (const host of this.hosts.values()) host.sendReport();
    await this.restartAllReplicas();
    await this.advanceClock(20 * MINUTE_MS);
    assert.equal(getVersions(), versions, "not converged: an object was written while idle");
    this.oracle.checkConvergence((vmId) => this.nova.vms.get(vmId)?.host.name);
    checkCommitments(this.store.list("Commitment"), this.oracle.getReservations(), this.clock.now());
    this.countEvent("owner checked", this.oracle.ownerCheckCount);
    this.countEvent("slot checked", this.oracle.slotCheckCount);
  }
}

/**
 * Simulates one region for each `STEPS_PER_SEED` of `steps`, with consecutive seeds from `seed`, and resolves to the
 * count of each event. `replicas` lists the replica counts to cycle through; each is used for an even and an odd seed.
 * `injectBug` is called with each `Replica` before it starts.
 */
export async function runSimulation({ steps, seed: firstSeed = 1, replicas, injectBug }) {
  const eventCounts = {};
  for (let seed = firstSeed; seed < firstSeed + steps / STEPS_PER_SEED; seed++) {
    const simulation = new RegionSimulation(seed, replicas[(seed >> 1) % replicas.length], eventCounts, injectBug);
    try {
      await simulation.restartAllReplicas();
      for (let step = 0; step < STEPS_PER_SEED; step++) await simulation.runStep();
      await simulation.checkConvergence();
    } catch (error) {
      error.message = `seed ${seed}: ${error.message}`;
      throw Object.defineProperty(error, "simulation", { value: simulation });
    }
  }
  return eventCounts;
}
