import t from "tap";
import { planRepair } from "#berth/controllers/repair/controller.ts";
import { applyMergePatch } from "#berth/util/merge-patch.ts";
import {
  buildCommittedSlot,
  buildFailoverSlot,
  buildHold,
  buildHost,
  OWNER_PROJECT,
  toUuid,
} from "../../support/manifests.js";
import { TestCluster } from "../../support/test-cluster.js";

const NO_STATUS = { status: null };
const WITH_VM_ON_A = { allocations: { 1: 4 }, observedVmHosts: { 1: "a" } };
const HOST_A_WITH_VM = buildHost("a", { vms: { 1: 4 } });
const HOST_FAILED = { spec: { maintenance: "ha" } };

t.test("two slots never get the same capacity, even while writes are slow", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildHost("b")]);
  const patch = cluster.store.patch.bind(cluster.store);
  cluster.store.patch = (...args) => cluster.clock.sleep(5000).then(() => patch(...args));
  await cluster.applyManifests(...["x", "y", "z"].map((name) => buildCommittedSlot(name, undefined, 12)));
  t.strictSame(
    { a: cluster.getMaxVmSize("a"), b: cluster.getMaxVmSize("b") },
    { a: 4, b: 4 },
    "a planned placement blocks capacity before it is written",
  );
  await cluster.advanceSeconds(20);
  t.strictSame(
    cluster
      .getReservations("committed")
      .map(({ statusHost }) => statusHost)
      .sort(),
    ["a", "b", undefined],
  );
});

t.test("each value of reconcile.manage enables only its own controllers", async (t) => {
  const objects = [
    HOST_A_WITH_VM,
    buildHost("b"),
    buildHost("x", HOST_FAILED),
    buildCommittedSlot("slots", "a", 1, NO_STATUS),
    buildFailoverSlot("failover", "b", 1, { 9: "a" }),
    buildHold("holds", "a", 4, 1),
    buildCommittedSlot("repair", "x", 1),
  ];
  const wasReconciled = {
    holds: (cluster) => !cluster.getReservationSummary("holds"),
    slots: (cluster) => !!cluster.getReservationSummary("slots").readyReason,
    failover: (cluster) => !cluster.getReservationSummary("failover").vmHosts[9],
    repair: (cluster) => cluster.getReservationSummary("repair").targetHost !== "x",
  };
  for (const managedArea of Object.keys(wasReconciled)) {
    const cluster = await TestCluster.create(objects, { config: { reconcile: { manage: [managedArea] } } });
    await cluster.advanceSeconds(200);
    t.strictSame(
      Object.keys(wasReconciled).filter((name) => wasReconciled[name](cluster)),
      [managedArea],
    );
  }
});

t.test("nothing is removed with a stale cache, or without the Lease", async (t) => {
  for (const stopReconciling of [
    ({ cache }) => cache.onStale(0),
    ({ leadership }) => Object.assign(leadership, { isLeader: false }),
  ]) {
    const cluster = await TestCluster.create([
      buildHost("a"),
      buildCommittedSlot("s", "a", 8, WITH_VM_ON_A),
      buildHold("h", "a", 1, 2),
    ]);
    const { reservationVersions } = cluster;
    stopReconciling(cluster.replica);
    await cluster.advanceSeconds(3600);
    t.equal(cluster.reservationVersions, reservationVersions);
  }
});

t.test("a host event causes reconciles only for that host", async (t) => {
  const hostNames = Array.from({ length: 200 }, (_, index) => `h${index}`);
  const cluster = await TestCluster.create(
    hostNames.flatMap((name, index) => [
      buildHost(name, { vms: { [index]: 4 } }),
      buildCommittedSlot(`c${index}`, name, 8, { allocations: { [index]: 4 }, observedVmHosts: { [index]: name } }),
    ]),
  );
  const getReconcileCount = async () =>
    (await cluster.replica.metrics.reconciles.get()).values.reduce((total, { value }) => total + value, 0);
  const initialCount = await getReconcileCount();
  await cluster.applyManifests(buildHost("h1", { vms: { 1: 4 }, status: { specHash: "new" } }));
  t.equal(await getReconcileCount(), initialCount, "an irrelevant change causes no reconcile");
  await cluster.applyManifests(buildHost("h1", { stoppedVms: { 1: 4 } }));
  t.equal(await getReconcileCount(), initialCount + 2);
});

