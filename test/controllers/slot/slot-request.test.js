// A slot is Ready, and not Unbacked, only where its owner could use it.
import t from "tap";
import { FlavorCatalog } from "#berth/domain/flavors.ts";
import { EXTERNAL_TRAIT, HANA_TRAIT } from "#berth/domain/request.ts";
import { getCondition } from "#berth/domain/reservation.ts";
import {
  buildCommittedSlot,
  buildFailoverSlot,
  buildHost,
  buildProvider,
  getTimestampAt,
  OWNER_PROJECT,
  RESOURCE_GROUP,
  toSize,
  toSizeQuantities,
} from "../../support/manifests.js";
import { assertReservation, FakeOpenStack, TestCluster } from "../../support/test-cluster.js";

const withCustomTrait = (trait, overrides) => ({ spec: { customTraits: [trait] }, ...overrides });
const withCommittedSpec = (fields) => ({ spec: { committedResourceReservation: fields } });
const getConditionMessage = (cluster, name, type = "Ready") =>
  getCondition(cluster.ledger.getReservation(name), type).message;
const buildServiceFacts = (state, disabledReason) => ({ service: { state, disabledReason } });
const buildFlavor = (name, size, specs) => ({
  name,
  size: toSize(size),
  extraSpecs: { "quota:hw_version": RESOURCE_GROUP, ...specs },
});
const NO_HANA = { [`trait:${HANA_TRAIT}`]: "forbidden" };
/** Just over the default of `reconcile.repairGrace`. */
const REPAIR_GRACE_SECONDS = 181;

function createOpenStack(flavors, vms) {
  const openstack = new FakeOpenStack(vms);
  for (const flavor of flavors) openstack.flavors.set(flavor.name, flavor);
  return openstack;
}

t.test("a group's flavors share only the extra specs that all of them have", async (t) => {
  const catalog = new FlavorCatalog([
    buildFlavor("s", 2, { ...NO_HANA, a: "1" }),
    buildFlavor("l", 8, { ...NO_HANA, a: "2" }),
  ]);
  t.match(catalog.getGroup(RESOURCE_GROUP), { flavorsBySizeDescending: [{ name: "l" }, { name: "s" }] });
  t.strictSame(catalog.getGroup(RESOURCE_GROUP).sharedSpecs, { "quota:hw_version": RESOURCE_GROUP, ...NO_HANA });
});

t.test("a slot's host must have the physical cores for its flavor", async (t) => {
  const hosts = [
    buildHost("few", { status: { capacity: { cpu: "4" }, effectiveCapacity: toSizeQuantities(16) } }),
    buildHost("many", { extraAllocation: 4 }),
  ];
  for (const [name, flavors, fields, expectedHost] of [
    ["the named flavor is used", [buildFlavor("s", 2), buildFlavor("l", 8)], { resourceName: "s" }, "few"],
    ["without a name, the group's largest flavor is used", [buildFlavor("s", 2), buildFlavor("l", 8)], {}, "many"],
    ["a flavor that exceeds the slot is ignored", [buildFlavor("s", 2), buildFlavor("xl", 16)], {}, "few"],
    ["without a flavor, physical cores are not checked", [], {}, "few"],
  ]) {
    const cluster = await TestCluster.create(
      [...hosts, buildCommittedSlot("s", undefined, 8, withCommittedSpec(fields))],
      {
        openstack: createOpenStack(flavors),
      },
    );
    assertReservation(t, cluster, "s", { statusHost: expectedHost }, name);
  }
});

t.test("in a zone with exclusive hosts, a slot is not placed until its flavors are known", async (t) => {
  const openstack = new FakeOpenStack();
  const cluster = await TestCluster.create(
    [
      buildHost("a", withCustomTrait(HANA_TRAIT)),
      buildHost("b", { extraAllocation: 8 }),
      buildCommittedSlot("s", undefined, 4),
    ],
    { openstack },
  );
  assertReservation(t, cluster, "s", { targetHost: undefined, readyReason: "UnknownFlavor" });
  t.match(getConditionMessage(cluster, "s"), /resourceGroups/);
  openstack.flavors.set("g", buildFlavor("g", 4, NO_HANA));
  await cluster.advanceSeconds(31);
  assertReservation(t, cluster, "s", { statusHost: "b" });
});

