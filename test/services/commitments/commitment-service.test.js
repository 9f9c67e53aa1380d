import t from "tap";
import { WriteRejectedError } from "#berth/store/store.ts";
import {
  bookCommitment,
  buildPoolSpec,
  buildSpec,
  countSlotsByHost,
  crashAtEachWrite,
  getCommitments,
  getStates,
} from "../../support/commitments.js";
import { buildCommittedSlot, buildHold, buildHost, getTimestampAt, OWNER_PROJECT } from "../../support/manifests.js";
import { FakeOpenStack, TestCluster } from "../../support/test-cluster.js";

const describeSlots = (cluster) => ({
  states: getStates(cluster),
  slots: cluster
    .getReservations("committed")
    .map(
      (slot) =>
        `${cluster.getReservationSummary(slot.name).readyReason} ${slot.size.cpu} ${slot.end} ${slot.maxPerHost}`,
    )
    .sort(),
  slotCounts: Object.values(countSlotsByHost(cluster)).sort(),
});

const [OLD_END, NEW_END] = [getTimestampAt(600), getTimestampAt(86_400)];

/** For each case, the initial spec and the request to interrupt. Without a request, the commitment is deleted. */
const CHANGES = {
  "a new booking": [undefined, buildSpec(5)],
  "an increase": [buildSpec(2), { count: 5 }],
  "an extension": [buildSpec(5, { end: OLD_END }), { end: NEW_END }],
  "an increase with a new end": [buildSpec(2, { end: OLD_END }), { count: 4, end: NEW_END }],
  "a decrease with a new end": [buildSpec(5, { end: OLD_END }), { count: 2, end: NEW_END }],
  "a lower maxPerHost": [buildSpec(4), { maxPerHost: 2 }],
  "a new pool": [undefined, buildPoolSpec(19)],
  "a larger pool": [buildPoolSpec(8), { total: { cpu: 19, memory: "76Gi" } }],
  "a pool whose slot grows": [buildPoolSpec(10, { maxPerHost: 1 }), { total: { cpu: 15, memory: "60Gi" } }],
  "a smaller pool": [buildPoolSpec(24), { total: { cpu: 11, memory: "44Gi" } }],
  "a deletion": [buildSpec(4), undefined],
};

for (const [name, [initialSpec, request]] of Object.entries(CHANGES)) {
  t.test(`${name} is atomic if the leader crashes at any write`, async (t) => {
    async function createCluster() {
      const openstack = new FakeOpenStack().addFlavors({ g_8: 8, g_1: 1 });
      const cluster = await TestCluster.create([buildHost("a"), buildHost("b")], { openstack });
      if (initialSpec) await bookCommitment(cluster, initialSpec);
      return cluster;
    }
    const startChange = ({ replica: { commitments } }) =>
      request ? commitments.book("acme", request) : commitments.end("acme");
    const cluster = await createCluster();
    const initialState = describeSlots(cluster);
    await cluster.clock.advanceUntilSettled(startChange(cluster));
    t.strictSame(await crashAtEachWrite({ createCluster, startChange, describeState: describeSlots }), [
      initialState,
      describeSlots(cluster),
    ]);
  });
}

t.test("an extension keeps every slot if the old end passes while no replica leads", async (t) => {
  const maxSizes = new Set();
  const outcomes = await crashAtEachWrite({
    async createCluster() {
      const cluster = await TestCluster.create([buildHost("a")]);
      await bookCommitment(cluster, buildSpec(4, { end: OLD_END }));
      return cluster;
    },
    startChange: ({ replica }) => replica.commitments.book("acme", { end: NEW_END }),
    async onCrash(cluster) {
      cluster.replica.leadership.isLeader = false;
      await cluster.advanceSeconds(1000);
      maxSizes.add(cluster.getMaxVmSize("a"));
    },
    describeState: getStates,
  });
  t.strictSame(outcomes, [{ acme: "ended 0" }, { acme: "active 4" }]);
  t.strictSame([...maxSizes], [0], "no other project gets the capacity meanwhile");
});

