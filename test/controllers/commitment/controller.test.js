import t from "tap";
import { CORE } from "#berth/domain/resources.ts";
import {
  applyCommitment,
  bookCommitment,
  buildSpec,
  countSlotsByHost,
  getCommitments,
  getStates,
  storeCommitment,
} from "../../support/commitments.js";
import { buildCommittedSlot, buildHost, getTimestampAt, OWNER_PROJECT } from "../../support/manifests.js";
import { assertReservation, FakeOpenStack, getReservationVersions, TestCluster } from "../../support/test-cluster.js";

const MAINTENANCE = { spec: { maintenance: "manual" } };
const getReason = (cluster) => getCommitments(cluster)[0].reason;
const getVersions = ({ store }) => [
  getReservationVersions(store),
  store.list("Commitment").get("acme").metadata.resourceVersion,
];

t.test("a Commitment that does not fit blocks nothing, and is booked when a host gains capacity", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildHost("b", { extraAllocation: 14 })]);
  await applyCommitment(cluster, buildSpec(5));
  t.strictSame(
    { states: getStates(cluster), reason: getReason(cluster), maxVmSize: cluster.getMaxVmSize("a") },
    { states: { acme: "pending 0" }, reason: "It does not fit: az-a has room for 4 of the 5 slots.", maxVmSize: 16 },
  );
  const versions = getVersions(cluster);
  await cluster.advanceSeconds(600);
  t.strictSame(getVersions(cluster), versions, "retries write nothing");
  await cluster.applyManifests(buildHost("b", { extraAllocation: 12 }));
  await cluster.advanceSeconds(2);
  t.match(cluster.store.list("Commitment").get("acme").status, {
    state: "active",
    booked: 5,
    backed: 5,
    observedGeneration: 1,
    conditions: [
      { type: "Booked", status: "True" },
      { type: "Ready", status: "True" },
    ],
  });
});

t.test("an applied change that does not fit, or is invalid, leaves the slots as they are", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  await applyCommitment(cluster, buildSpec(2));
  const { reservationVersions } = cluster;
  for (const [spec, reason] of [
    [buildSpec(5, { end: "2040-01-01" }), /room for 4 of the 5/],
    [buildSpec(2, { project: "other" }), /different project, which cannot be changed/],
    [buildSpec(1, { end: "soon" }), /invalid: end must be written year first/],
    [buildSpec(1, { maxPerhost: 1 }), /"maxPerhost" is not a known field; the nearest is maxPerHost/],
  ]) {
    await applyCommitment(cluster, spec);
    t.match(getCommitments(cluster), [{ state: "degraded", booked: 2, reason }]);
    t.equal(cluster.reservationVersions, reservationVersions);
  }
  await applyCommitment(cluster, buildSpec(2));
  t.strictSame(getStates(cluster), { acme: "active 2" });
});

t.test("the slots outlive their old end if the extension came with a growth that does not fit", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  await applyCommitment(cluster, buildSpec(2, { end: getTimestampAt(100) }));
  await applyCommitment(cluster, buildSpec(9, { end: getTimestampAt(1000) }));
  await cluster.advanceSeconds(500);
  t.strictSame(getStates(cluster), { acme: "degraded 2" });
  await cluster.advanceSeconds(500);
  t.strictSame(
    { states: getStates(cluster), maxVmSize: cluster.getMaxVmSize("a") },
    { states: { acme: "ended 0" }, maxVmSize: 16 },
  );
});

t.test("a spec for another project or size extends no slot, and is booked when the old slots end", async (t) => {
  for (const change of [{ project: "other" }, { cpu: 8 }]) {
    const cluster = await TestCluster.create([buildHost("a")]);
    await applyCommitment(cluster, buildSpec(2, { end: getTimestampAt(100) }));
    await applyCommitment(cluster, buildSpec(1, change));
    await cluster.advanceSeconds(100);
    t.strictSame(
      cluster.getReservations("committed").map(({ project, size }) => ({ project, cpu: size.cpu / CORE })),
      [{ project: OWNER_PROJECT, cpu: 4, ...change }],
    );
  }
});

t.test("a Commitment in an unknown zone is booked when the zone gets a host", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  await applyCommitment(cluster, buildSpec(1, { zone: "az-b" }));
  t.match(getCommitments(cluster), [{ state: "pending", reason: /zone "az-b" has no Hypervisor/ }]);
  await cluster.applyManifests(buildHost("b", { zone: "az-b" }));
  await cluster.advanceSeconds(2);
  t.strictSame(getStates(cluster), { acme: "active 1" });
});

t.test("of two Commitments that compete for one host, one is booked whole", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  cluster.delayWrites(0.1);
  for (const name of ["one", "two"]) storeCommitment(cluster.store, name, buildSpec(3));
  await cluster.advanceSeconds(10);
  t.strictSame(getStates(cluster), { one: "active 3", two: "pending 0" });
  t.equal(cluster.getReservations("committed").length, 3);
});