t.test("a slot with unknown flavors is moved only to a host with the same exclusive traits", async (t) => {
  const failedHostOptions = withCustomTrait(HANA_TRAIT, {
    status: { conditions: [{ type: "Ready", status: "False" }] },
  });
  const cluster = await TestCluster.create([
    buildHost("a", failedHostOptions),
    buildHost("b"),
    buildHost("c", withCustomTrait(HANA_TRAIT, { extraAllocation: 8 })),
    buildCommittedSlot("s", "a", 4),
  ]);
  await cluster.advanceSeconds(REPAIR_GRACE_SECONDS);
  assertReservation(t, cluster, "s", { statusHost: "c" });
});

t.test("an unusable slot is not placed, and its condition names the invalid field", async (t) => {
  const invalidOptionsByField = {
    projectID: { project: null },
    resourceGroup: { group: null },
    cpu: { spec: { resources: { cpu: null } } },
    memory: { spec: { resources: { memory: "65520" } } },
    endTime: { spec: { startTime: getTimestampAt(7200), endTime: getTimestampAt(3600) } },
  };
  const cluster = await TestCluster.create([buildHost("a")]);
  for (const [field, invalidOptions] of Object.entries(invalidOptionsByField)) {
    await cluster.applyManifests(buildCommittedSlot("s", undefined, 4, invalidOptions));
    assertReservation(t, cluster, "s", { targetHost: undefined, readyReason: "Invalid" });
    t.match(getConditionMessage(cluster, "s"), field);
  }
  await cluster.applyManifests(
    buildCommittedSlot("old", "a", 4, invalidOptionsByField.projectID),
    buildCommittedSlot("unknown-zone", undefined, 4, { spec: { availabilityZone: "aza" } }),
  );
  assertReservation(t, cluster, "old", { readyReason: "ReservationActive" }, "a bound slot stays Ready");
  t.match(getConditionMessage(cluster, "unknown-zone"), /zone aza/);
  await cluster.applyManifests(buildHost("z", { zone: "aza" }));
  assertReservation(t, cluster, "unknown-zone", { statusHost: "z" });
});

t.test("a slot that is being deleted is not placed", async (t) => {
  const cluster = await TestCluster.create([
    buildHost("a"),
    buildCommittedSlot("s", undefined, 4, { metadata: { deletionTimestamp: getTimestampAt(0) } }),
  ]);
  assertReservation(t, cluster, "s", { targetHost: undefined });
});

t.test("the Ready message names the resources that a slot does not reserve", async (t) => {
  const openstack = createOpenStack([buildFlavor("gpu", 4, { "resources:VGPU": "1" })]);
  t.match(
    getConditionMessage(
      await TestCluster.create([buildHost("a"), buildCommittedSlot("s", undefined, 4)], { openstack }),
      "s",
    ),
    /VGPU, which is not reserved/,
  );
});

