// A complete `Replica` in the test process, with a `MemoryStore` and a `FakeClock`.

import pino from "pino";
import { createMemoryBackend } from "#berth/app/backends/memory.ts";
import { Replica } from "#berth/app/replica.ts";
import { loadConfig } from "#berth/config/load.ts";
import { createFlavor } from "#berth/demo/flavors.ts";
import { FlavorCatalog } from "#berth/domain/flavors.ts";
import { getCondition } from "#berth/domain/reservation.ts";
import { CORE } from "#berth/domain/resources.ts";
import { parseHostCandidates, parseRequest } from "#berth/nova/parse-request.ts";
import { decidePlacement } from "#berth/scheduler/decide.ts";
import { buildFullResponse } from "#berth/scheduler/response.ts";
import { SCHEDULING_TIMEOUT_MS } from "#berth/services/scheduling/replica-router.ts";
import { runDrill } from "#berth/simulation/drill.ts";
import { MemoryStore } from "#berth/store/memory/store.ts";
import { runToCompletion } from "#berth/util/async/cooperative-tasks.ts";
import { buildNovaBody } from "./bodies.js";
import { FakeClock } from "./clock.js";
import { OTHER_PROJECT, RESOURCE_GROUP, toSize, toUuid } from "./manifests.js";
import { writeScratchFile } from "./process.js";

export const silentLogger = pino({ enabled: false });
export const loadSettings = (config) => loadConfig(config && writeScratchFile(config));
export const getEmptyPeer = () => ({ url: "", certificate: undefined });

/** The names and versions of all stored Reservations, to detect any write. */
export const getReservationVersions = (store) =>
  Array.from(store.list("Reservation"), ([name, { metadata }]) => `${name}@${metadata.resourceVersion}`).join();

/** An `OpenStackCache` whose lookups resolve synchronously from maps that the test fills, or fail while `isDown`. */
export class FakeOpenStack {
  serversById = new Map();
  groups = new Map();
  flavors = new Map();
  domains = new Map();
  /** Keystone's projects. While it is undefined, the account may not read them. */
  projects = undefined;
  isDown = false;
  isReady = true;
  authorizationError = undefined;
  servers = {
    isComplete: true,
    isCurrent: true,
    getServer: (id) => this.serversById.get(id),
    getProjects: () => [...this.serversById.values()].map(({ project }) => project),
    getProjectServers: (project) => [...this.serversById.values()].filter((server) => server.project === project),
    getServerGroup: (id) => this.groups.get(id),
  };
  onChange = () => {};

  /** `vms` maps VMs to the options of `setServer`. */
  constructor(vms = {}) {
    for (const [vm, options] of Object.entries(vms)) this.setServer(vm, options);
  }

  setServer(vm, { size = 4, name = "g_test", project = OTHER_PROJECT, extraSpecs, ...fields } = {}) {
    const baseFlavor = createFlavor(name, size, size * 4096);
    const server = {
      id: toUuid(vm),
      project,
      flavor: { ...baseFlavor, extraSpecs: { "quota:hw_version": "2101", ...extraSpecs } },
      status: "ACTIVE",
      hasTask: false,
      fetchedAt: 0,
      ...fields,
    };
    this.serversById.set(server.id, server);
    this.onChange([server]);
  }

  /** `sizesByName` maps flavor names to sizes. All flavors are in `RESOURCE_GROUP`, unless `extraSpecs` says otherwise. */
  addFlavors(sizesByName, extraSpecs = {}) {
    for (const [name, size] of Object.entries(sizesByName))
      this.flavors.set(name, {
        name,
        size: toSize(size),
        extraSpecs: { "quota:hw_version": RESOURCE_GROUP, ...extraSpecs },
      });
    return this;
  }

  addGroup(policy, members, maxPerHost = 1) {
    const group = { id: `group-${members[0]}`, policy, members: members.map(toUuid), hosts: [], maxPerHost };
    for (const id of group.members) this.groups.set(id, group);
    return this;
  }

  createLookups() {
    const createLookup = (map) => (key) =>
      this.isDown ? { state: "failed" } : map.has(key) ? { state: "found", value: map.get(key) } : { state: "absent" };
    const getFlavors = () => createLookup(new Map([["all", new FlavorCatalog([...this.flavors.values()])]]))("all");
    const searchProjects = (input) => {
      const matches = this.projects?.filter(({ id, name, domainId }) =>
        [id, name, `${domainId}/${name}`].includes(input),
      );
      const search = { isPermitted: matches !== undefined, matches: matches ?? [], similar: this.projects ?? [] };
      return createLookup(new Map([[input, search]]))(input);
    };
    return {
      getServer: createLookup(this.serversById),
      getFlavors,
      getDomainName: createLookup(this.domains),
      searchProjects,
    };
  }

  subscribe(listener) {
    this.onChange = listener;
  }

  start() {}

  stop() {}
}

/** Converts `[uuid, value]` entries to an object whose keys are the numeric VM IDs that `toUuid` takes. */
const keyByVmNumber = (entries, mapValue) =>
  Object.fromEntries(Array.from(entries, ([id, value]) => [Number(id.slice(-12)), mapValue(value)]));

