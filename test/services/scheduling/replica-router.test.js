// Fixed scenarios with several replicas, one store and a fake clock. test/model-based covers random ones.
import t from "tap";
import { createVmRequest } from "#berth/domain/request.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import { SCHEDULING_TIMEOUT_MS } from "#berth/services/scheduling/replica-router.ts";
import { Random } from "#berth/util/random.ts";
import { SimulatedProcess } from "../../model-based/replica.js";
import { SharedStore } from "../../model-based/shared-store.js";
import { FakeClock } from "../../support/clock.js";
import {
  buildCommittedSlot,
  buildHost,
  OWNER_PROJECT,
  RESOURCE_GROUP,
  toSize,
  toUuid,
} from "../../support/manifests.js";
import { loadSettings } from "../../support/test-cluster.js";

/** The first replica is the leader. */
async function createCluster(replicaCount, manifests) {
  const clock = new FakeClock();
  const cluster = {
    clock,
    store: new SharedStore(clock.now),
    random: new Random(1),
    lease: { renewedAt: -Infinity },
    replicas: [],
  };
  for (const manifest of manifests) cluster.store.put(manifest);
  for (let index = 0; index < replicaCount; index++)
    cluster.replicas.push(new SimulatedProcess(cluster, loadSettings()));
  for (const replica of cluster.replicas) {
    replica.connection.injectsWriteFaults = false;
    await replica.start();
  }
  await clock.advance(3000);
  cluster.sendRequest = (replicaIndex, hosts, vm, { size = 8, ...fields } = {}) => {
    const simulatedProcess = cluster.replicas[replicaIndex];
    const request = createVmRequest(
      {},
      { vm: toUuid(vm), demand: toSize(size), resourceGroup: RESOURCE_GROUP, ...fields },
    );
    const schedulingRequest = { request, hostCandidates: { hosts }, mode: "hold", isClientDisconnected: () => false };
    return simulatedProcess.replica.router
      .routeRequest(schedulingRequest, SCHEDULING_TIMEOUT_MS, simulatedProcess.createForwarder(schedulingRequest))
      .then(({ hosts }) => hosts);
  };
  cluster.scheduleVm = (...args) => clock.advanceUntilSettled(cluster.sendRequest(...args));
  /** Formats each hold as "VM host". */
  cluster.getStoredHolds = () =>
    [...cluster.store.list("Reservation").values()]
      .map(parseReservation)
      .flatMap(({ vm, targetHost }) => (vm ? `${Number(vm.slice(-12))} ${targetHost}` : []))
      .sort();
  return cluster;
}

/** No replica forwards requests, and each sees the holds of the others with a lag. */
async function createClusterWithoutForwarding(replicaCount, manifests) {
  const cluster = await createCluster(replicaCount, manifests);
  for (const simulatedProcess of cluster.replicas) {
    simulatedProcess.replica.leadership.start = () => {};
    Object.assign(simulatedProcess.replica.leadership, { leader: undefined, followers: [] });
    simulatedProcess.connection.watches.Reservation.maxLagMs = 400;
  }
  cluster.scheduleConcurrently = (hosts, ...optionsByReplica) =>
    cluster.clock.advanceUntilSettled(
      Promise.all(optionsByReplica.map((options, index) => cluster.sendRequest(index, hosts, index + 1, options))),
    );
  return cluster;
}

const getFirstHosts = (responses) => responses.map(([firstHost = "none"]) => firstHost).sort();
const buildHalfReservedHosts = (...names) =>
  names.flatMap((name) => [buildHost(name), buildCommittedSlot(`slot-${name}`, name, 8)]);

t.test("when replicas choose the same capacity, one gets it and the others retry", async (t) => {
  const cluster = await createClusterWithoutForwarding(3, buildHalfReservedHosts("a", "b"));
  t.strictSame(getFirstHosts(await cluster.scheduleConcurrently(["a", "b"], {}, {}, {})), ["a", "b", "none"]);
  await cluster.clock.advance(2000);
  t.equal(cluster.getStoredHolds().length, 2);
});

t.test("concurrent holds for one slot end up in separate slots, and another project keeps its capacity", async (t) => {
  const slots = [
    buildCommittedSlot("x", "a", 8),
    buildCommittedSlot("y", "a", 8),
    buildCommittedSlot("z", "a", 8, { project: "third" }),
  ];
  const cluster = await createClusterWithoutForwarding(2, [buildHost("a", { size: 24 }), ...slots]);
  const responses = await cluster.scheduleConcurrently(["a"], { project: OWNER_PROJECT }, { project: OWNER_PROJECT });
  t.strictSame(getFirstHosts(responses), ["a", "a"]);
  t.strictSame(await cluster.scheduleVm(0, ["a"], 3, { project: OWNER_PROJECT }), []);
  t.strictSame(await cluster.scheduleVm(0, ["a"], 4, { project: "third" }), ["a"]);
});