t.test("a slot on a host that becomes unsuitable is moved or marked Unbacked", async (t) => {
  const openstack = createOpenStack([buildFlavor("g", 4, NO_HANA)]);
  const cluster = await TestCluster.create(
    [
      buildHost("a"),
      buildHost("b", { extraAllocation: 12 }),
      buildCommittedSlot("s", "a", 4),
      buildCommittedSlot("t", "a", 4),
    ],
    {
      openstack,
    },
  );
  cluster.ledger.updateHostFacts("a", { provider: buildProvider({ traits: [HANA_TRAIT] }) });
  await cluster.advanceSeconds(REPAIR_GRACE_SECONDS - 10);
  t.strictSame(
    { s: cluster.getReservationSummary("s").statusHost, t: cluster.getReservationSummary("t").statusHost },
    { s: "a", t: "a" },
    "no slot moves before repairGrace",
  );
  await cluster.advanceSeconds(10);
  assertReservation(t, cluster, "s", { statusHost: "b", unbackedReason: undefined });
  assertReservation(t, cluster, "t", { statusHost: "a", unbackedReason: "HostUnsuitable" });
  t.match(getConditionMessage(cluster, "t", "Unbacked"), HANA_TRAIT);
  openstack.isDown = true;
  await cluster.advanceSeconds(600);
  assertReservation(
    t,
    cluster,
    "t",
    { unbackedReason: "HostUnsuitable" },
    "an outage of Nova's API does not clear Unbacked",
  );
  openstack.isDown = false;
  cluster.ledger.updateHostFacts("a", { provider: buildProvider() });
  await cluster.advanceSeconds(1);
  assertReservation(t, cluster, "t", { statusHost: "a", unbackedReason: undefined });
});

t.test("a filter with unknown inputs does not evict a slot", async (t) => {
  const cluster = await TestCluster.create([
    buildHost("a", withCustomTrait(EXTERNAL_TRAIT)),
    buildHost("b"),
    buildCommittedSlot("s", "a", 4),
  ]);
  cluster.ledger.updateHostFacts("a", {
    metadata: [{ "trait:A": "required" }],
    provider: buildProvider({ maxUnits: { PCPU: 16 } }),
  });
  await cluster.advanceSeconds(REPAIR_GRACE_SECONDS);
  assertReservation(t, cluster, "s", { statusHost: "a", unbackedReason: undefined });
});

t.test("a new slot that is pinned to an unsuitable host is Unbacked immediately", async (t) => {
  const cluster = await TestCluster.create([
    buildHost("a", { spec: { allowedProjects: ["other"] } }),
    buildCommittedSlot("s", "a", 4, { status: null }),
  ]);
  assertReservation(t, cluster, "s", { statusHost: "a", unbackedReason: "HostUnsuitable" });
});

t.test("another controller's failover slot needs a host that is suitable for each of its VMs", async (t) => {
  const openstack = new FakeOpenStack({ 1: { host: "a" }, 2: { host: "a", extraSpecs: { "trait:A": "required" } } });
  const hosts = [
    buildHost("a", { vms: { 1: 4, 2: 4 } }),
    buildHost("b"),
    buildHost("c", { status: { traits: ["A"] } }),
  ];
  const cluster = await TestCluster.create([...hosts, buildFailoverSlot("f", "b", 8, { 1: "a", 2: "a" })], {
    openstack,
  });
  await cluster.advanceSeconds(REPAIR_GRACE_SECONDS);
  assertReservation(t, cluster, "f", { statusHost: "c" });
});

t.test("repair reacts to compute services that are down or disabled", async (t) => {
  const hostNames = [..."abcdef"];
  async function runWithServiceStates(seconds, factsByHost) {
    const cluster = await TestCluster.create([
      ...hostNames.map((name) => buildHost(name)),
      buildCommittedSlot("s", "a", 4),
    ]);
    for (const name of hostNames) cluster.ledger.updateHostFacts(name, factsByHost[name] ?? buildServiceFacts("up"));
    await cluster.advanceSeconds(seconds);
    return cluster;
  }
  const hasSlotMoved = (cluster) => cluster.getReservationSummary("s").statusHost !== "a";
  const serviceDown = buildServiceFacts("down");
  t.ok(
    hasSlotMoved(await runWithServiceStates(1, { a: buildServiceFacts("up", "firmware") })),
    "planned maintenance moves a slot immediately",
  );
  t.notOk(
    hasSlotMoved(
      await runWithServiceStates(REPAIR_GRACE_SECONDS - 10, { a: buildServiceFacts("up", "AUTO: libvirt") }),
    ),
    "automatic disabling by Nova waits for repairGrace",
  );
  t.ok(
    hasSlotMoved(await runWithServiceStates(REPAIR_GRACE_SECONDS, { a: serviceDown, b: serviceDown })),
    "two failed services are not a mass outage",
  );
  const cluster = await runWithServiceStates(3600, { a: serviceDown, b: serviceDown, c: serviceDown });
  assertReservation(t, cluster, "s", { statusHost: "a", unbackedReason: undefined }, "a mass outage moves no slot");
  for (const name of "bc") cluster.ledger.updateHostFacts(name, buildServiceFacts("up"));
  await cluster.advanceSeconds(REPAIR_GRACE_SECONDS - 10);
  t.notOk(hasSlotMoved(cluster), "repairGrace starts when the mass outage ends");
  await cluster.advanceSeconds(60);
  t.ok(hasSlotMoved(cluster));
});

