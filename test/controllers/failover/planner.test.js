import t from "tap";
import { createVmRequest } from "#berth/domain/request.ts";
import { CORE } from "#berth/domain/resources.ts";
import { PLANNED_LABEL } from "#berth/manifests/manifest-keys.ts";
import { decidePlacement } from "#berth/scheduler/decide.ts";
import { getTopHosts } from "#berth/scheduler/decision.ts";
import { createHold } from "#berth/scheduler/holds.ts";
import { Random } from "#berth/util/random.ts";
import { buildFailoverSlot, buildHost, toUuid } from "../../support/manifests.js";
import { assertReservation, FakeOpenStack, TestCluster } from "../../support/test-cluster.js";

const buildFailoverConfig = (failureCount, overrides) => ({
  failover: { flavors: { "hana_*": failureCount, hana_twice: 2 }, ...overrides },
});
const PLANNED = { metadata: { labels: { [PLANNED_LABEL]: "true" } } };
const getReservedCores = (cluster) =>
  cluster.getReservations("failover").reduce((total, { size }) => total + size.cpu / CORE, 0);
const getSlotTotals = (cluster) => ({
  reservedCores: getReservedCores(cluster),
  slotCount: cluster.getReservations("failover").length,
});
const getUnprotectedReasons = (cluster) =>
  Object.fromEntries(
    cluster.replica.failoverController.coverage.unprotected.map(({ vm, reason }) => [Number(vm.slice(-12)), reason]),
  );
const getSlotHosts = (cluster, vm) =>
  cluster
    .getReservations("failover")
    .filter(({ protectedVmHosts }) => protectedVmHosts.has(toUuid(vm)))
    .map(({ targetHost }) => targetHost)
    .sort();

/**
 * `layout` maps host names to `buildHost` options. Each VM has a protected flavor unless `servers` overrides it. A null
 * entry in `servers` hides the VM from Nova's API.
 */
async function createCluster(
  layout,
  { config = buildFailoverConfig(1), servers = {}, objects = [], openstack = new FakeOpenStack() } = {},
) {
  for (const [name, { vms = {} }] of Object.entries(layout)) {
    for (const [vm, size] of Object.entries(vms))
      if (servers[vm] !== null) openstack.setServer(vm, { name: "hana_x", size, host: name, ...servers[vm] });
  }
  const cluster = await TestCluster.create(
    [...Object.entries(layout).map(([name, options]) => buildHost(name, options)), ...objects],
    {
      config,
      openstack,
    },
  );
  await cluster.advanceSeconds(5);
  return cluster;
}

t.test("VMs on different hosts share a slot, which is resized as VMs are added and removed", async (t) => {
  const cluster = await createCluster(
    { a: { vms: { 1: 4, 2: 2 } }, b: { vms: { 3: 5 } }, c: { vms: { 4: 9 } }, d: {} },
    { servers: { 4: { name: "g_x" } } },
  );
  const [{ name, acknowledgedAt }] = cluster.getReservations("failover");
  assertReservation(t, cluster, name, {
    statusHost: "d",
    size: 6,
    readyReason: "ReservationActive",
    vmHosts: { 1: "a", 2: "a", 3: "b" },
  });
  t.ok(acknowledgedAt);
  cluster.replica.openstack.setServer(5, { name: "hana_x", size: 3 });
  await cluster.applyManifests(buildHost("b", { vms: { 3: 5, 5: 3 } }));
  t.strictSame(getSlotTotals(cluster), { reservedCores: 8, slotCount: 1 });
  await cluster.applyManifests(buildHost("a"), buildHost("b"));
  await cluster.advanceSeconds(62);
  t.strictSame(cluster.getReservations("failover"), []);
});

