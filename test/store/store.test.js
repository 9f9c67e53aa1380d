import t from "tap";
import { KINDS } from "#berth/manifests/kinds.ts";
import { KubeClient } from "#berth/store/kubernetes/client.ts";
import { createKubeconfigCredentials } from "#berth/store/kubernetes/credentials.ts";
import { LeaseElection } from "#berth/store/kubernetes/election.ts";
import { KubernetesStore } from "#berth/store/kubernetes/store.ts";
import { MemoryStore } from "#berth/store/memory/store.ts";
import { ConflictError } from "#berth/store/store.ts";
import { ControlPlane, LEASES_PATH, RESERVATIONS_PATH, requireControlPlane } from "../support/control-plane.js";
import { FaultProxy } from "../support/fault-proxy.js";
import { buildCommittedSlot, buildHold, buildHost } from "../support/manifests.js";
import { waitUntil } from "../support/process.js";
import { TcpProxy } from "../support/tcp-proxy.js";
import { silentLogger } from "../support/test-cluster.js";

// The Reservations fill more than two pages of a list.
const INITIAL_MANIFESTS = [
  buildHost("h1"),
  buildCommittedSlot("foreign", "h1", 1, { spec: { schedulingDomain: "pods" } }),
  ...Array.from({ length: 210 }, (_, index) => buildHold(`f${index}`, "h1", 1, index)),
];

/** Starts the store, waits until it is synced, and returns the state that its listener maintains. */
async function startStore(t, store) {
  const observed = { hosts: new Map(), reservations: new Map(), slotVersions: [], isSynced: false, syncCount: 0 };
  store.start({
    onChange(kind, name, manifest) {
      const object = manifest && KINDS[kind].parse(manifest);
      const objects = kind === "Hypervisor" ? observed.hosts : observed.reservations;
      if (object) objects.set(name, object);
      else objects.delete(name);
      if (name === "c") observed.slotVersions.push(object ? Number(object.version) : Infinity);
    },
    onSynced() {
      observed.isSynced = true;
      observed.syncCount++;
    },
    onStale() {
      observed.isSynced = false;
    },
    onCommitmentSyncState() {},
  });
  t.teardown(() => store.stop());
  await waitUntil(() => observed.isSynced);
  return observed;
}

const assertInitialObjects = (t, { hosts, reservations }) =>
  t.strictSame({ hostCount: hosts.size, reservationCount: reservations.size }, { hostCount: 1, reservationCount: 210 });

async function assertStoreContract(t, store) {
  const observed = await startStore(t, store);
  assertInitialObjects(t, observed);

  const assertConflict = async (write) => t.type(await write.catch((error) => error), ConflictError);
  const getSlot = () => observed.reservations.get("c");
  const patchSlot = (version, patch, section) => store.patch("Reservation", "c", version, patch, section);
  const createdVersion = await store.create("Reservation", buildCommittedSlot("c", "h1", 4));
  t.match(
    getSlot(),
    { version: createdVersion, targetHost: "h1", statusHost: undefined },
    "a create is delivered when it resolves, without its status",
  );
  await assertConflict(store.create("Reservation", buildCommittedSlot("c", "h1", 4)));
  const specVersion = await patchSlot(createdVersion, { spec: { targetHost: "h2" }, status: { host: "x" } }, "spec");
  const statusVersion = await patchSlot(specVersion, { spec: { targetHost: "x" }, status: { host: "h1" } }, "status");
  t.match(
    getSlot(),
    { version: statusVersion, targetHost: "h2", statusHost: "h1" },
    "spec and status are written separately",
  );
  await assertConflict(patchSlot(createdVersion, { spec: { targetHost: "h3" } }, "spec"));
  await assertConflict(store.remove("Reservation", "c", createdVersion));
  t.equal(await store.remove("Reservation", "c", statusVersion), true);
  t.equal(getSlot(), undefined);
  t.equal(await store.remove("Reservation", "c"), false);
  await assertConflict(patchSlot(statusVersion, { spec: { targetHost: "h3" } }, "spec"));
  t.strictSame(
    observed.slotVersions,
    observed.slotVersions.toSorted((a, b) => a - b || 0),
    "versions are delivered in ascending order",
  );

  const hypervisor = buildHost("h2", { extraAllocation: 2 });
  const hostVersion = await store.create("Hypervisor", hypervisor);
  t.hasStrict(observed.hosts.get("h2"), { name: "h2", capacity: undefined }, "a Hypervisor follows the same rules");
  const hostStatusVersion = await store.patch("Hypervisor", "h2", hostVersion, { status: hypervisor.status }, "status");
  t.equal(observed.hosts.get("h2").allocated.cpu, 2000);
  await assertConflict(store.patch("Hypervisor", "h2", hostVersion, { spec: { maintenance: "auto" } }, "spec"));
  await assertConflict(store.remove("Hypervisor", "h2", hostVersion));
  t.equal(await store.remove("Hypervisor", "h2", hostStatusVersion), true);
  t.notOk(observed.hosts.has("h2"));
}