t.test("a VM that several slots list is kept in only one", async (t) => {
  const slotOptions = { allocations: { 1: 4 } };
  const cluster = await TestCluster.create([
    buildHost("h1", { vms: { 1: 4 } }),
    buildHost("h2"),
    buildCommittedSlot("a", "h2", 4, slotOptions),
    buildCommittedSlot("b", "h1", 4, slotOptions),
  ]);
  assertReservation(t, cluster, "a", { statusHost: "h2", allocations: {} });
  assertReservation(t, cluster, "b", { statusHost: "h1", vmHosts: { 1: "h1" } }, "the slot on the VM's host keeps it");
  const remoteSlotsCluster = await TestCluster.create([
    buildHost("h1", { vms: { 1: 4 } }),
    buildHost("h2"),
    buildHost("h3"),
    buildCommittedSlot("a", "h2", 4, slotOptions),
    buildCommittedSlot("b", "h3", 4, slotOptions),
  ]);
  t.strictSame(
    {
      a: remoteSlotsCluster.getReservationSummary("a").statusHost,
      b: remoteSlotsCluster.getReservationSummary("b").statusHost,
    },
    { a: "h1", b: "h3" },
    "only one slot follows the VM",
  );
});

t.test("new slots are placed with adoptable VMs, and need capacity only for their unused resources", async (t) => {
  const buildOwnerServer = (host, size) => ({ project: OWNER_PROJECT, host, size });
  const openstack = new FakeOpenStack({
    1: buildOwnerServer("a", 8),
    2: buildOwnerServer("b", 4),
    3: buildOwnerServer("b", 2),
    4: buildOwnerServer("c", 4),
    5: { host: "c", size: 12 },
  });
  const hosts = [
    buildHost("a", { vms: { 1: 8 }, extraAllocation: 8 }),
    buildHost("b", { vms: { 2: 4, 3: 2 }, extraAllocation: 8 }),
    buildHost("c", { vms: { 4: 4, 5: 12 } }),
  ];
  const cluster = await TestCluster.create(
    [...hosts, ...["s", "t", "u"].map((name) => buildCommittedSlot(name, undefined, 8))],
    { openstack },
  );
  await cluster.advanceSeconds(5);
  t.strictSame(
    ["s", "t", "u"].map((name) => cluster.getReservationSummary(name, { statusHost: 1, allocations: 1 })),
    [
      { statusHost: "a", allocations: { 1: 8 } },
      { statusHost: "b", allocations: { 2: 4, 3: 2 } },
      { statusHost: undefined, allocations: {} },
    ],
  );
  await cluster.applyManifests(buildHost("c", { vms: { 4: 4 }, extraAllocation: 8 }));
  assertReservation(t, cluster, "u", { statusHost: "c", allocations: { 4: 4 } });
});