t.test("an unprotected VM is reported with a reason until it becomes protected", async (t) => {
  const openstack = new FakeOpenStack().addGroup("affinity", [1]);
  const layout = { a: { vms: { 1: 1, 2: 1, 3: 9 } }, b: { extraAllocation: 10 }, z: { zone: "az-b" } };
  const cluster = await createCluster(layout, {
    openstack,
    servers: { 2: { extraSpecs: { "trait:RARE": "required" } } },
  });
  t.strictSame(getUnprotectedReasons(cluster), { 1: "affinity", 2: "no-host", 3: "no-room" });
  await cluster.applyManifests(buildHost("b", { status: { traits: ["RARE"] } }));
  await cluster.advanceSeconds(2);
  t.strictSame(getUnprotectedReasons(cluster), { 1: "affinity" });
});

t.test("the planner respects anti-affinity, and places a VM's N slots on N hosts", async (t) => {
  const openstack = new FakeOpenStack().addGroup("anti-affinity", [1, 2]);
  const cluster = await createCluster(
    { a: { vms: { 1: 2 } }, b: { size: 99, vms: { 2: 1 } }, c: {}, d: {} },
    { openstack, servers: { 1: { name: "hana_twice" }, 2: { name: "g_x" } } },
  );
  t.strictSame(getSlotHosts(cluster, 1), ["c", "d"]);
});

t.test("a VM that moves onto its slot's host gets a slot on another host", async (t) => {
  const cluster = await createCluster({ a: { vms: { 1: 4 } }, b: {} });
  await cluster.applyManifests(buildHost("a"), buildHost("b", { vms: { 1: 4 } }));
  await cluster.advanceSeconds(2);
  t.strictSame(
    { slotHosts: getSlotHosts(cluster, 1), reservedCores: getReservedCores(cluster) },
    { slotHosts: ["a"], reservedCores: 4 },
  );
});

t.test("a shared slot on a failed host is split if no single host can take it", async (t) => {
  const layout = { a: { vms: { 1: 4 } }, b: { vms: { 2: 4 } }, c: {} };
  const cluster = await createCluster(layout);
  await cluster.applyManifests(buildHost("c", { spec: { maintenance: "ha" } }));
  t.strictSame(getUnprotectedReasons(cluster), { 1: "slot-unavailable", 2: "slot-unavailable" });
  await cluster.advanceSeconds(190);
  t.strictSame({ vm1: getSlotHosts(cluster, 1), vm2: getSlotHosts(cluster, 2) }, { vm1: ["b"], vm2: ["a"] });
  t.strictSame(getUnprotectedReasons(cluster), {});
});

t.test("all VMs are protected again after an evacuation", async (t) => {
  const cluster = await createCluster({
    a: { vms: { 1: 6 } },
    b: { vms: { 2: 6 } },
    c: { size: 11 },
    d: { size: 8, extraAllocation: 1 },
  });
  t.strictSame(getSlotHosts(cluster, 1), ["c"]);
  await cluster.applyManifests(buildHost("a", { vms: { 1: 6 }, spec: { maintenance: "ha" } }));
  await cluster.advanceSeconds(600);
  t.equal(
    (await cluster.scheduleVm(["b", "c", "d"], { capture: "evacuate", vm: 1, size: 6, sourceHost: "a" }))[0],
    "c",
  );
  await cluster.applyManifests(buildHost("c", { size: 11, vms: { 1: 6 } }));
  t.equal(
    getUnprotectedReasons(cluster)[2],
    "slot-unavailable",
    "a slot that an evacuee uses does not count as protection",
  );
  await cluster.advanceSeconds(200);
  t.strictSame(getUnprotectedReasons(cluster), {});
  for (const host of ["b", "c"]) t.equal(cluster.runDrill(host).isSafe, true, `the drill of ${host} is safe`);
});

t.test("a VM that Nova's API does not return keeps its protection", async (t) => {
  const cluster = await createCluster(
    { a: { vms: { 1: 6, 2: 2 } }, b: {} },
    { servers: { 1: null }, objects: [buildFailoverSlot("f", "b", 8, { 1: "a", 2: "a" }, PLANNED)] },
  );
  assertReservation(t, cluster, "f", { size: 8, vmHosts: { 1: "a", 2: "a" } });
  t.equal(cluster.replica.failoverController.coverage.unknownVmCount, 1);
});