export class TestCluster {
  clock = new FakeClock();
  events = [];

  /** The controllers run unless `reconcile` is false. */
  static async create(manifests, { config, openstack, reconcile = true, log = silentLogger } = {}) {
    const cluster = new TestCluster();
    const { clock } = cluster;
    const backend = createMemoryBackend(manifests, clock, reconcile);
    cluster.store = backend.store;
    cluster.store.recordEvent = ({ name }, { reason }) => cluster.events.push(`${name} ${reason}`);
    cluster.replica = new Replica({
      backend,
      settings: loadSettings(config),
      clock,
      log,
      createOpenStack: () => openstack,
    });
    await cluster.replica.start(getEmptyPeer);
    await cluster.advanceSeconds(1);
    return cluster;
  }

  get ledger() {
    return this.replica.ledger;
  }

  /** Changes with every write of a Reservation. */
  get reservationVersions() {
    return getReservationVersions(this.store);
  }

  advanceSeconds(seconds = 0) {
    return this.clock.advance(seconds * 1000);
  }

  buildRequest(hosts, options, mode = "hold") {
    const body = buildNovaBody(hosts, options);
    const request = parseRequest(body, (vm) => this.ledger.getReportingHosts(vm).length > 0);
    return { request, hostCandidates: parseHostCandidates(body), mode, isClientDisconnected: () => false };
  }

  /** All hosts that accept the VM, best first. It has no side effects. */
  getMatchingHosts(hosts, options) {
    const { request, hostCandidates } = this.buildRequest(hosts, options);
    return buildFullResponse(decidePlacement(request, hostCandidates, this.replica.getContext()));
  }

  /** Sends a scheduling request. The promise settles only while the test advances the clock. */
  async sendSchedulingRequest(hosts, options, mode) {
    return (await this.replica.router.routeRequest(this.buildRequest(hosts, options, mode), SCHEDULING_TIMEOUT_MS))
      .hosts;
  }

  scheduleVm(hosts, options) {
    return this.clock.advanceUntilSettled(this.sendSchedulingRequest(hosts, options));
  }

  runDrill(...hosts) {
    return runToCompletion(runDrill(hosts, this.replica.getContext(), this.replica.openstack));
  }

  /** Delays each later write by `seconds`. It then fails if `shouldFail(name, manifestOrName)` returns true. */
  delayWrites(seconds, shouldFail = () => false) {
    for (const verb of ["create", "patch", "remove"]) {
      const write = MemoryStore.prototype[verb].bind(this.store);
      this.store[verb] = async (kind, manifestOrName, ...args) => {
        await this.clock.sleep(seconds * 1000);
        if (shouldFail(manifestOrName.metadata?.name ?? manifestOrName, manifestOrName))
          throw new Error("refused by the test");
        return write(kind, manifestOrName, ...args);
      };
    }
  }

  /** The largest VM size that `host` accepts, up to 200. */
  getMaxVmSize(host, options) {
    let size = 0;
    while (this.getMatchingHosts([host], { ...options, size: size + 1 }).length > 0 && size < 200) size++;
    return size;
  }

  /** Stores Hypervisors and Reservations as an external writer, and advances the clock so that the controllers run. */
  async applyManifests(...manifests) {
    for (const manifest of manifests) this.store.put(manifest);
    await this.advanceSeconds(1);
  }

  async deleteObject(name) {
    if (this.ledger.getHost(name)) await this.store.remove("Hypervisor", name);
    else await this.store.remove("Reservation", name, this.ledger.getReservation(name).version);
    await this.advanceSeconds(1);
  }

  getReservations(type) {
    return [...this.ledger.getReservations()].filter((reservation) => reservation.type === type);
  }

  /** The target host of each hold, sorted. */
  get heldHosts() {
    return this.getReservations("hold")
      .map(({ targetHost }) => targetHost)
      .sort();
  }

  /** A summary of the reservation, with numeric VM IDs. With `expected`, it has only the keys of that object. */
  getReservationSummary(name, expected) {
    const reservation = this.ledger.getReservation(name);
    const getReason = (type) => getCondition(reservation, type)?.reason;
    const summary = reservation && {
      targetHost: reservation.targetHost,
      statusHost: reservation.statusHost,
      size: reservation.size.cpu / CORE,
      hasUncheckedGrowth: reservation.uncheckedGrowth !== undefined,
      readyReason: getReason("Ready"),
      misplacedReason: getReason("VMMisplaced"),
      unbackedReason: getReason("Unbacked"),
      allocations: keyByVmNumber(reservation.allocations ?? reservation.evacuees ?? [], ({ size }) => size.cpu / CORE),
      vmHosts: keyByVmNumber(reservation.observedVmHosts ?? reservation.protectedVmHosts ?? [], String),
    };
    return summary && expected ? Object.fromEntries(Object.keys(expected).map((key) => [key, summary[key]])) : summary;
  }
}

/** Asserts the fields of the reservation's summary that `expected` has. */
export const assertReservation = (t, cluster, name, expected, message = `${name} is ${JSON.stringify(expected)}`) =>
  t.strictSame(cluster.getReservationSummary(name, expected), expected, message);
