// Scheduling requests and other events that interleave with the slow writes of a plan.
import t from "tap";
import { PLANNED_LABEL } from "#berth/manifests/manifest-keys.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import {
  buildCommittedSlot,
  buildCondition,
  buildFailoverSlot,
  buildHold,
  buildHost,
  OWNER_PROJECT,
  toUuid,
} from "../../support/manifests.js";
import { assertReservation, FakeOpenStack, TestCluster } from "../../support/test-cluster.js";

const PLANNED = { metadata: { labels: { [PLANNED_LABEL]: "true" } } };
const IN_MAINTENANCE = { spec: { maintenance: "auto" } };
const buildEvacuationRequest = (vm) => ({ capture: "evacuate", vm, sourceHost: "a" });
/** The stored failover slots that list a VM. */
const getStoredSlotsByVm = (cluster, vm) =>
  [...cluster.store.list("Reservation").values()]
    .map(parseReservation)
    .filter(({ protectedVmHosts }) => protectedVmHosts?.has(toUuid(vm)));

/**
 * Creates a cluster whose writes take 5 s, and then makes it the leader. `vmSizes` maps the protected VMs to their
 * sizes. `shouldReject` selects the writes that fail.
 */
async function createSlowCluster(objects, vmSizes, shouldReject) {
  const openstack = new FakeOpenStack(
    Object.fromEntries(Object.entries(vmSizes).map(([vm, size]) => [vm, { name: "hana_x", size }])),
  );
  const cluster = await TestCluster.create(objects, {
    openstack,
    config: { failover: { flavors: { "hana_*": 1 } } },
    reconcile: false,
  });
  cluster.delayWrites(5, shouldReject);
  cluster.replica.leadership.isLeader = true;
  cluster.replica.controllerManager.startOrStop();
  await cluster.advanceSeconds(1);
  return cluster;
}

/** One protected VM in each of two zones, so that the plan creates a slot on b and then a slot on y. */
const TWO_ZONE_HOSTS = [
  buildHost("a", { vms: { 1: 8 } }),
  buildHost("b"),
  buildHost("x", { zone: "az-b", vms: { 2: 8 } }),
  buildHost("y", { zone: "az-b" }),
];

t.test("a later write does not take capacity that was given to a VM after planning", async (t) => {
  const cluster = await createSlowCluster(TWO_ZONE_HOSTS, { 1: 8, 2: 8 });
  cluster.replica.openstack.setServer(999, { status: "BUILD" });
  const response = cluster.sendSchedulingRequest(["y"], { size: 12, zone: "az-b" });
  const createdSlotHosts = [];
  cluster.delayWrites(5, (_, { spec }) => void (spec?.failoverReservation && createdSlotHosts.push(spec.targetHost)));
  await cluster.advanceSeconds(60);
  t.strictSame(
    { hosts: await response, createdSlotHosts, vm1SlotCount: getStoredSlotsByVm(cluster, 1).length },
    { hosts: ["y"], createdSlotHosts: [], vm1SlotCount: 1 },
  );
});

t.test("a leader that loses the Lease applies no further write", async (t) => {
  const cluster = await createSlowCluster(TWO_ZONE_HOSTS, { 1: 8, 2: 8 });
  cluster.replica.leadership.isLeader = false;
  await cluster.advanceSeconds(60);
  t.strictSame(
    cluster.getReservations("failover").map(({ targetHost }) => targetHost),
    ["b"],
  );
});

t.test("a rejected write delays no other slot", async (t) => {
  const cluster = await createSlowCluster(TWO_ZONE_HOSTS, { 1: 8, 2: 8 }, (name) => name.startsWith("failover-b"));
  await cluster.advanceSeconds(30);
  t.strictSame(
    { vm1SlotCount: getStoredSlotsByVm(cluster, 1).length, vm2SlotCount: getStoredSlotsByVm(cluster, 2).length },
    { vm1SlotCount: 0, vm2SlotCount: 1 },
  );
});

t.test("a slot's growth blocks capacity before it is stored", async (t) => {
  const objects = [
    buildHost("a", { vms: { 1: 4, 2: 6 } }),
    buildHost("b"),
    buildFailoverSlot("f", "b", 4, { 1: "a" }, PLANNED),
  ];
  const cluster = await createSlowCluster(objects, { 1: 4, 2: 6 });
  t.equal(cluster.store.list("Reservation").get("f").spec.resources.cpu, "4", "nothing is stored yet");
  t.equal(cluster.getMaxVmSize("b"), 6);
  await cluster.advanceSeconds(30);
  t.strictSame(
    {
      slotSize: cluster.getReservationSummary("f").size,
      maxVmSize: cluster.getMaxVmSize("b"),
      maxEvacueeSize: cluster.getMaxVmSize("b", buildEvacuationRequest(1)),
    },
    { slotSize: 10, maxVmSize: 6, maxEvacueeSize: 16 },
  );
});

