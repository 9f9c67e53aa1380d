// A real Nova must confirm what Berth reports: ready slots, capacity counts and safe drills.
// SEEDS=1-30 selects other regions than the default ones.
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { HANA_TRAIT } from "#berth/domain/request.ts";
import { CORE, MIB } from "#berth/domain/resources.ts";
import { ControlPlane, requireControlPlane } from "../support/control-plane.js";
import { buildCommittedSlot } from "../support/manifests.js";
import { waitUntil, writeScratchFile } from "../support/process.js";
import { startBerthForTest } from "./berth.js";
import {
  EXTRA_SPECS_BY_GROUP,
  getProviderPath,
  getShapeResources,
  LICENSED_TRAIT,
  MixedRegion,
  SHAPES,
} from "./mixed-region.js";
import { requireOpenStack, startOpenStack } from "./openstack.js";
import { buildPluginConf } from "./plugin-conf.js";
import { createServerClient, WAIT_TIMEOUT_SECONDS } from "./server-client.js";

const [FIRST_SEED, LAST_SEED] = (process.env.SEEDS ?? "1-4").split("-").map(Number);
const TOKEN = "s3cret-of-berth";
const ENABLED_FILTERS =
  "ComputeFilter,ComputeCapabilitiesFilter,ImagePropertiesFilter,AggregateInstanceExtraSpecsFilter,BerthFilter";
const RESOURCE_GROUPS = Object.keys(EXTRA_SPECS_BY_GROUP);
const RECONCILE_TIMEOUT_SECONDS = 240;

/** How often each case occurred in all regions together. The test fails if one never did. */
const caseCounts = {
  readySlots: 0,
  notReadySlots: 0,
  predictedVms: 0,
  unconfirmedResizes: 0,
  safeDrills: 0,
  evacuatedVms: 0,
};

class RegionTest {
  hasDisabledHosts = false;

  constructor(t, region, { openstack, servers, controlPlane, berth }) {
    Object.assign(this, { t, region, random: region.random, openstack, servers, controlPlane, berth });
  }

  bootServer(flavor, user = "other") {
    return this.servers.bootServer({ flavor, user, zone: this.region.zone });
  }

  /** Boots VMs of `flavor` until one is refused, and resolves to the number that are active. */
  async bootUntilRefused(flavor) {
    let activeCount = 0;
    while ((await this.bootServer(flavor)).status === "ACTIVE") activeCount++;
    return activeCount;
  }

  async listReservations() {
    const { reservations } = await this.berth.fetchJson("/reservations");
    return reservations.filter(({ name, host = name }) => host.startsWith(`${this.region.zone}-`));
  }

  /** Waits until the region has no hold, and Berth has each host's Placement usage and disabled state. */
  async waitUntilReconciled() {
    const { region, openstack } = this;
    await waitUntil(async () => {
      await sleep(2000);
      const hold = (await this.listReservations()).find(({ type }) => type === "hold");
      if (hold) {
        const { status, task, host } = await this.servers.getServer(hold.name.slice("hold-".length).slice(0, 36));
        const manifest = await this.controlPlane.getReservation(hold.name);
        const details = {
          hold,
          annotations: manifest.metadata.annotations,
          status: manifest.status,
          server: { status, task, host },
        };
        throw new Error(`hold ${hold.name} still exists: ${JSON.stringify(details)}`);
      }
      for (const [name, { role }] of Object.entries(region.hosts)) {
        const { usages } = await openstack.placement("GET", `${await getProviderPath(openstack, name)}/usages`);
        const { allocated, trouble: fault } = await this.berth.fetchJson(`/hosts/${name}`);
        const isSameUsage = allocated.cpu === (usages.VCPU ?? 0) && allocated.memory === usages.MEMORY_MB * MIB;
        if (!isSameUsage || (role === "disabled" && this.hasDisabledHosts && !fault))
          throw new Error(`host ${name} differs from OpenStack: ${JSON.stringify({ allocated, usages, fault })}`);
      }
      return true;
    }, RECONCILE_TIMEOUT_SECONDS).catch((error) => Promise.reject(error.cause));
  }