for (const error of [new WriteRejectedError("forbidden by the test"), new Error("timed out in the test")]) {
  t.test(`a booking whose slot write is ${error.message} is rolled back before the error is returned`, async (t) => {
    const cluster = await TestCluster.create([buildHost("a")]);
    const create = cluster.store.create.bind(cluster.store);
    cluster.store.create = (kind, manifest) =>
      manifest.metadata.name === "acme-3" ? Promise.reject(error) : create(kind, manifest);
    await t.rejects(bookCommitment(cluster, buildSpec(4)), {
      statusCode: 503,
      message: new RegExp(`is unchanged: .*${error.message}`),
    });
    t.strictSame(
      { states: getStates(cluster), slots: cluster.getReservations("committed"), maxVmSize: cluster.getMaxVmSize("a") },
      { states: {}, slots: [], maxVmSize: 16 },
    );
  });
}

t.test("if the response to the Commitment's write is lost, the result says what is known", async (t) => {
  for (const isStored of [true, false]) {
    const cluster = await TestCluster.create([buildHost("a")]);
    await bookCommitment(cluster, buildSpec(4));
    cluster.store.patch = async (...args) => {
      delete cluster.store.patch;
      if (isStored) await cluster.store.patch(...args);
      throw new Error("timed out in the test");
    };
    const booking = bookCommitment(cluster, { count: 1 });
    if (isStored) t.match(await booking, { droppedCount: 3 });
    else
      await t.rejects(booking, {
        statusCode: 503,
        message: /^the outcome for commitment "acme" is unknown: timed out/,
      });
    t.strictSame(getStates(cluster), { acme: isStored ? "active 1" : "active 4" });
  }
});

t.test(
  "a request that loses its capacity after the Commitment is written gets 409, and leaves the old spec",
  async (t) => {
    for (const initialCount of [0, 1]) {
      const cluster = await TestCluster.create([buildHost("a")]);
      if (initialCount > 0) await bookCommitment(cluster, buildSpec(initialCount));
      const commitments = getCommitments(cluster);
      cluster.delayWrites(1);
      const booking = cluster.replica.commitments.book("acme", buildSpec(4));
      await cluster.advanceSeconds(1.5);
      cluster.store.put(buildHold("other-replica-hold", "a", 6, 1));
      await t.rejects(cluster.clock.advanceUntilSettled(booking), { statusCode: 409, fittingCount: 2 });
      t.strictSame(getCommitments(cluster), commitments);
      t.equal(cluster.getReservations("committed").length, initialCount);
    }
  },
);

t.test("omitted fields keep their values, and null removes an optional one", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildHost("b")]);
  await bookCommitment(cluster, buildSpec(1, { maxPerHost: 1, end: NEW_END }));
  await bookCommitment(cluster, { count: 2 });
  t.strictSame(countSlotsByHost(cluster), { a: 1, b: 1 });
  await t.rejects(bookCommitment(cluster, { count: 3 }), {
    message: /room for 2 of the 3 slots with at most 1 on a host/,
  });
  await bookCommitment(cluster, { count: 3, maxPerHost: null, end: null });
  t.has(getCommitments(cluster), [{ booked: 3, maxPerHost: undefined, end: undefined }]);
});

t.test("an ended commitment is renewed by a later end, or replaced by a complete request", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  await bookCommitment(cluster, buildSpec(2, { end: getTimestampAt(60) }));
  await cluster.advanceSeconds(60);
  await t.rejects(bookCommitment(cluster, { count: 3 }), { statusCode: 400, message: /is in the past/ });
  await bookCommitment(cluster, { project: OWNER_PROJECT, end: getTimestampAt(120) });
  t.strictSame(getStates(cluster), { acme: "active 2" });
  await cluster.advanceSeconds(60);
  await bookCommitment(cluster, buildSpec(1, { project: "other", cpu: 8 }));
  t.has(getCommitments(cluster), [{ state: "active", project: "other", booked: 1, end: undefined }]);
});