const startElection = (election, url) =>
  election.start(
    () => ({ url }),
    () => {},
  );

t.test("MemoryStore satisfies the Store contract", (t) =>
  assertStoreContract(t, new MemoryStore(INITIAL_MANIFESTS, Date.now)),
);

t.test("on a real API server", requireControlPlane(), async (t) => {
  const controlPlane = await ControlPlane.start();
  t.teardown(() => controlPlane.stop());
  const createClient = (port) => new KubeClient(createKubeconfigCredentials(controlPlane.writeKubeconfig({ port })));
  await Promise.all(INITIAL_MANIFESTS.map((manifest) => controlPlane.create(manifest)));
  await t.test("KubernetesStore satisfies the Store contract", (t) =>
    assertStoreContract(t, new KubernetesStore(createClient(), silentLogger)),
  );

  await t.test("the election never has two leaders", async (t) => {
    const tcpProxy = await TcpProxy.start(controlPlane.port);
    const timing = { leaseDurationMs: 3000, renewTimeoutMs: 2000, retryIntervalMs: 100, heartbeatIntervalMs: 500 };
    const [replicaA, replicaB] = [tcpProxy.port, controlPlane.port].map(
      (port) => new LeaseElection(createClient(port), "default", silentLogger, timing),
    );
    let hadTwoLeaders = false;
    const timer = setInterval(() => (hadTwoLeaders ||= replicaA.isLeader && replicaB.isLeader), 5);
    t.teardown(() => {
      clearInterval(timer);
      tcpProxy.stop();
    });
    await startElection(replicaA, "http://a");
    await startElection(replicaB, "http://b");
    t.strictSame(
      [replicaA, replicaB].map(({ isLeader, leader }) => ({ isLeader, leader })),
      [
        { isLeader: true, leader: undefined },
        { isLeader: false, leader: { url: "http://a", certificate: undefined } },
      ],
    );
    t.ok(await waitUntil(() => replicaA.followers[0]?.url === "http://b"), "the leader discovers its follower");
    tcpProxy.cut();
    await waitUntil(() => replicaB.isLeader);
    t.ok(await waitUntil(() => replicaB.followers.length === 0), "the leader removes a follower without heartbeats");
    tcpProxy.isAccepting = true;
    await waitUntil(() => replicaA.leader?.url === "http://b");
    await replicaB.stop();
    await waitUntil(() => replicaA.isLeader);
    await replicaA.stop();
    t.notOk(hadTwoLeaders);
    const [lease] = await controlPlane.list(LEASES_PATH);
    t.strictSame(Object.keys(lease.metadata.annotations), ["berth/url"], "stopped replicas remove their entries");
  });

  const faultProxy = await FaultProxy.start(controlPlane);
  t.teardown(() => faultProxy.stop());
  async function startStoreWithFaults(t, rule) {
    faultProxy.getFault = rule;
    const store = new KubernetesStore(createClient(faultProxy.port), silentLogger);
    return { store, observed: await startStore(t, store) };
  }

  await t.test("failed requests do not delay the expiry of a dead leader's Lease", async (t) => {
    const timing = { leaseDurationMs: 2000, renewTimeoutMs: 1000, retryIntervalMs: 100, heartbeatIntervalMs: 500 };
    const annotations = { "berth/url": "http://same", unrelated: "kept" };
    await controlPlane.sendRequest("PATCH", `${LEASES_PATH}/berth`, {
      metadata: { annotations },
      spec: { holderIdentity: "dead", leaseDurationSeconds: 2 },
    });
    let requestCount = 0;
    faultProxy.getFault = () => (++requestCount % 3 === 0 ? { status: 503 } : undefined);
    const election = new LeaseElection(createClient(faultProxy.port), "default", silentLogger, timing);
    t.teardown(() => election.stop());
    await startElection(election, "http://same");
    t.strictSame(
      { isLeader: election.isLeader, leader: election.leader },
      { isLeader: false, leader: undefined },
      "a replica that restarts at the leader's URL does not forward to itself",
    );
    await waitUntil(() => election.isLeader);
    const [{ metadata }] = await controlPlane.list(LEASES_PATH);
    t.equal(metadata.annotations.unrelated, "kept");
  });

  await t.test("a throttled page request is retried", async (t) => {
    const pageUrls = [];
    const { observed } = await startStoreWithFaults(t, ({ url }) =>
      /(reservations|hypervisors)\?.*limit=/.test(url) && pageUrls.push(url) % 2 === 0 ? { status: 429 } : undefined,
    );
    assertInitialObjects(t, observed);
    t.equal(pageUrls.filter((url) => /reservations\?limit=\d+$/.test(url)).length, 1, "the list does not restart");
  });

  await t.test(
    "a write that the watch does not deliver causes a relist, of Reservations before Hypervisors",
    async (t) => {
      const listedResources = [];
      const { store, observed } = await startStoreWithFaults(t, ({ url }) => {
        if (/(reservations|hypervisors)\?limit=\d+$/.test(url)) listedResources.push(/(\w+)\?/.exec(url)[1]);
        return url.includes("watch=") ? { chunkDelayMs: 600_000 } : undefined;
      });
      await store.create("Reservation", buildHold("undelivered", "h1", 1, 1));
      t.strictSame(
        { isDelivered: observed.reservations.has("undelivered"), isSynced: observed.isSynced },
        { isDelivered: true, isSynced: true },
      );
      t.strictSame(listedResources, ["reservations", "hypervisors", "reservations", "hypervisors"]);
    },
  );

  await t.test("a lagging watch does not deliver older states of a refreshed Hypervisor", async (t) => {
    const { store, observed } = await startStoreWithFaults(t, ({ url }) =>
      /hypervisors.*watch=/.test(url) ? { chunkDelayMs: 1500 } : undefined,
    );
    const deliveredCoreCounts = [];
    observed.hosts.set = (_, host) => deliveredCoreCounts.push(host.allocated.cpu / 1000);
    for (const extraAllocation of [1, 2]) await controlPlane.patchStatus(buildHost("h1", { extraAllocation }));
    await store.refresh("Hypervisor", "h1");
    await controlPlane.patchStatus(buildHost("h1", { extraAllocation: 3 }));
    await waitUntil(() => deliveredCoreCounts.includes(3));
    t.strictSame(deliveredCoreCounts, [2, 3]);
  });

  await t.test("a write of a Hypervisor does not wait for a lagging watch, and causes no relist", async (t) => {
    const { store, observed } = await startStoreWithFaults(t, ({ url }) =>
      /hypervisors.*watch=/.test(url) ? { chunkDelayMs: 600_000 } : undefined,
    );
    await store.create("Hypervisor", buildHost("ahead"));
    t.strictSame(
      { isDelivered: observed.hosts.has("ahead"), syncCount: observed.syncCount },
      { isDelivered: true, syncCount: 1 },
    );
  });

  await t.test("after an etcd restore, the relist replaces objects that have higher versions", async (t) => {
    const tcpProxy = await TcpProxy.start(controlPlane.port);
    t.teardown(() => tcpProxy.stop());
    const observed = await startStore(t, new KubernetesStore(createClient(tcpProxy.port), silentLogger));
    const backup = controlPlane.createBackup();
    await controlPlane.sendRequest("PATCH", `${RESERVATIONS_PATH}/f0`, { spec: { targetHost: "moved" } });
    await controlPlane.create(buildHold("erased", "h1", 1, 1));
    await waitUntil(() => observed.reservations.has("erased"));
    tcpProxy.cut();
    await controlPlane.restore(backup);
    // These writes advance the revision past the last delivered one, so that versions do not reveal the restore.
    for (let extraAllocation = 4; extraAllocation < 12; extraAllocation++)
      await waitUntil(() => controlPlane.patchStatus(buildHost("h1", { extraAllocation })));
    tcpProxy.isAccepting = true;
    await waitUntil(() => observed.isSynced && observed.syncCount > 1);
    t.strictSame(
      { hasErasedHold: observed.reservations.has("erased"), targetHost: observed.reservations.get("f0").targetHost },
      { hasErasedHold: false, targetHost: "h1" },
    );
  });
});