  /** Boots protected VMs, leaves resizes unconfirmed, and then disables the hosts that have the role "disabled". */
  async populateRegion() {
    const { random, servers, region } = this;
    await this.waitUntilReconciled();
    const randomFlavor = `${random.pickItem(["general", "ssd"])}-${random.pickItem(["medium", "wide"])}`;
    for (const flavor of [randomFlavor, "general-medium", "general-small"])
      await this.bootServer(`protected-${flavor}`);
    for (let index = 0; index < 2; index++) {
      const server = await this.bootServer("general-small");
      if (server.status !== "ACTIVE") continue;
      const { status } = await servers.resizeServer(server, "general-medium");
      if (status === "VERIFY_RESIZE") caseCounts.unconfirmedResizes++;
    }
    for (const name of region.getHostsByRole("disabled")) await servers.disableService(name, "firmware");
    this.hasDisabledHosts = true;
    await this.waitUntilReconciled();
  }

  /** All slots of a resource group have the same flavor, so that no VM of the owner takes a slot that another needs. */
  async createSlots() {
    const { random, region, openstack } = this;
    const project = await openstack.getProjectId("owner");
    const shapesByGroup = Object.fromEntries(
      RESOURCE_GROUPS.map((group) => [group, random.pickItem(["medium", "large", "wide"])]),
    );
    const slots = ["general", "general", ...random.shuffleItems(RESOURCE_GROUPS).slice(0, 3)].map((group, index) => {
      const shape = shapesByGroup[group];
      const flavor = `${group}-${shape}`;
      const spec = {
        availabilityZone: region.zone,
        committedResourceReservation: { resourceName: random.nextBoolean(0.5) ? flavor : null },
      };
      const name = `${region.zone}-slot-${index}`;
      const manifest = buildCommittedSlot(name, undefined, getShapeResources(shape), { project, group, spec });
      return { name, flavor, manifest };
    });
    await this.controlPlane.create(...slots.map(({ manifest }) => manifest));
    const isReconciledSlot = (reservation) =>
      reservation.type === "committed" && !reservation.why.includes("no status yet");
    await waitUntil(
      async () => (await this.listReservations()).filter(isReconciledSlot).length === slots.length,
      WAIT_TIMEOUT_SECONDS,
    );
    return slots;
  }

  /** Checks that Nova boots at least as many VMs as /capacity predicts, and then fills the remaining free capacity. */
  async checkCapacity() {
    const { region } = this;
    const flavor = `general-${this.random.pickItem(["medium", "large", "wide"])}`;
    const { zones } = await this.berth.fetchJson(`/capacity?flavor=${flavor}&zone=${region.zone}`);
    const predictedCount = zones[0].stranger;
    const bootedCount = await this.bootUntilRefused(flavor);
    this.t.ok(
      bootedCount >= predictedCount,
      `Nova boots ${bootedCount} of ${flavor}; Berth predicted ${predictedCount}`,
    );
    caseCounts.predictedVms += predictedCount;
    for (const group of RESOURCE_GROUPS)
      if (group === "general" || region.getHostsByRole(group).length > 0)
        await this.bootUntilRefused(`${group}-medium`);
    await this.bootUntilRefused("general-small");
    await this.waitUntilReconciled();
  }

  async checkReadySlots(slots) {
    const statesByName = new Map((await this.listReservations()).map(({ name, state }) => [name, state]));
    for (const { name, flavor } of slots) {
      const isReady = statesByName.get(name) === "ready";
      caseCounts[isReady ? "readySlots" : "notReadySlots"]++;
      if (isReady)
        this.t.equal((await this.bootServer(flavor, "owner")).status, "ACTIVE", `${flavor} boots in ${name}`);
    }
    await this.waitUntilReconciled();
  }

