import t from "tap";
import { CORE } from "#berth/domain/resources.ts";
import { ANNOTATIONS } from "#berth/manifests/manifest-keys.ts";
import {
  buildCommittedSlot,
  buildFailoverSlot,
  buildHold,
  buildHost,
  getTimestampAt,
  OWNER_PROJECT,
  RESOURCE_GROUP,
  toUuid,
} from "../../support/manifests.js";
import { assertReservation, FakeOpenStack, TestCluster } from "../../support/test-cluster.js";
import { createThreeHostCluster, HOSTS_WITH_VM_ON_A, OWNER_REQUEST } from "../../support/three-hosts.js";

const SLOT_ON_A = buildCommittedSlot("old", "a", 8, { allocations: { 1: 4 }, observedVmHosts: { 1: "a" } });

t.test("a landed hold becomes an allocation without any change of the available capacity", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildCommittedSlot("slot", "a", 8)]);
  await cluster.scheduleVm(["a"], OWNER_REQUEST);
  assertReservation(t, cluster, cluster.getReservations("hold")[0].name, { readyReason: "InstanceNotFound" });
  const maxVmSizes = new Set();
  const patch = cluster.store.patch.bind(cluster.store);
  cluster.store.patch = (...args) => {
    maxVmSizes.add(
      `others ${cluster.getMaxVmSize("a")}, owner ${cluster.getMaxVmSize("a", { project: OWNER_PROJECT })}`,
    );
    return patch(...args);
  };
  await cluster.applyManifests(buildHost("a", { vms: { 1: 4 } }));
  assertReservation(t, cluster, "slot", { allocations: { 1: 4 }, vmHosts: { 1: "a" } });
  t.strictSame(cluster.heldHosts, []);
  t.strictSame([...maxVmSizes], ["others 8, owner 12"]);
});

t.test("a VM that lands on an alternate host is added to a slot on that host", async (t) => {
  const cluster = await TestCluster.create([
    buildHost("a"),
    buildHost("b"),
    buildCommittedSlot("first", "a", 8),
    buildCommittedSlot("second", "b", 8),
  ]);
  await cluster.scheduleVm(["a", "b"], OWNER_REQUEST);
  await cluster.applyManifests(buildHost("b", { vms: { 1: 4 } }));
  t.strictSame(cluster.heldHosts, []);
  assertReservation(t, cluster, "first", { allocations: {} });
  assertReservation(t, cluster, "second", { allocations: { 1: 4 } });
  t.match(cluster.events, [/HoldEnded/]);
});

t.test("a live migration changes slots only after the source host stops reporting the VM", async (t) => {
  const cluster = await TestCluster.create([...HOSTS_WITH_VM_ON_A, SLOT_ON_A, buildCommittedSlot("new", "b", 8)]);
  await cluster.scheduleVm(["b"], { ...OWNER_REQUEST, capture: "live_migrate", sourceHost: "a" });
  await cluster.applyManifests(buildHost("b", { vms: { 1: 4 } }));
  t.strictSame(cluster.heldHosts, ["b"]);
  assertReservation(t, cluster, "old", { allocations: { 1: 4 } });
  assertReservation(t, cluster, "new", { allocations: {} });
  await cluster.applyManifests(buildHost("a"));
  t.strictSame(cluster.heldHosts, []);
  assertReservation(t, cluster, "old", { targetHost: "a", allocations: {} });
  assertReservation(t, cluster, "new", { vmHosts: { 1: "b" } });
});

t.test("an evacuation uses its failover slot, and the source host's stale report is ignored permanently", async (t) => {
  const cluster = await TestCluster.create([
    ...HOSTS_WITH_VM_ON_A,
    SLOT_ON_A,
    buildFailoverSlot("failover", "b", 4, { 1: "a" }),
  ]);
  await cluster.scheduleVm(["b", "c"], { ...OWNER_REQUEST, capture: "evacuate", sourceHost: "a" });
  await cluster.applyManifests(buildHost("b", { vms: { 1: 4 } }));
  assertReservation(t, cluster, "failover", { allocations: { 1: 4 }, vmHosts: {} });
  await cluster.applyManifests(buildHost("b", { stoppedVms: { 1: 4 } }));
  assertReservation(t, cluster, "old", { targetHost: "b", vmHosts: { 1: "b" } });
  await cluster.applyManifests(buildHost("b"));
  await cluster.advanceSeconds(61);
  assertReservation(t, cluster, "old", { targetHost: "b", allocations: {} });
});