t.test("another controller's slots count if their VMs fit, and are modified only with failover.adopt", async (t) => {
  const layout = { a: { vms: { 1: 4, 2: 4 } }, b: {}, c: {} };
  const objects = [
    buildFailoverSlot("sufficient", "b", 6, { 1: "a" }),
    buildFailoverSlot("undersized", "c", 1, { 2: "a" }),
  ];
  const nonAdoptingCluster = await createCluster(layout, { objects });
  t.strictSame(
    {
      sufficientSize: nonAdoptingCluster.getReservationSummary("sufficient").size,
      undersizedSize: nonAdoptingCluster.getReservationSummary("undersized").size,
      reservedCores: getReservedCores(nonAdoptingCluster),
    },
    { sufficientSize: 6, undersizedSize: 1, reservedCores: 11 },
  );
  const adoptingCluster = await createCluster(layout, { objects, config: buildFailoverConfig(1, { adopt: true }) });
  t.strictSame(getSlotTotals(adoptingCluster), { reservedCores: 8, slotCount: 1 });
});

t.test("a plan that reserves more than twice the lower bound is consolidated", async (t) => {
  const layout = Object.fromEntries([1, 2, 3, 4].map((vm) => [`h${vm}`, { vms: { [vm]: 4 } }]));
  const objects = [1, 2, 3, 4].map((vm) =>
    buildFailoverSlot(`f${vm}`, `h${(vm % 4) + 1}`, 4, { [vm]: `h${vm}` }, PLANNED),
  );
  t.equal(getReservedCores(await createCluster(layout, { objects })), 8);
});

/** A random region with enough capacity for a plan, in which some VMs are in anti-affinity groups. */
function createRandomLayout(random) {
  const [layout, servers, openstack] = [{}, {}, new FakeOpenStack()];
  const groupCandidates = [];
  let vmCount = 0;
  for (let index = 0; index < 6 + random.nextInteger(3); index++) {
    const vms = Object.fromEntries(
      Array.from({ length: 1 + random.nextInteger(4) }, () => [++vmCount, 1 + random.nextInteger(6)]),
    );
    for (const vm of Object.keys(vms)) if (random.nextBoolean(0.3)) servers[vm] = { name: "g_x" };
    layout[`h${index}`] = { vms, size: Object.values(vms).reduce((a, b) => a + b) + 12 + random.nextInteger(30) };
    groupCandidates.push(vmCount);
  }
  const members = random.shuffleItems(groupCandidates);
  openstack
    .addGroup("anti-affinity", members.slice(0, 2))
    .addGroup("anti-affinity", members.slice(2, 4), 1 + random.nextInteger(2));
  return { layout, servers, openstack };
}

/** Evacuates `failedHosts` with the real scheduler, on a fork. Returns the protected VMs that found no host. */
function evacuateHosts(cluster, failedHosts, random) {
  const context = { ...cluster.replica.getContext(), ledger: cluster.ledger.fork() };
  const { ledger } = context;
  const { servers } = cluster.replica.openstack;
  const remainingHosts = ledger
    .getHosts()
    .map(({ name }) => name)
    .filter((name) => !failedHosts.includes(name));
  const evacuees = failedHosts.flatMap((sourceHost) =>
    [...ledger.getHost(sourceHost).vms.keys()].map((vm) => ({ vm, sourceHost })),
  );
  return random.shuffleItems(evacuees).filter(({ vm, sourceHost }) => {
    const { flavor, project } = servers.getServer(vm);
    const request = createVmRequest(
      {},
      { vm, project, sourceHost, intent: "evacuate", demand: flavor.size, group: servers.getServerGroup(vm) },
    );
    const decision = decidePlacement(request, { hosts: random.shuffleItems(remainingHosts) }, context);
    for (const candidate of getTopHosts(decision, 1))
      ledger.setReservation(`hold-${vm}`, createHold(`hold-${vm}`, request, candidate, context));
    return decision.accepted.length === 0 && flavor.name.startsWith("hana_");
  });
}

