import t from "tap";
import { CORE, GIB } from "#berth/domain/resources.ts";
import {
  bookCommitment,
  buildPoolSpec,
  buildSpec,
  getCommitments,
  getStates,
  restartReplica,
} from "../../support/commitments.js";
import { buildHost, OWNER_PROJECT } from "../../support/manifests.js";
import { FakeOpenStack, TestCluster } from "../../support/test-cluster.js";

const createCluster = (
  hosts,
  openstack = new FakeOpenStack().addFlavors({ g_1: 1, g_4: 4, g_8: 8, g_64: 64, m_4: 4 }),
) => TestCluster.create(hosts, { openstack });
const getSlots = (cluster) =>
  cluster
    .getReservations("committed")
    .map(({ targetHost, size }) => `${targetHost} ${size.cpu / CORE}/${size.memory / GIB}`)
    .sort();

t.test(
  "a pool is split into the largest flavor that hosts can take, and a remainder beside one of those",
  async (t) => {
    const cluster = await createCluster([
      buildHost("a", { size: 12 }),
      buildHost("b", { size: 5 }),
      buildHost("c", { size: 3 }),
    ]);
    await bookCommitment(cluster, buildPoolSpec(11));
    t.strictSame(getSlots(cluster), ["a 3/12", "a 8/32"]);
    await bookCommitment(cluster, { total: { cpu: 20, memory: "80Gi" } });
    t.strictSame(getSlots(cluster), ["a 4/16", "a 8/32", "b 1/4", "b 4/16", "c 1/4", "c 1/4", "c 1/4"]);
    await t.rejects(bookCommitment(cluster, { total: { cpu: 21, memory: "84Gi" } }), {
      statusCode: 409,
      message: /room for 20 CPU, 80 GiB of the pool's 21 CPU, 84 GiB/,
    });
  },
);

t.test("a pool whose ratio differs from its flavors' reserves exactly its total", async (t) => {
  const cluster = await createCluster([buildHost("a", { size: 32 })]);
  await bookCommitment(cluster, buildPoolSpec(0, { total: { cpu: 20, memory: "40Gi" } }));
  t.strictSame(getSlots(cluster), ["a 4/0", "a 8/32", "a 8/8"]);
  t.match(getCommitments(cluster), [
    { state: "active", flavors: ["g_*"], total: { cpu: 20, memory: 40 * GIB }, backed: 3 },
  ]);
});

t.test("only the owner's matching flavors can use a pool", async (t) => {
  const cluster = await createCluster([buildHost("a")]);
  await bookCommitment(cluster, buildPoolSpec(16));
  const getMaxVmSize = (project, flavor) => cluster.getMaxVmSize("a", { project, flavor });
  t.strictSame(
    {
      matching: getMaxVmSize(OWNER_PROJECT, "g_new"),
      other: getMaxVmSize(OWNER_PROJECT, "m_4"),
      stranger: getMaxVmSize("x", "g_4"),
    },
    { matching: 16, other: 0, stranger: 0 },
  );
});

t.test("a VM combines a pool with its resource group's slots, before and after it lands", async (t) => {
  const cluster = await createCluster([buildHost("a")]);
  await bookCommitment(cluster, buildPoolSpec(8), "pool");
  await bookCommitment(cluster, buildSpec(2), "slots");
  await cluster.scheduleVm(["a"], { vm: 1, size: 13, flavor: "g_13", project: OWNER_PROJECT });
  const getMaxVmSizes = () => [
    cluster.getMaxVmSize("a"),
    cluster.getMaxVmSize("a", { project: OWNER_PROJECT, flavor: "m_4" }),
  ];
  t.strictSame(getMaxVmSizes(), [0, 3]);
  await cluster.applyManifests(buildHost("a", { vms: { 1: 13 } }));
  await restartReplica(cluster);
  t.strictSame({ heldHosts: cluster.heldHosts, maxVmSizes: getMaxVmSizes() }, { heldHosts: [], maxVmSizes: [0, 3] });
  t.match(getCommitments(cluster), [
    { state: "active", used: 1 },
    { state: "active", used: 2 },
  ]);
});

t.test("a pool shrinks in place on a full host, and keeps its used slot", async (t) => {
  const cluster = await createCluster([buildHost("a", { size: 8 }), buildHost("b", { size: 8 })]);
  await bookCommitment(cluster, buildPoolSpec(16));
  await cluster.scheduleVm(["b"], { vm: 1, flavor: "g_4", project: OWNER_PROJECT });
  await bookCommitment(cluster, { total: { cpu: 10, memory: "40Gi" } });
  t.strictSame(getSlots(cluster), ["a 2/8", "b 8/32"]);
});

t.test("a pool that shrinks and grows again has its first slots, also with maxPerHost", async (t) => {
  for (const [cpu, memory] of [
    [12, "48Gi"],
    [8, "64Gi"],
    [16, "40Gi"],
  ]) {
    const cluster = await createCluster([buildHost("a"), buildHost("b")]);
    await bookCommitment(cluster, buildPoolSpec(16, { maxPerHost: 1 }));
    await bookCommitment(cluster, { total: { cpu, memory } });
    await bookCommitment(cluster, buildPoolSpec(16));
    t.strictSame(getSlots(cluster), ["a 8/32", "b 8/32"], `after ${cpu} CPU and ${memory}`);
  }
});

t.test("a pool's hosts suit all of its flavors, also after a repair", async (t) => {
  const traits = { status: { traits: ["CUSTOM_FAST"] } };
  const openstack = new FakeOpenStack()
    .addFlavors({ g_8: 8 })
    .addFlavors({ g_2: 2 }, { "trait:CUSTOM_FAST": "required" });
  const cluster = await createCluster([buildHost("a", { size: 8 }), buildHost("b", traits)], openstack);
  await bookCommitment(cluster, buildPoolSpec(8));
  t.strictSame(getSlots(cluster), ["b 8/32"]);
  await cluster.applyManifests(buildHost("b", { ...traits, spec: { maintenance: "manual" } }));
  t.strictSame(getStates(cluster), { acme: "degraded 1" });
});

t.test("a pool that no flavor can use is rejected", async (t) => {
  const cluster = await createCluster([buildHost("a")]);
  for (const [spec, message] of [
    [buildPoolSpec(8, { flavors: ["g_*", "q_*"] }), /"q_\*" matches none of Nova's flavors/],
    [buildPoolSpec(2, { flavors: ["m_*"] }), /is smaller than each flavor that matches; the smallest is m_4/],
    [buildPoolSpec(20_000, { flavors: ["g_1"] }), /needs more than 10000 slots/],
  ])
    await t.rejects(bookCommitment(cluster, spec), { statusCode: 400, message });
});
