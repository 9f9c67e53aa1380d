import pino from "pino";
import t from "tap";
import { ANNOTATIONS } from "#berth/manifests/manifest-keys.ts";
import { SCHEDULING_TIMEOUT_MS } from "#berth/services/scheduling/replica-router.ts";
import { runToCompletion } from "#berth/util/async/cooperative-tasks.ts";
import {
  buildCommittedSlot,
  buildHost,
  getTimestampAt,
  OTHER_PROJECT,
  OWNER_PROJECT,
  toUuid,
} from "../../support/manifests.js";
import { TestCluster } from "../../support/test-cluster.js";
import {
  createThreeHostCluster,
  HOSTS_WITH_VM_ON_A,
  OWNER_REQUEST,
  THREE_HOST_NAMES,
} from "../../support/three-hosts.js";

const getFirstHosts = async (cluster, pendingResponses) =>
  (await cluster.clock.advanceUntilSettled(Promise.all(pendingResponses))).map(([firstHost]) => firstHost);

const getHoldState = ({ heldHosts, store }) => ({ heldHosts, storedCount: store.list("Reservation").size });

t.test("concurrent requests get exactly the available capacity", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildHost("b"), buildCommittedSlot("slot", "a", 8)]);
  cluster.delayWrites(0.3);
  const scheduleConcurrently = async (count, options) => {
    const pendingResponses = Array.from({ length: count }, (_, vm) =>
      cluster.sendSchedulingRequest(["a", "b"], { ...options, vm: vm + count }),
    );
    return (await getFirstHosts(cluster, pendingResponses)).filter(Boolean).sort();
  };
  t.strictSame(await scheduleConcurrently(20, { size: 8 }), ["a", "b", "b"]);
  t.strictSame(await scheduleConcurrently(5, { project: OWNER_PROJECT }), ["a", "a"]);
});

t.test("a hold is stored as an InFlightReservation with the fields of its request", async (t) => {
  const cluster = await TestCluster.create([...HOSTS_WITH_VM_ON_A, buildCommittedSlot("slot", "b", 8)], {
    reconcile: false,
  });
  await cluster.scheduleVm(["b"], {
    ...OWNER_REQUEST,
    capture: "live_migrate",
    sourceHost: "a",
    group: { policy: "anti-affinity" },
  });
  t.match(cluster.getReservations("hold")[0].name, new RegExp(`^hold-${toUuid(1)}-b-`));
  t.has(cluster.store.list("Reservation").get(cluster.getReservations("hold")[0].name), {
    metadata: {
      labels: { "reservations.cortex.cloud/type": "in-flight" },
      annotations: {
        [ANNOTATIONS.slot]: "slot",
        [ANNOTATIONS.sourceHosts]: "a",
        [ANNOTATIONS.resourceGroup]: "2101",
        [ANNOTATIONS.serverGroup]: "group",
      },
    },
    spec: {
      type: "InFlightReservation",
      schedulingDomain: "nova",
      availabilityZone: "az-a",
      targetHost: "b",
      resources: { cpu: "4", memory: "16Gi" },
      endTime: getTimestampAt(901),
      inFlightReservation: { vmID: toUuid(1), projectID: OWNER_PROJECT, userID: "admin", intent: "live_migration" },
    },
  });
});

t.test("a repeated request replaces the hold, and keeps its host", async (t) => {
  const cluster = await createThreeHostCluster();
  await cluster.scheduleVm(THREE_HOST_NAMES, { vm: 1, size: 12 });
  const [{ name, end }] = cluster.getReservations("hold");
  await cluster.advanceSeconds(400);
  t.equal((await cluster.scheduleVm(THREE_HOST_NAMES, { vm: 1, size: 12, weights: { c: 9 } }))[0], "a");
  t.match(cluster.getReservations("hold"), [{ end: end + 400_000 }]);
  t.equal(cluster.store.list("Reservation").size, 1);
  t.equal(cluster.store.list("Reservation").has(name), false, "the first hold is deleted");
  await cluster.scheduleVm(["b"], { vm: 1 });
  t.strictSame(getHoldState(cluster), { heldHosts: ["b"], storedCount: 1 });
  await cluster.scheduleVm([], { vm: 1 });
  t.strictSame(cluster.heldHosts, []);
});