t.test("a VM that migrates before its first host reports it keeps its capacity on that host", async (t) => {
  const cluster = await createThreeHostCluster();
  await cluster.scheduleVm(["a"], { vm: 1 });
  await cluster.advanceSeconds(5);
  await cluster.scheduleVm(["b"], { vm: 1, capture: "live_migrate", sourceHost: "a" });
  await cluster.applyManifests(buildHost("b", { vms: { 1: 4 } }));
  t.equal(cluster.getMaxVmSize("a"), 12);
  await cluster.applyManifests(buildHost("a", { vms: { 1: 4 } }));
  t.strictSame(cluster.heldHosts, []);
});

t.test("a resize in place does not overwrite the hold that has just landed", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildCommittedSlot("slot", "a", 4)], { reconcile: false });
  await cluster.scheduleVm(["a"], OWNER_REQUEST);
  await cluster.applyManifests(buildHost("a", { vms: { 1: 4 } }));
  await cluster.scheduleVm(["a"], { ...OWNER_REQUEST, capture: "resize_same_host_allowed", sourceHost: "a", size: 8 });
  t.strictSame(cluster.heldHosts, ["a", "a"]);
  t.equal(cluster.getMaxVmSize("a"), 4);
});

t.test("a resize", async (t) => {
  const buildResizeRequest = (size) => ({
    ...OWNER_REQUEST,
    capture: "resize_same_host_allowed",
    sourceHost: "a",
    size,
  });
  t.test("in place waits for Nova's API to report the new size and no task", async (t) => {
    const openstack = new FakeOpenStack({ 1: { size: 4, host: "a" } });
    const cluster = await TestCluster.create([...HOSTS_WITH_VM_ON_A, SLOT_ON_A], { openstack });
    await cluster.scheduleVm(["a"], buildResizeRequest(6));
    assertReservation(t, cluster, cluster.getReservations("hold")[0].name, { readyReason: "VMSizeMismatch" });
    for (const [hasTask, expectedHeldHosts] of [
      [true, ["a"]],
      [false, []],
    ]) {
      openstack.setServer(1, { size: 6, host: "a", hasTask });
      await cluster.advanceSeconds(30);
      t.strictSame(cluster.heldHosts, expectedHeldHosts);
    }
    assertReservation(t, cluster, "old", { allocations: { 1: 6 } });
  });
  t.test("in place, without Nova's API, keeps its hold until expiry and records the smaller size", async (t) => {
    for (const [size, expectedSize] of [
      [6, 4],
      [2, 2],
    ]) {
      const cluster = await TestCluster.create([...HOSTS_WITH_VM_ON_A, SLOT_ON_A]);
      await cluster.scheduleVm(["a"], buildResizeRequest(size));
      await cluster.advanceSeconds(890);
      t.strictSame(cluster.heldHosts, ["a"]);
      await cluster.advanceSeconds(20);
      t.strictSame(cluster.heldHosts, []);
      assertReservation(t, cluster, "old", { allocations: { 1: expectedSize } });
    }
  });
  t.test("in place, of a VM that is deleted while its host still reports it, records the smaller size", async (t) => {
    const openstack = new FakeOpenStack({ 1: { size: 4, host: "a", hasTask: true } });
    const cluster = await TestCluster.create([...HOSTS_WITH_VM_ON_A, SLOT_ON_A], { openstack });
    await cluster.scheduleVm(["a"], buildResizeRequest(1));
    await cluster.applyManifests(buildHost("a", { vms: { 1: 1 } }));
    openstack.serversById.clear();
    await cluster.advanceSeconds(30);
    t.strictSame(cluster.heldHosts, []);
    t.equal(cluster.getMaxVmSize("a"), 8);
  });
  t.test("to another host moves the slot, and records the new size", async (t) => {
    const cluster = await TestCluster.create([...HOSTS_WITH_VM_ON_A, SLOT_ON_A]);
    await cluster.scheduleVm(["b"], buildResizeRequest(2));
    await cluster.applyManifests(buildHost("a", { stoppedVms: { 1: 4 } }), buildHost("b", { vms: { 1: 2 } }));
    assertReservation(t, cluster, "old", { targetHost: "b", allocations: { 1: 2 } });
  });
  // A replica whose watch lags still has the VM on its old host, at the old size.
  t.test("to another host never stores the larger size together with the old host", async (t) => {
    const cluster = await TestCluster.create([...HOSTS_WITH_VM_ON_A, SLOT_ON_A]);
    await cluster.scheduleVm(["a"], { ...OWNER_REQUEST, vm: 2, size: 1 });
    await cluster.scheduleVm(["b"], buildResizeRequest(6));
    const storedAllocations = new Set();
    const patch = cluster.store.patch.bind(cluster.store);
    cluster.store.patch = async (...args) => {
      const version = await patch(...args);
      const { allocations, observedVmHosts } = cluster.replica.cache.getStored("old");
      storedAllocations.add(`${allocations.get(toUuid(1)).size.cpu / CORE} on ${observedVmHosts.get(toUuid(1))}`);
      return version;
    };
    await cluster.applyManifests(buildHost("a"), buildHost("b", { vms: { 1: 6 } }));
    t.strictSame([...storedAllocations], ["4 on a", "4 on b", "6 on b"]);
    assertReservation(t, cluster, "old", { targetHost: "a" });
    await cluster.advanceSeconds(1000);
    assertReservation(t, cluster, "old", { targetHost: "b", allocations: { 1: 6 } });
  });
});