for (const failureCount of [1, 2]) {
  t.test(`in a full region, every protected VM can evacuate after any ${failureCount} hosts fail`, async (t) => {
    const totals = { failedEvacuations: 0, unprotectedVms: 0, oversizedPlans: 0, unsafeDrills: 0, unstablePlans: 0 };
    let evacuationCount = 0;
    for (let seed = 1; seed <= 60; seed++) {
      const random = new Random(seed);
      const { layout, ...options } = createRandomLayout(random);
      const cluster = await createCluster(layout, { ...options, config: buildFailoverConfig(failureCount) });
      const hostNames = Object.keys(layout);

      const slotsBefore = new Set(cluster.getReservations("failover"));
      options.openstack.setServer(500, { name: "hana_x", size: 2, host: "h0" });
      await cluster.applyManifests(buildHost("h0", { size: layout.h0.size + 2, vms: { ...layout.h0.vms, 500: 2 } }));
      await cluster.advanceSeconds(5);
      totals.unstablePlans += Number(
        cluster.getReservations("failover").filter((slot) => !slotsBefore.has(slot)).length > failureCount,
      );

      const [zoneCoverage] = cluster.replica.failoverController.coverage.zones;
      totals.oversizedPlans += Number(
        failureCount === 1 && zoneCoverage.reserved.memory > 2 * zoneCoverage.worstCaseDemand.memory,
      );
      totals.unprotectedVms += Object.keys(getUnprotectedReasons(cluster)).length;
      for (let vm = 1000; (await cluster.scheduleVm(hostNames, { vm, size: 1 })).length > 0;) vm++;
      const failureSets =
        failureCount === 1
          ? hostNames.map((name) => [name])
          : hostNames.flatMap((a, index) => hostNames.slice(index + 1).map((b) => [a, b]));
      for (const failedHosts of failureSets) {
        for (let iteration = 0; iteration < 3; iteration++, evacuationCount++)
          totals.failedEvacuations += evacuateHosts(cluster, failedHosts, random).length;
        totals.unsafeDrills += Number(!cluster.runDrill(...failedHosts).isSafe);
      }
    }
    t.ok(evacuationCount > 1000, `${evacuationCount} evacuations`);
    t.strictSame(totals, {
      failedEvacuations: 0,
      unprotectedVms: 0,
      oversizedPlans: 0,
      unsafeDrills: 0,
      unstablePlans: 0,
    });
  });
}

t.test("a slot that its host cannot back protects no VM", async (t) => {
  const cluster = await createCluster({ a: { vms: { 1: 4 } }, b: {} });
  t.strictSame(getUnprotectedReasons(cluster), {});
  await cluster.applyManifests(buildHost("b", { extraAllocation: 13 }));
  t.strictSame(getUnprotectedReasons(cluster), { 1: "slot-unavailable" });
});

t.test("two of a VM's slots are never on one host", async (t) => {
  const cluster = await createCluster({ a: { vms: { 1: 2 } }, b: {} }, { config: buildFailoverConfig(2) });
  t.strictSame(getSlotHosts(cluster, 1), ["b"]);
  t.strictSame(getUnprotectedReasons(cluster), { 1: "no-host" });
});

t.test("the slot of a large anti-affinity group is placed on a host without group members", async (t) => {
  const vmIds = Array.from({ length: 600 }, (_, index) => index + 1);
  const layout = Object.fromEntries(
    [0, 1, 2].map((index) => [
      `h${index}`,
      { size: 999, vms: Object.fromEntries(vmIds.slice(200 * index, 200 * index + 200).map((vm) => [vm, 1])) },
    ]),
  );
  const cluster = await createCluster(
    { ...layout, spare: { size: 200 } },
    { openstack: new FakeOpenStack().addGroup("anti-affinity", vmIds, 399) },
  );
  t.strictSame(
    cluster
      .getReservations("failover")
      .map(({ targetHost, protectedVmHosts }) => ({ targetHost, vmCount: protectedVmHosts.size })),
    [{ targetHost: "spare", vmCount: 600 }],
  );
  t.strictSame(getUnprotectedReasons(cluster), {});
});