t.test("a hold that fails validation does not cause the refusal of a VM that fits", async (t) => {
  const cluster = await createClusterWithoutForwarding(3, [buildHost("a", { size: 12 })]);
  cluster.replicas[2].connection.watches.Reservation.maxLagMs = 0;
  const conflictingResponses = cluster.scheduleConcurrently(["a"], {}, {});
  const smallVmResponse = new Promise((resolve) =>
    cluster.store.watchers.add(() => cluster.getStoredHolds().length === 2 && resolve()),
  ).then(() => cluster.sendRequest(2, ["a"], 3, { size: 4 }));
  t.strictSame(getFirstHosts(await conflictingResponses), ["a", "none"]);
  t.strictSame(await cluster.clock.advanceUntilSettled(smallVmResponse), ["a"]);
});

t.test("server group policies are enforced across replicas", async (t) => {
  for (const [policy, expectedHostCount] of [
    ["affinity", 1],
    ["anti-affinity", 3],
  ]) {
    const cluster = await createClusterWithoutForwarding(
      3,
      ["a", "b", "c"].map((name) => buildHost(name, { size: 64 })),
    );
    const group = { id: "group", policy, members: [], hosts: [], maxPerHost: 1 };
    const hostOrders = ["abc", policy === "affinity" ? "bca" : "abc", "cab"];
    const responses = await cluster.clock.advanceUntilSettled(
      Promise.all(
        hostOrders.map((hostOrder, index) => cluster.sendRequest(index, [...hostOrder], index + 1, { group })),
      ),
    );
    const firstHosts = getFirstHosts(responses);
    t.equal(new Set(firstHosts.filter((host) => host !== "none")).size, expectedHostCount, policy);
    t.notOk(firstHosts.includes("none"));
  }
});

t.test("a batch's request for alternates releases no hold, even on a replica whose watch lags", async (t) => {
  const cluster = await createClusterWithoutForwarding(2, [buildHost("a"), buildHost("b")]);
  const batchOptions = { batch: { id: "batch" }, size: 12 };
  await cluster.scheduleVm(0, ["a", "b"], 1, batchOptions);
  await cluster.clock.advance(1000);
  cluster.replicas[0].connection.watches.Reservation.maxLagMs = 0;
  cluster.replicas[1].connection.watches.Reservation.maxLagMs = 1e6;
  await cluster.scheduleVm(0, ["a", "b"], 2, batchOptions);
  t.strictSame(await cluster.scheduleVm(1, ["a"], 2, batchOptions), []);
  await cluster.clock.advance(3000);
  t.strictSame(cluster.getStoredHolds(), ["1 a", "2 b"]);
});

t.test(
  "a replica that cannot persist forwards the request, excluding the hosts of its unpersisted holds",
  async (t) => {
    const cluster = await createCluster(2, buildHalfReservedHosts("a", "b"));
    for (const { connection } of cluster.replicas) connection.cut();
    t.strictSame(await cluster.scheduleVm(1, ["a"], 1), ["a"]);
    const [leader, follower] = cluster.replicas;
    t.strictSame(
      { leader: leader.replica.holdWriter.unstoredHosts, follower: follower.replica.holdWriter.unstoredHosts },
      { leader: ["a"], follower: [] },
      "the leader has the unpersisted hold",
    );
    follower.connection.isCut = false;
    await cluster.clock.advance(3000);
    t.strictSame(await cluster.scheduleVm(0, ["a", "b"], 2), ["b"]);
    t.strictSame(await cluster.scheduleVm(1, ["a", "b"], 3), []);
    t.strictSame(cluster.getStoredHolds(), ["2 b"]);
  },
);

t.test("a leader that resumes after a stall keeps the hold that its follower has created", async (t) => {
  const cluster = await createCluster(2, buildHalfReservedHosts("a", "b"));
  const [leader] = cluster.replicas;
  leader.clock.stall();
  const [firstHost] = await cluster.scheduleVm(1, ["a", "b"], 1);
  leader.clock.resume();
  await cluster.clock.advance(5000);
  t.strictSame(cluster.getStoredHolds(), [`1 ${firstHost}`]);
});

t.test("a hold that another replica deletes blocks capacity until its Hypervisor has been read again", async (t) => {
  const cluster = await createCluster(2, buildHalfReservedHosts("a"));
  const [leader, follower] = cluster.replicas;
  follower.connection.watches.Hypervisor.maxLagMs = 1e6;
  await cluster.scheduleVm(1, ["a"], 1);
  cluster.store.put(buildHost("a", { vms: { 1: 8 } }));
  await cluster.clock.advance(1000);
  t.strictSame(cluster.getStoredHolds(), []);
  leader.kill();
  t.strictSame(await cluster.scheduleVm(1, ["a"], 2), []);
});

t.test("a leader whose watch lags does not treat a stale host as the VM's arrival on an alternate", async (t) => {
  const cluster = await createCluster(2, [
    buildHost("previous", { vms: { 1: 8 } }),
    buildHost("current", { vms: { 1: 8 } }),
    buildHost("next"),
  ]);
  const [leader, follower] = cluster.replicas;
  leader.connection.watches.Hypervisor.maxLagMs = 1e6;
  leader.isIsolated = true;
  cluster.store.put(buildHost("previous"));
  await cluster.scheduleVm(1, ["next"], 1, { intent: "live_migration", sourceHost: "current" });
  await cluster.clock.advance(5000);
  t.strictSame(
    { holds: cluster.getStoredHolds(), reportingHosts: follower.replica.ledger.getReportingHosts(toUuid(1)) },
    { holds: ["1 next"], reportingHosts: ["current"] },
  );
});