t.test("a create hold that a stalled replica stores late does not end the VM's resize hold", async (t) => {
  for (const sourceHosts of [["a"], []]) {
    const cluster = await TestCluster.create([...HOSTS_WITH_VM_ON_A, SLOT_ON_A]);
    await cluster.scheduleVm(["a"], {
      ...OWNER_REQUEST,
      capture: "resize_same_host_allowed",
      sourceHost: "a",
      size: 6,
    });
    const metadata = { annotations: { [ANNOTATIONS.requestedAt]: getTimestampAt(1) } };
    await cluster.applyManifests(buildHold("late", "a", 4, 1, { sourceHosts, metadata }));
    await cluster.advanceSeconds(120);
    t.strictSame(
      cluster.getReservations("hold").map(({ intent }) => intent),
      ["resize"],
    );
  }
});

t.test("all holds of a deleted VM are deleted together, so that none lands on a late report", async (t) => {
  const creationHold = buildHold("created", "b", 4, 1, {
    spec: { inFlightReservation: { projectID: OWNER_PROJECT } },
    metadata: {
      annotations: { [ANNOTATIONS.requestedAt]: getTimestampAt(-2), [ANNOTATIONS.resourceGroup]: RESOURCE_GROUP },
    },
  });
  const resizeHold = buildHold("resized", "a", 1, 1, {
    intent: "resize",
    sourceHosts: ["b"],
    metadata: { annotations: { [ANNOTATIONS.requestedAt]: getTimestampAt(-1) } },
  });
  const cluster = await TestCluster.create(
    [buildHost("a", { vms: { 1: 1 } }), buildHost("b"), buildCommittedSlot("slot", "a", 4), creationHold, resizeHold],
    {
      openstack: new FakeOpenStack(),
    },
  );
  t.strictSame(cluster.heldHosts, []);
  assertReservation(t, cluster, "slot", { allocations: {} });
});