  /** Fails one host whose drill is safe. Its unprotected VMs are evacuated first, and compete for the capacity. */
  async checkSafeDrill() {
    const { servers } = this;
    const { drills } = await this.berth.fetchJson("/drill/each", { hosts: Object.keys(this.region.hosts) });
    const drill = drills.find(({ safe, placed }) => safe && placed.some((vm) => vm.protected));
    if (!drill) return;
    caseCounts.safeDrills++;
    await servers.forceServiceDown(drill.hosts[0]);
    for (const { vm, protected: isProtected } of [...drill.stranded, ...drill.placed.toReversed()]) {
      const server = await servers.getServer(vm);
      // Nova does not evacuate a VM whose resize is unconfirmed.
      if (server.status !== "ACTIVE") continue;
      const { status, host } = await servers.evacuateServer(server);
      if (!isProtected) continue;
      this.t.ok(status === "ACTIVE" && host !== server.host, `a ${server.flavor.original_name} VM is evacuated`);
      caseCounts.evacuatedVms++;
    }
  }
}

t.test("Nova agrees with Berth in mixed regions", { ...requireControlPlane(), ...requireOpenStack() }, async (t) => {
  const regions = Array.from({ length: LAST_SEED - FIRST_SEED + 1 }, (_, index) => new MixedRegion(FIRST_SEED + index));
  const hosts = Object.assign({}, ...regions.map((region) => region.hosts));
  const [controlPlane, openstack] = await Promise.all([ControlPlane.start(), startOpenStack({ hosts })]);
  const agentController = new AbortController();
  const agentLoops = [];
  t.teardown(async () => {
    agentController.abort();
    await Promise.all(agentLoops);
    await Promise.all([controlPlane.stop(), openstack.stop()]);
  });
  const servers = createServerClient(openstack);
  for (const trait of [HANA_TRAIT, LICENSED_TRAIT]) await openstack.placement("PUT", `/traits/${trait}`);
  for (const [group, specs] of Object.entries(EXTRA_SPECS_BY_GROUP)) {
    for (const shape of Object.keys(SHAPES)) {
      const { cpu, memory } = getShapeResources(shape);
      await servers.createFlavor(`${group}-${shape}`, cpu / CORE, memory / MIB, {
        ...specs,
        "quota:hw_version": group,
      });
      await servers.createFlavor(`protected-${group}-${shape}`, cpu / CORE, memory / MIB, specs);
    }
  }
  for (const region of regions) {
    await region.configureHosts(openstack);
    if (!region.hasAgents) continue;
    await controlPlane.create(...Object.keys(region.hosts).map((name) => region.buildHypervisor(name, [])));
    agentLoops.push(region.runAgents(controlPlane, openstack, agentController.signal));
  }

  const tokenFile = writeScratchFile(TOKEN);
  const config = { hosts: { source: "openstack" }, failover: { flavors: { "protected-*": 1 } } };
  const flags = ["--kubeconfig", controlPlane.writeKubeconfig(), "--config", writeScratchFile(config)];
  const berth = await startBerthForTest(t, flags, { token: TOKEN, tokenFile }, openstack.getAuthEnv("admin"));
  const pluginConf = buildPluginConf(
    { url: berth.url, token_file: tokenFile, on_failure: "refuse" },
    { enabled_filters: ENABLED_FILTERS },
  );
  await openstack.configureScheduler(
    `${pluginConf}[scheduler]\nenable_isolated_aggregate_filtering = true\n[api]\nmax_limit = 1000\n`,
  );

  await t.test("seeds", async (t) => {
    t.jobs = regions.length;
    const testRegion = (region) =>
      t.test(region.zone, async (t) => {
        const regionTest = new RegionTest(t, region, { openstack, servers, controlPlane, berth });
        await regionTest.populateRegion();
        const slots = await regionTest.createSlots();
        await regionTest.checkCapacity();
        await regionTest.checkReadySlots(slots);
        await regionTest.checkSafeDrill();
      });
    await Promise.all(regions.map(testRegion));
  });
  t.ok(
    Object.values(caseCounts).every((count) => count > 0),
    `each case occurred: ${JSON.stringify(caseCounts)}`,
  );
});