t.test("a project is resolved with Keystone, and its ID is stored", async (t) => {
  const openstack = new FakeOpenStack().addFlavors({ g_4: 4 });
  const [shopId, webId, otherWebId] = ["1", "2", "3"].map((digit) => digit.repeat(32));
  const cluster = await TestCluster.create([buildHost("a", { size: 64 })], { openstack });
  await bookCommitment(cluster, buildSpec(1, { project: "unconfirmed" }), "forbidden");
  openstack.projects = [
    { id: shopId, name: "shop", domainId: "d1" },
    { id: webId, name: "web", domainId: "d1" },
    { id: otherWebId, name: "web", domainId: "d2" },
  ];
  await bookCommitment(cluster, buildSpec(1, { project: "shop" }), "name");
  await bookCommitment(cluster, buildSpec(1, { project: "d2/web" }), "qualified");
  for (const [project, message] of [
    ["shopp", /"shopp" is not the ID or name of a project in Keystone; the nearest is shop/],
    ["4".repeat(32), /is not the ID or name/],
    ["web", new RegExp(`ambiguous: it matches d1/web \\(${webId}\\), d2/web \\(${otherWebId}\\)`)],
  ])
    await t.rejects(bookCommitment(cluster, buildSpec(1, { project })), { statusCode: 400, message });
  t.equal(cluster.store.list("Commitment").get("name").spec.project, shopId);
  t.has(getCommitments(cluster), [
    { project: "unconfirmed", projectName: undefined },
    { project: shopId, projectName: "shop" },
    { project: otherWebId, projectName: "web" },
  ]);
  t.equal(cluster.getMaxVmSize("a", { project: shopId }), 56, "the owner has credit");

  openstack.isDown = true;
  await t.rejects(bookCommitment(cluster, buildSpec(1, { project: "shop" })), {
    statusCode: 503,
    message: /give its ID/,
  });
  await bookCommitment(cluster, { count: 2, end: NEW_END }, "name");
  await bookCommitment(cluster, buildSpec(1, { project: webId }), "by-id");
  t.has(getStates(cluster), { name: "active 2", "by-id": "active 1" }, "an ID needs no lookup");
});

t.test("a resource group must be that of a flavor, or be configured", async (t) => {
  const openstack = new FakeOpenStack().addFlavors({ g_4: 4 });
  const cluster = await TestCluster.create([buildHost("a")], { openstack, config: { resourceGroups: { future: {} } } });
  for (const [resourceGroup, message] of [
    ["2102", /"2102" matches none of Nova's flavors; the nearest is 2101/],
    ["g_*", /cannot be a pattern; for a pool/],
  ])
    await t.rejects(bookCommitment(cluster, buildSpec(1, { resourceGroup })), { statusCode: 400, message });
  await bookCommitment(cluster, buildSpec(1, { resourceGroup: "future" }));
  t.strictSame(getStates(cluster), { acme: "active 1" });
});

t.test("a booking in progress blocks its capacity for all projects, including its owner", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildHost("b", { extraAllocation: 12 })]);
  cluster.delayWrites(1);
  const booking = cluster.replica.commitments.book("acme", buildSpec(4, { maxPerHost: 3 }));
  await cluster.advanceSeconds(1.5);
  t.strictSame(
    {
      maxSizeOnA: cluster.getMaxVmSize("a"),
      maxSizeOnB: cluster.getMaxVmSize("b"),
      ownerMaxSizeOnB: cluster.getMaxVmSize("b", { project: OWNER_PROJECT }),
      states: getStates(cluster),
    },
    { maxSizeOnA: 4, maxSizeOnB: 0, ownerMaxSizeOnB: 0, states: { acme: "pending 0" } },
  );
  await cluster.clock.advanceUntilSettled(booking);
  t.strictSame(
    { ownerMaxSizeOnB: cluster.getMaxVmSize("b", { project: OWNER_PROJECT }), slotCounts: countSlotsByHost(cluster) },
    { ownerMaxSizeOnB: 4, slotCounts: { a: 3, b: 1 } },
  );
});

t.test("a booking is replanned if another replica stores a conflicting hold first", async (t) => {
  const cluster = await TestCluster.create([buildHost("a", { extraAllocation: 8 }), buildHost("b")]);
  cluster.delayWrites(1);
  const booking = cluster.replica.commitments.book("acme", buildSpec(2));
  await cluster.advanceSeconds(1.5);
  cluster.store.put(buildHold("other-replica-hold", "a", 6, 1));
  await cluster.clock.advanceUntilSettled(booking);
  t.strictSame(countSlotsByHost(cluster), { b: 2 });
});