/** `server` is the VM in Nova's API, if it exists. `expected` is the number of holds after 1, 16 and 31 minutes. */
const UNLANDED_HOLD_CASES = {
  "the server stays in BUILD": { server: { status: "BUILD" }, expected: [1, 0, 0] },
  "the server does not exist": { expected: [0, 0, 0] },
  "the build failed": { server: { status: "ERROR" }, expected: [0, 0, 0] },
  "Nova's API is down": { isApiDown: true, expected: [1, 1, 0] },
  "the VM runs on the target host, which does not report it": { server: { host: "a" }, expected: [1, 1, 1] },
};

for (const [name, { server, isApiDown = false, expected }] of Object.entries(UNLANDED_HOLD_CASES)) {
  t.test(`the lifetime of a hold that never lands, when ${name}`, async (t) => {
    const cluster = await createThreeHostCluster({
      openstack: Object.assign(new FakeOpenStack(server && { 1: server }), { isDown: isApiDown }),
    });
    await cluster.scheduleVm(["a"], { vm: 1 });
    const holdCounts = [];
    for (const seconds of [60, 900, 900])
      holdCounts.push(await cluster.advanceSeconds(seconds).then(() => cluster.heldHosts.length));
    t.strictSame(holdCounts, expected);
    t.equal(cluster.getMaxVmSize("a"), expected[2] ? 12 : 16);
  });
}

for (const [name, openstack, expected] of [
  ["until Nova confirms the migration", new FakeOpenStack({ 1: { host: "b" } }), []],
  ["beyond missingGrace without Nova's API", undefined, ["a", "b"]],
]) {
  t.test(`a VM that migrates before its first host reports it keeps that hold ${name}`, async (t) => {
    const cluster = await createThreeHostCluster({ openstack });
    await cluster.scheduleVm(["a"], { vm: 1 });
    await cluster.advanceSeconds(2);
    await cluster.scheduleVm(["b"], { vm: 1, bodyPatch: { intent: "live_migration", source: "a" } });
    await cluster.applyManifests(buildHost("b", { vms: { 1: 4 } }));
    await cluster.advanceSeconds(30);
    t.equal(cluster.getMaxVmSize("a"), 12);
    await cluster.advanceSeconds(60);
    t.strictSame(cluster.heldHosts, expected);
  });
}

t.test("holds of other writers", async (t) => {
  const migrationOptions = { intent: "live_migration" };
  const holdWithoutVm = buildHold("no-vm", "c", 1, 3, { spec: { inFlightReservation: null } });
  const cluster = await TestCluster.create([
    ...HOSTS_WITH_VM_ON_A,
    buildHold("m1", "b", 4, 1, migrationOptions),
    buildHold("m2", "c", 4, 1, migrationOptions),
    holdWithoutVm,
  ]);
  assertReservation(t, cluster, "no-vm", { readyReason: "MissingSpec" });
  t.strictSame(cluster.heldHosts, ["b", "c", "c"], "remain while the VM is on its source host");
  await cluster.applyManifests(buildHost("b", { vms: { 1: 4 } }));
  t.strictSame(cluster.heldHosts, ["c"], "are all deleted when their VM lands");
  await cluster.advanceSeconds(900);
  t.strictSame(cluster.heldHosts, [], "expire after holds.ttl if they have no endTime");
});

t.test(
  "a slot keeps what a resize in place has freed if the VM's next resize starts before that is recorded",
  async (t) => {
    const openstack = new FakeOpenStack({ 1: { size: 4, project: OWNER_PROJECT, host: "a", hasTask: true } });
    const slot = buildCommittedSlot("c", "a", 8, { allocations: { 1: 4 }, observedVmHosts: { 1: "a" } });
    const cluster = await TestCluster.create([buildHost("a", { vms: { 1: 4 } }), buildHost("b"), slot], { openstack });
    const resizeOptions = { capture: "resize_same_host_allowed", vm: 1, project: OWNER_PROJECT, sourceHost: "a" };
    await cluster.scheduleVm(["a"], { ...resizeOptions, size: 1 });
    await cluster.applyManifests(buildHost("a", { vms: { 1: 1 } }));
    await cluster.scheduleVm(["b"], { ...resizeOptions, size: 2 });
    await cluster.advanceSeconds(1);
    t.equal(cluster.getMaxVmSize("a"), 8);
  },
);