// Each event-loop iteration can deliver several requests. If the controller ended only one hold per iteration, holds
// would accumulate without bound, and make each request slower.
t.test("the holds of VMs that land together do not take one event-loop iteration each", async (t) => {
  const hostNames = Array.from({ length: 50 }, (_, index) => `h${index}`);
  const cluster = await TestCluster.create(
    hostNames.flatMap((name, index) => [buildHost(name), buildCommittedSlot(`c${index}`, name, 8)]),
  );
  for (const [vm, name] of hostNames.entries())
    await cluster.scheduleVm([name], { vm, project: OWNER_PROJECT, size: 4 });
  const deferSpy = t.capture(cluster.clock, "defer", cluster.clock.defer);
  await cluster.applyManifests(...hostNames.map((name, vm) => buildHost(name, { vms: { [vm]: 4 } })));
  t.strictSame(
    {
      heldHosts: cluster.heldHosts,
      usedSlotCount: cluster.getReservations("committed").filter(({ allocations }) => allocations.size === 1).length,
    },
    { heldHosts: [], usedSlotCount: 50 },
  );
  t.ok(deferSpy.calls.length < 25, `clock.defer was called ${deferSpy.calls.length} times`);
});

t.test("planRepair yields between any two moves", async (t) => {
  const slots = Array.from({ length: 30 }, (_, index) => buildCommittedSlot(`c${index}`, "a", 1));
  const hosts = [buildHost("a", { size: 64, spec: { maintenance: "auto" } }), buildHost("b", { size: 64 })];
  const cluster = await TestCluster.create([...hosts, ...slots], { reconcile: false });
  const task = planRepair("a", { ...cluster.replica.getContext(), getFirstSeenTime: () => 0 });
  let [result, yieldCount] = [task.next(), 0];
  for (; !result.done; result = task.next()) yieldCount++;
  t.equal(result.value.writes.length, 30);
  t.ok(yieldCount >= 30, `the task yielded ${yieldCount} times`);
});

t.test("an object whose writes fail is retried, and delays no other object", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  const patch = cluster.store.patch.bind(cluster.store);
  let attemptCount = 0;
  cluster.store.patch = (kind, name, ...args) =>
    name === "bad" && ++attemptCount < 10
      ? Promise.reject(new Error(`injected failure of patch "${name}"`))
      : patch(kind, name, ...args);
  await cluster.applyManifests(buildCommittedSlot("bad", undefined, 1), buildCommittedSlot("good", undefined, 1));
  t.strictSame(
    {
      goodSlotHost: cluster.getReservationSummary("good").statusHost,
      badSlotHost: cluster.getReservationSummary("bad").statusHost,
      attemptCount,
    },
    { goodSlotHost: "a", badSlotHost: undefined, attemptCount: 6 },
  );
  await cluster.advanceSeconds(60);
  t.equal(cluster.getReservationSummary("bad").statusHost, "a");
});

t.test("a step of the wall clock does not change the length of a grace period", async (t) => {
  for (const offsetMs of [-3_600_000, 3_600_000]) {
    const cluster = await TestCluster.create([
      buildHost("a", HOST_FAILED),
      buildHost("b"),
      buildCommittedSlot("s", "a", 4),
    ]);
    await cluster.advanceSeconds(100);
    cluster.clock.offsetMs = offsetMs;
    await cluster.applyManifests(buildHost("a", { extraAllocation: 1, ...HOST_FAILED }));
    await cluster.advanceSeconds(70);
    t.equal(cluster.getReservationSummary("s").targetHost, "a");
    await cluster.advanceSeconds(10);
    t.equal(cluster.getReservationSummary("s").targetHost, "b");
  }
});

t.test("Berth's annotations on an unmanaged slot are removed when they become obsolete", async (t) => {
  const objects = [
    buildHost("x", { vms: { 1: 4 } }),
    buildHost("a", { extraAllocation: 8 }),
    buildFailoverSlot("f", "a", 4, { 1: "x", 2: "y" }),
  ];
  const cluster = await TestCluster.create(objects, { config: { reconcile: { manage: ["holds"] } } });
  const getAnnotationKeys = () =>
    Object.keys(cluster.store.list("Reservation").get("f").metadata.annotations ?? {}).sort();
  await cluster.scheduleVm(["a"], { capture: "evacuate", vm: 1, sourceHost: "x" });
  await cluster.applyManifests(buildHost("a", { extraAllocation: 8, vms: { 1: 4 } }));
  t.strictSame(getAnnotationKeys(), ["berth/evacuees", "berth/frozen-listings"]);
  t.equal(cluster.getMaxVmSize("a"), 4);
  await cluster.applyManifests(buildHost("x"));
  t.strictSame(getAnnotationKeys(), ["berth/evacuees"]);
  await cluster.applyManifests(
    applyMergePatch(cluster.store.list("Reservation").get("f"), {
      status: { failoverReservation: { allocations: { [toUuid(1)]: null } } },
    }),
  );
  t.strictSame(getAnnotationKeys(), []);
  t.equal(cluster.getMaxVmSize("a"), 0);
});