t.test("slot placement preserves capacity for the zone's large VMs", async (t) => {
  const hosts = [
    buildHost("a", { size: 16 }),
    buildHost("b", { size: 20 }),
    buildHost("c", { size: 32 }),
    buildHost("d", { size: 8 }),
  ];
  const cluster = await TestCluster.create(hosts);
  await bookCommitment(cluster, buildSpec(7));
  t.strictSame(
    { slotCounts: countSlotsByHost(cluster), maxSizeOnC: cluster.getMaxVmSize("c") },
    { slotCounts: { d: 2, a: 4, b: 1 }, maxSizeOnC: 32 },
    "without flavors, the host with the most free capacity stays empty",
  );
  const openstack = new FakeOpenStack().addFlavors({ large: 16 });
  const clusterWithFlavors = await TestCluster.create(hosts, { openstack });
  await bookCommitment(clusterWithFlavors, buildSpec(3));
  t.strictSame(
    countSlotsByHost(clusterWithFlavors),
    { d: 2, b: 1 },
    "with flavors, four VMs of the largest flavor still fit",
  );
});

t.test("a booking adopts the project's running VMs, and a decrease drops the emptiest slots", async (t) => {
  const openstack = new FakeOpenStack({
    1: { project: OWNER_PROJECT, host: "a" },
    2: { project: OWNER_PROJECT, host: "a" },
  }).addFlavors({ g_test: 4 });
  const cluster = await TestCluster.create(
    [
      buildHost("a", { vms: { 1: 4, 2: 4 }, extraAllocation: 8 }),
      buildHost("b", { extraAllocation: 12 }),
      buildCommittedSlot("acme-2", "b", 0, { project: "x" }),
    ],
    { openstack },
  );
  await t.rejects(bookCommitment(cluster, buildSpec(4)), { statusCode: 409, fittingCount: 3 });
  await bookCommitment(cluster, buildSpec(3));
  t.match(getCommitments(cluster), [{ name: "acme", booked: 3, backed: 3, used: 2 }]);
  await bookCommitment(cluster, { count: 2 });
  t.match(getCommitments(cluster), [{ booked: 2, used: 2 }]);
});

t.test("an invalid request is rejected with its cause, and writes nothing", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  await bookCommitment(cluster, buildSpec(1), "old");
  const { reservationVersions } = cluster;
  const invalidRequests = [
    [buildSpec(0), /count must be a whole number from 1 to 10000, not 0/],
    [buildSpec(10_001), /count/],
    [buildSpec(1.5), /count/],
    [buildSpec(1, { maxPerHost: 0 }), /maxPerHost/],
    [buildSpec(1, { start: "2031-01-02", end: "2031-01-01" }), /must be after start/],
    [buildSpec(1, { end: "03/04/2031" }), /year first/],
    [buildSpec(1, { end: "2031-03-04T12:00" }), /time zone/],
    [buildSpec(1, { end: "2031-02-30" }), /exist/],
    [buildSpec(1, { end: "9999-12-31T23:00-05:00" }), /in the year 10000/],
    [buildSpec(1, { flavor: "g_4" }), /not both/],
    [buildPoolSpec(8), /no access to Nova's API/],
    [buildPoolSpec(8, { total: { cpu: 8 } }), /total.memory is missing/],
    [buildPoolSpec(8, { flavors: [] }), /flavors must be a list of 1 to 32/],
    [buildSpec(1, { end: "2020-01-01" }), /is in the past/],
    [buildSpec(1, { zone: "aza" }), /nearest is az-a/],
    [buildSpec(1, { memory: 16384 }), /unit/],
    [buildSpec(1, { project: " " }), /project is missing/],
    [buildSpec(1, { resourceGroup: undefined }), /resourceGroup is missing/],
  ];
  for (const [commitmentRequest, message] of invalidRequests)
    await t.rejects(bookCommitment(cluster, commitmentRequest), { statusCode: 400, message });
  await t.rejects(bookCommitment(cluster, buildSpec(1, { cpu: 8 }), "old"), /"old" exists with a different size/);
  await bookCommitment(cluster, buildSpec(1), "old");
  t.equal(cluster.reservationVersions, reservationVersions);
});