t.test("alternates exclude hosts on which the VM could take another project's reserved capacity", async (t) => {
  const hosts = [
    buildHost("empty", { size: 64 }),
    buildHost("no-slot", { extraAllocation: 8 }),
    buildHost("other-slot-large", { size: 64, extraAllocation: 32 }),
    buildHost("other-slot-small"),
    buildHost("owner-slot"),
  ];
  const slots = [
    buildCommittedSlot("r", "other-slot-large", 8, { project: "x" }),
    buildCommittedSlot("t", "other-slot-small", 8, { project: "x" }),
    buildCommittedSlot("o", "owner-slot", 8),
  ];
  const hostNames = hosts.map(({ metadata }) => metadata.name);
  const getResponseHosts = async (options) =>
    (await (await TestCluster.create([...hosts, ...slots])).scheduleVm(hostNames, { size: 8, ...options })).sort();
  t.strictSame(
    await getResponseHosts({}),
    ["empty", "no-slot", "other-slot-large"],
    "an alternate has no unused slot of another project, or ample free capacity",
  );
  t.strictSame(
    await getResponseHosts({ project: OWNER_PROJECT }),
    ["empty", "no-slot", "other-slot-large", "owner-slot"],
    "an alternate may have a slot of the VM's project",
  );
  t.strictSame(
    await getResponseHosts({ batch: { first: 999, size: 2 } }),
    hostNames.toSorted(),
    "no host is excluded during a batch",
  );
});

t.test("a response is truncated after 20 hosts that have a Hypervisor", async (t) => {
  const names = Array.from({ length: 60 }, (_, index) => `h${index}`);
  const cluster = await TestCluster.create(names.map((name) => buildHost(name)));
  const anyHypervisorType = { extraSpecs: { "capabilities:hypervisor_type": null } };
  t.strictSame(await cluster.scheduleVm(["other", ...names], { vm: 1, ...anyHypervisorType }), [
    ...names.slice(0, 20),
    "other",
  ]);
  const scheduleInBatch = () => cluster.scheduleVm(names, { vm: 2, batch: { first: 2, size: 2 } });
  const [batchHosts, alternates] = [await scheduleInBatch(), await scheduleInBatch()];
  t.strictSame(
    { batchHostCount: batchHosts.length, alternateCount: alternates.length, firstAlternate: alternates[0] },
    { batchHostCount: 60, alternateCount: 20, firstAlternate: batchHosts[0] },
    "in a batch, only the response with the alternates is truncated",
  );
  t.equal(
    (await cluster.clock.advanceUntilSettled(cluster.sendSchedulingRequest(names, {}, "dry run"))).length,
    60,
    "the response to a dry run is not truncated",
  );
});

t.test("a move that is requested again after a minute gets a different host", async (t) => {
  const cluster = await TestCluster.create(HOSTS_WITH_VM_ON_A);
  const evacuateVm = async () =>
    (await cluster.scheduleVm(["b", "c"], { capture: "evacuate", vm: 1, sourceHost: "a" }))[0];
  t.equal(await evacuateVm(), "b");
  await cluster.advanceSeconds(50);
  t.equal(await evacuateVm(), "b");
  await cluster.advanceSeconds(70);
  t.equal(await evacuateVm(), "c");
});

t.test("a rebuild and an unmanaged host get no hold, and holds.hosts sets the number of holds", async (t) => {
  const cluster = await TestCluster.create(HOSTS_WITH_VM_ON_A);
  await cluster.scheduleVm(["a"], { capture: "rebuild", vm: 1, sourceHost: "a" });
  await cluster.scheduleVm(["vmware"], { capture: "vmware" });
  t.strictSame(cluster.heldHosts, []);
  for (const [hostCount, expectedHosts] of [
    [0, []],
    [2, ["a", "b"]],
  ]) {
    const configuredCluster = await createThreeHostCluster({ config: { holds: { hosts: hostCount } } });
    await configuredCluster.scheduleVm(THREE_HOST_NAMES);
    t.strictSame(configuredCluster.heldHosts, expectedHosts);
  }
});

t.test("each VM of a batch gets a hold, until the batch fails", async (t) => {
  const cluster = await createThreeHostCluster();
  const scheduleInBatch = (hosts, vm, firstVm = 1) =>
    cluster.scheduleVm(hosts, { vm, size: 10, batch: { first: firstVm, size: 2 } });
  t.equal((await scheduleInBatch(THREE_HOST_NAMES, 1))[0], "a");
  t.equal((await scheduleInBatch(THREE_HOST_NAMES, 2))[0], "b");
  t.strictSame(await scheduleInBatch(["c"], 2), ["c"]);
  t.strictSame(await scheduleInBatch(["a"], 2), []);
  t.strictSame(cluster.heldHosts, ["a", "b"], "the request for alternates changes no hold");
  t.strictSame(await scheduleInBatch(THREE_HOST_NAMES, 3, 3), ["c"]);
  t.strictSame(await scheduleInBatch(["c"], 4, 3), []);
  t.strictSame(cluster.heldHosts, ["a", "b"], "a failed batch releases only its own holds");
});