t.test("an allocation is corrected after a reverted resize, in both directions", async (t) => {
  for (const recordedSize of [2, 6]) {
    const openstack = new FakeOpenStack({ 1: { project: OWNER_PROJECT, host: "a", size: 4 } });
    const slot = buildCommittedSlot("s", "a", 8, { allocations: { 1: recordedSize }, observedVmHosts: { 1: "a" } });
    const cluster = await TestCluster.create([buildHost("a", { vms: { 1: 4 } }), slot], { openstack });
    await cluster.advanceSeconds(11);
    assertReservation(t, cluster, "s", { allocations: { 1: 4 } });
  }
});

t.test("the hold of a failed operation is deleted", async (t) => {
  const cases = [
    ["live_migrate", "b", {}],
    ["evacuate", "b", { status: "ERROR" }],
    ["resize", "b", {}],
    ["resize_same_host_allowed", "a", {}],
    ["unshelve", "b", { status: "SHELVED_OFFLOADED", host: undefined }],
  ];
  for (const [operation, targetHost, idleServerFields] of cases) {
    const openstack = new FakeOpenStack({ 1: { host: "a", ...idleServerFields, hasTask: true } });
    const cluster = await TestCluster.create(
      [buildHost("a", operation === "unshelve" ? {} : { vms: { 1: 4 } }), buildHost("b")],
      { openstack },
    );
    await cluster.scheduleVm([targetHost], {
      capture: operation,
      vm: 1,
      sourceHost: "a",
      size: operation.startsWith("resize") ? 8 : 4,
    });
    await cluster.advanceSeconds(300);
    t.strictSame(cluster.heldHosts, [targetHost], `${operation}: the hold remains while the server has a task`);
    openstack.setServer(1, { host: "a", ...idleServerFields });
    await cluster.advanceSeconds(1);
    t.strictSame(cluster.heldHosts, []);
  }
});

t.test("a hold whose VM Nova last reported on the target host is renewed throughout a Nova outage", async (t) => {
  const openstack = new FakeOpenStack({ 1: { host: "a" } });
  const cluster = await TestCluster.create([buildHost("a")], { openstack, config: { holds: { ttl: "30s" } } });
  await cluster.scheduleVm(["a"], { vm: 1 });
  openstack.isDown = true;
  const maxVmSizes = new Set();
  for (let second = 0; second < 200; second++) {
    // Simulates a new leader, whose server cache is empty during the outage.
    if (second === 100) openstack.serversById.clear();
    await cluster.advanceSeconds(1);
    maxVmSizes.add(cluster.getMaxVmSize("a"));
  }
  t.strictSame([...maxVmSizes], [12]);
});

t.test("the decision log names a slot of either type whose host Nova did not offer", async (t) => {
  const unrelatedObjects = Array.from({ length: 40 }, (_, index) => [
    buildHost(`x${index}`),
    buildCommittedSlot(`small-${index}`, `x${index}`, 1),
  ]).flat();
  const cluster = await TestCluster.create([
    ...unrelatedObjects,
    buildHost("a", { vms: { 1: 4 } }),
    buildHost("b"),
    buildHost("c"),
    buildHost("d"),
    buildFailoverSlot("f", "b", 4, { 1: "a" }),
    buildCommittedSlot("s", "c", 4),
  ]);
  const getUnofferedSlot = async (hosts, options) => {
    const logEntries = [];
    t.capture(cluster.replica.log, "info", (fields) => logEntries.push(fields));
    await cluster.scheduleVm(hosts, { project: OWNER_PROJECT, ...options });
    return logEntries.find(({ outcome }) => outcome).slotNotOffered;
  };
  t.equal(await getUnofferedSlot(["d"], { vm: 2 }), "s");
  t.equal(
    await getUnofferedSlot(["c"], { capture: "evacuate", vm: 1, sourceHost: "a" }),
    "f",
    "it is named even if the VM draws on another slot",
  );
  t.equal(await getUnofferedSlot(["b"], { capture: "evacuate", vm: 1, sourceHost: "a" }), undefined);
});