t.test("a commitment adopts the running VMs when it starts, and releases them when it ends", async (t) => {
  const openstack = new FakeOpenStack({ 1: { project: OWNER_PROJECT, host: "a" } }).addFlavors({ g_test: 4 });
  const cluster = await TestCluster.create([buildHost("a", { vms: { 1: 4 } })], { openstack });
  await applyCommitment(cluster, buildSpec(1, { start: getTimestampAt(100), end: getTimestampAt(200) }));
  const getStatus = () => {
    const { state, used } = cluster.store.list("Commitment").get("acme").status;
    return { state, used, maxVmSize: cluster.getMaxVmSize("a") };
  };
  t.strictSame(getStatus(), { state: "scheduled", used: 0, maxVmSize: 8 });
  await cluster.advanceSeconds(100);
  t.strictSame(getStatus(), { state: "active", used: 1, maxVmSize: 12 });
  await cluster.advanceSeconds(100);
  t.strictSame(getStatus(), { state: "ended", used: 0, maxVmSize: 12 });
  await bookCommitment(cluster, buildSpec(4), "renewal");
  t.match(
    getCommitments(cluster),
    [{ state: "ended" }, { booked: 4, backed: 4, used: 1 }],
    "a renewal adopts them again",
  );
});

t.test("a deleted slot is replaced, or the commitment is degraded until it can be", async (t) => {
  const cluster = await TestCluster.create([buildHost("a", { size: 8 })]);
  await applyCommitment(cluster, buildSpec(2));
  void cluster.store.remove("Reservation", "acme-2");
  await cluster.applyManifests(buildHost("a", { size: 8, extraAllocation: 4 }));
  await cluster.advanceSeconds(2);
  t.match(getCommitments(cluster), [{ state: "degraded", booked: 1, reason: /room for 1 of the 2/ }]);
  await cluster.applyManifests(buildHost("b"));
  await cluster.advanceSeconds(2);
  t.strictSame(getStates(cluster), { acme: "active 2" });
});

t.test("deleting a Commitment deletes only the slots with its UID", async (t) => {
  const foreignSlot = buildCommittedSlot("foreign", "a", 2, { metadata: { labels: { "berth/commitment": "acme" } } });
  const cluster = await TestCluster.create([buildHost("a")]);
  await applyCommitment(cluster, buildSpec(2));
  await cluster.applyManifests(foreignSlot);
  await cluster.store.remove("Commitment", "acme");
  await cluster.advanceSeconds(3);
  t.strictSame(
    cluster.getReservations("committed").map(({ name }) => name),
    ["foreign"],
  );
});

t.test("a Commitment that is deleted and created again keeps its slots", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  await applyCommitment(cluster, buildSpec(4));
  const getCreationTimes = () => cluster.getReservations("committed").map(({ createdAt }) => createdAt);
  const creationTimes = getCreationTimes();
  void cluster.store.remove("Commitment", "acme");
  await applyCommitment(cluster, buildSpec(4));
  t.strictSame(
    { states: getStates(cluster), creationTimes: getCreationTimes() },
    { states: { acme: "active 4" }, creationTimes },
  );
});

t.test("the slots of a deleted Commitment are deleted if its replacement is invalid", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  await applyCommitment(cluster, buildSpec(4));
  void cluster.store.remove("Commitment", "acme");
  await applyCommitment(cluster, buildSpec(0));
  t.strictSame(getStates(cluster), { acme: "pending 0" });
});

t.test("no slot is deleted while Commitments cannot be read", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  await applyCommitment(cluster, buildSpec(2));
  cluster.replica.cache.onCommitmentSyncState("not-installed");
  await cluster.store.remove("Commitment", "acme");
  await cluster.advanceSeconds(600);
  t.strictSame(getStates(cluster), { acme: "active 2" });
  await t.rejects(bookCommitment(cluster, { count: 1 }), {
    statusCode: 503,
    message: /kubectl apply -f deploy\/crds\/commitments/,
  });
});

t.test("maxPerHost holds through a repair", async (t) => {
  const cluster = await TestCluster.create([
    buildHost("a"),
    buildHost("b"),
    buildHost("c"),
    buildHost("d", { extraAllocation: 16 }),
  ]);
  await applyCommitment(cluster, buildSpec(3, { maxPerHost: 1 }));
  await cluster.applyManifests(buildHost("a", MAINTENANCE));
  await cluster.advanceSeconds(2);
  t.strictSame(countSlotsByHost(cluster), { a: 1, b: 1, c: 1 });
  t.match(getCommitments(cluster), [
    { state: "degraded", backed: 2, reason: /1 of its 3 slots are not backed .*out of service/ },
  ]);
  await cluster.applyManifests(buildHost("d"));
  t.strictSame(countSlotsByHost(cluster), { b: 1, c: 1, d: 1 });
});

t.test("maxPerHost holds when several slots leave one host at once", async (t) => {
  const cluster = await TestCluster.create([buildHost("a", { size: 8 }), buildHost("b", { size: 12 })]);
  await applyCommitment(cluster, buildSpec(3, { maxPerHost: 2 }));
  await cluster.applyManifests(buildHost("c", { size: 4 }));
  await cluster.applyManifests(buildHost("a", { size: 8, ...MAINTENANCE }));
  t.strictSame(countSlotsByHost(cluster), { b: 2, c: 1 });
});

t.test("a slot does not follow its VM to a host that has reached maxPerHost", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildHost("b")]);
  await applyCommitment(cluster, buildSpec(2, { maxPerHost: 1 }));
  await cluster.scheduleVm(["a"], { vm: 1, project: OWNER_PROJECT });
  await cluster.applyManifests(buildHost("a", { vms: { 1: 4 } }));
  await cluster.applyManifests(buildHost("a"), buildHost("b", { vms: { 1: 4 } }));
  assertReservation(t, cluster, "acme-1", { targetHost: "a", misplacedReason: "MigratedToFullHost" });
  await applyCommitment(cluster, buildSpec(2));
  t.strictSame(countSlotsByHost(cluster), { b: 2 }, "it follows once the limit is removed");
});