t.test("holds count as members of their server group", async (t) => {
  for (const [policy, expected] of [
    ["anti-affinity", ["a", "b", "c", undefined]],
    ["affinity", ["a", "a", "a", "a"]],
  ]) {
    const cluster = await createThreeHostCluster();
    t.strictSame(
      await getFirstHosts(
        cluster,
        [1, 2, 3, 4].map((vm) => cluster.sendSchedulingRequest(THREE_HOST_NAMES, { vm, size: 1, group: { policy } })),
      ),
      expected,
    );
  }
});

t.test("if writes fail, the response is sent with an unpersisted hold, which is stored later", async (t) => {
  const cluster = await createThreeHostCluster();
  const { cache, holdWriter, metrics } = cluster.replica;
  cluster.delayWrites(0, () => true);
  let response;
  void cluster.sendSchedulingRequest(["a"], { vm: 1, size: 9 }).then((hosts) => (response = hosts));
  await cluster.advanceSeconds(3.9);
  t.equal(response, undefined);
  await cluster.advanceSeconds(0.2);
  t.strictSame(
    { response, maxVmSize: cluster.getMaxVmSize("a"), unstoredHosts: holdWriter.unstoredHosts },
    { response: ["a"], maxVmSize: 7, unstoredHosts: ["a"] },
  );
  cache.onStale(2000);
  void cluster.sendSchedulingRequest(["b"], { vm: 2 }).then((hosts) => (response = hosts));
  await cluster.advanceSeconds(0);
  t.strictSame(response, ["b"], "with a stale cache, the request does not wait for the store");
  cluster.delayWrites(0);
  cache.onSynced();
  await cluster.advanceSeconds(10);
  t.strictSame(
    { storedCount: cluster.store.list("Reservation").size, pendingCount: holdWriter.pendingCount },
    { storedCount: 2, pendingCount: 0 },
  );
  t.match((await metrics.unpersistedResponses.get()).values, [{ value: 2 }]);
});

t.test("a request whose client disconnects leaves no hold and no history record", async (t) => {
  const cluster = await createThreeHostCluster();
  await cluster.scheduleVm(["a"], { vm: 1 });
  cluster.delayWrites(1);
  const schedulingRequest = cluster.buildRequest(["b"], { vm: 1 });
  const result = cluster.replica.router.routeRequest(schedulingRequest, SCHEDULING_TIMEOUT_MS).catch((error) => error);
  await cluster.advanceSeconds(0.5);
  schedulingRequest.isClientDisconnected = () => true;
  await cluster.advanceSeconds(5);
  t.match(await result, { statusCode: 499 });
  t.strictSame(getHoldState(cluster), { heldHosts: ["a"], storedCount: 1 });
  t.equal(runToCompletion(cluster.replica.history.findDecisions({}, 9)).decisions.length, 1);
});

t.test("every deletion is logged, with its reason", async (t) => {
  const logEntries = [];
  const cluster = await createThreeHostCluster({
    log: pino({}, { write: (line) => logEntries.push(JSON.parse(line)) }),
  });
  for (const name of ["a", "b"]) await cluster.scheduleVm([name], { vm: 1 });
  await cluster.applyManifests(buildHost("b", { vms: { 1: 4 } }));
  t.match(
    logEntries.filter(({ msg }) => msg === "deleted"),
    [
      { reservation: /-a-/, type: "hold", host: "a", why: /replaced/ },
      { reservation: /-b-/, type: "hold", host: "b", why: /landed/ },
    ],
  );
});

t.test("a slot that Nova did not offer is counted", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildHost("b"), buildCommittedSlot("slot", "b", 8)]);
  await cluster.scheduleVm(["a"], { vm: 2, project: OTHER_PROJECT });
  await cluster.scheduleVm(["a", "b"], { vm: 3, project: OWNER_PROJECT });
  await cluster.scheduleVm(["a"], OWNER_REQUEST);
  t.match((await cluster.replica.metrics.slotsNotOffered.get()).values, [{ value: 1, labels: { type: "committed" } }]);
});