t.test("a VM that changes slots", async (t) => {
  // The VM's slot is on a permanently failed host, and is replaced by a slot on c.
  const lostSlotOptions = {
    ...PLANNED,
    status: { conditions: [buildCondition("Ready", "True"), buildCondition("Unbacked", "True", "HostOutOfService")] },
  };
  const objects = [
    buildHost("a", { vms: { 1: 4 } }),
    buildHost("b", IN_MAINTENANCE),
    buildHost("c"),
    buildFailoverSlot("old", "b", 4, { 1: "a" }, lostSlotOptions),
  ];
  t.test("is always listed in at least one slot", async (t) => {
    const cluster = await createSlowCluster(objects, { 1: 4 });
    let minSlotCount = Infinity;
    for (let second = 0; second < 60; second++, await cluster.advanceSeconds(1))
      minSlotCount = Math.min(minSlotCount, getStoredSlotsByVm(cluster, 1).length);
    t.strictSame(
      { minSlotCount, slotHosts: getStoredSlotsByVm(cluster, 1).map(({ targetHost }) => targetHost) },
      { minSlotCount: 1, slotHosts: ["c"] },
    );
  });
  t.test("stays in the old slot while the write of the new slot is rejected", async (t) => {
    const cluster = await createSlowCluster(objects, { 1: 4 }, (name) => name !== "old");
    await cluster.advanceSeconds(60);
    t.strictSame(
      getStoredSlotsByVm(cluster, 1).map(({ name }) => name),
      ["old"],
    );
  });
});

t.test("a slot is not moved if a hold draws on it after the move was planned", async (t) => {
  const slots = [buildCommittedSlot("first", "a", 5, { project: "other" }), buildCommittedSlot("second", "a", 4)];
  const cluster = await TestCluster.create([buildHost("a", { extraAllocation: 12 }), buildHost("b"), ...slots]);
  await cluster.applyManifests(buildHost("a", { extraAllocation: 16 }));
  cluster.delayWrites(5);
  await cluster.advanceSeconds(181);
  await cluster.applyManifests(buildHost("a", { extraAllocation: 12 }));
  const response = cluster.sendSchedulingRequest(["a"], { project: OWNER_PROJECT });
  await cluster.advanceSeconds(60);
  t.strictSame(await response, ["a"]);
  assertReservation(t, cluster, "first", { statusHost: "b" });
  assertReservation(t, cluster, "second", { targetHost: "a", statusHost: "a" });
});

t.test("a slot gives no credit until its rollback is stored", async (t) => {
  const cluster = await TestCluster.create(
    [buildHost("a", { extraAllocation: 8 }), buildHost("b"), buildCommittedSlot("slot", "a", 8)],
    { reconcile: false },
  );
  const { cache } = cluster.replica;
  const writeTargetHost = (targetHost) =>
    cache.writeChange({ before: cache.getStored("slot"), after: { ...cache.getStored("slot"), targetHost } });
  await writeTargetHost("b");
  cluster.delayWrites(5);
  const pendingWrite = writeTargetHost("a");
  t.equal(cluster.getMaxVmSize("a", { project: OWNER_PROJECT }), 0);
  await cluster.clock.advanceUntilSettled(pendingWrite);
  t.equal(cluster.getMaxVmSize("a", { project: OWNER_PROJECT }), 8);
});

t.test("two hosts' repairs do not move two of a VM's slots to one host", async (t) => {
  const slots = ["x", "y"].flatMap((name) => [
    buildHost(name, IN_MAINTENANCE),
    buildCommittedSlot(`c${name}`, name, 1),
    buildFailoverSlot(name, name, 4, { 1: "a" }),
  ]);
  const cluster = await TestCluster.create([buildHost("a", { vms: { 1: 16 } }), buildHost("b"), ...slots]);
  cluster.delayWrites(5);
  await cluster.advanceSeconds(300);
  t.equal(getStoredSlotsByVm(cluster, 1).filter(({ targetHost }) => targetHost === "b").length, 1);
});

t.test("another replica's hold that is stored just before a slot's spec", async (t) => {
  /** Stores `competingHold` immediately before the next write reaches the store. */
  function injectHold(cluster, competingHold) {
    let writeCount = 0;
    cluster.delayWrites(1, () => void (++writeCount === 1 && cluster.store.put(competingHold)));
    cluster.replica.openstack?.setServer(9, { status: "BUILD" });
  }
  t.test("causes the rollback of a placement", async (t) => {
    const cluster = await TestCluster.create([buildHost("a")]);
    injectHold(cluster, buildHold("competing", "a", 8, 9));
    await cluster.applyManifests(buildCommittedSlot("s", undefined, 12));
    await cluster.advanceSeconds(20);
    assertReservation(t, cluster, "s", { targetHost: undefined, statusHost: undefined, readyReason: "NoHostsFound" });
    t.strictSame(cluster.events, ["s PutBack", "s NoHostsFound"]);
  });
  t.test("causes the rollback of growth, which never gives credit", async (t) => {
    const objects = [
      buildHost("a", { vms: { 1: 4 } }),
      buildHost("b"),
      buildFailoverSlot("f", "b", 4, { 1: "a" }, PLANNED),
    ];
    const cluster = await createSlowCluster(objects, { 1: 4, 2: 6 });
    injectHold(cluster, buildHold("competing", "b", 8, 9));
    await cluster.applyManifests(buildHost("a", { vms: { 1: 4, 2: 6 } }));
    let maxCpuCredit = 0;
    for (let iteration = 0; iteration < 40; iteration++, await cluster.advanceSeconds(0.25))
      maxCpuCredit = Math.max(
        maxCpuCredit,
        cluster.ledger.getReservationUsage(cluster.ledger.getReservation("f"), cluster.clock.now()).credit.cpu,
      );
    t.strictSame({ maxCpuCredit, events: cluster.events }, { maxCpuCredit: 4000, events: ["f PutBack"] });
    assertReservation(t, cluster, "f", { size: 4, hasUncheckedGrowth: false, vmHosts: { 1: "a" } });
  });
});
