// The mirror on a real API server. Most tests call `runPass` directly, to avoid waiting for its timers.
import pino from "pino";
import t from "tap";
import { ClusterCache } from "#berth/cache/cluster-cache.ts";
import { Ledger } from "#berth/ledger/ledger.ts";
import { parseHypervisor } from "#berth/manifests/parse-hypervisor.ts";
import { HypervisorRepository } from "#berth/mirror/hypervisors.ts";
import { LeaderSession } from "#berth/mirror/leader-session.ts";
import { readCredentials } from "#berth/openstack/client/credentials.ts";
import { OpenStack } from "#berth/openstack/openstack.ts";
import { KubeClient } from "#berth/store/kubernetes/client.ts";
import { createKubeconfigCredentials } from "#berth/store/kubernetes/credentials.ts";
import { KubernetesStore } from "#berth/store/kubernetes/store.ts";
import { systemClock } from "#berth/util/async/clock.ts";
import { MINUTE } from "#berth/util/time.ts";
import { ComputeOpenStackServer } from "../support/compute-cloud.js";
import { ControlPlane, HYPERVISORS_PATH, RESERVATIONS_PATH, requireControlPlane } from "../support/control-plane.js";
import { buildHold, buildHost, buildList, toUuid } from "../support/manifests.js";
import { mockMonotonicClock } from "../support/openstack-client.js";
import { runBerth, startBerth, waitUntil, writeScratchFile } from "../support/process.js";

const CONFIG_FLAGS = ["--config", writeScratchFile({ hosts: { source: "openstack" } })];
const RETRY_IMMEDIATELY = { "retry-after": "0" };

t.test("an invalid hosts.source configuration fails startup with a one-line error", async (t) => {
  const kubeconfig = ControlPlane.prototype.writeKubeconfig.call({ port: 1, token: "unused" });
  for (const [flags, expectedError] of [
    [["--state", writeScratchFile(buildList([])), ...CONFIG_FLAGS], /hosts.source is openstack.*not --state/],
    [["--kubeconfig", kubeconfig, ...CONFIG_FLAGS], /hosts.source is openstack, so set OS_CLOUD, or OS_AUTH_URL/],
    [["--kubeconfig", kubeconfig, "--config", writeScratchFile("hosts: {source: nova}")], /hypervisors or openstack/],
  ]) {
    const { code, stderr } = await runBerth(["serve", ...flags]);
    t.match(
      { code, lineCount: stderr.trim().split("\n").length, stderr },
      { code: 2, lineCount: 1, stderr: expectedError },
    );
  }
});

t.test("on a real API server", requireControlPlane(), async (t) => {
  const controlPlane = await ControlPlane.start();
  t.teardown(() => controlPlane.stop());
  const fetchHypervisors = async () =>
    Object.fromEntries(
      (await controlPlane.list(HYPERVISORS_PATH)).map((manifest) => [manifest.metadata.name, manifest]),
    );
  const fetchVersions = async () =>
    Object.values(await fetchHypervisors()).map(({ metadata }) => metadata.resourceVersion);
  /** By host, the allocated cores and the numbers of the listed VMs. */
  const fetchOccupancy = async () =>
    Object.fromEntries(
      Object.entries(await fetchHypervisors()).map(([name, { status }]) => [
        name,
        { cores: Number(status.allocation.cpu), vms: status.instances.map(({ id }) => Number(id.slice(-12))) },
      ]),
    );

  /** Hosts a and b, with VM 1 on a and VM 2 on b. */
  async function startRegion(t) {
    await controlPlane.clear();
    const api = await ComputeOpenStackServer.start();
    t.teardown(() => api.stop());
    for (const [vm, name] of Object.entries({ 1: "a", 2: "b" })) {
      api.addHost(name);
      api.setServer(vm, { host: name });
    }
    return api;
  }

  /** Starts a leader with empty caches. */
  async function startLeader(t, api) {
    const ledger = new Ledger();
    const log = pino({ level: "silent" });
    const openstack = new OpenStack({ credentials: readCredentials(api.env), ledger, log, onRequest() {} });
    const store = new KubernetesStore(new KubeClient(createKubeconfigCredentials(controlPlane.writeKubeconfig())), log);
    const cache = new ClusterCache(ledger, store, systemClock, log);
    const hypervisors = new HypervisorRepository(store, ledger);
    cache.on("hypervisor", (name, manifest) => hypervisors.observe(name, manifest));
    store.start(cache);
    let isLeader = true;
    const mayWrite = () => isLeader;
    const session = new LeaderSession({
      ledger,
      openstack,
      hypervisors,
      clock: systemClock,
      log,
      mayWrite,
      onError() {},
    });
    t.teardown(() => {
      session.stop();
      openstack.stop();
      store.stop();
    });
    await Promise.all([openstack.servers.refresh(), openstack.services.refresh()]);
    await waitUntil(() => cache.isSynced && session.isReady);
    const getCachedVersions = () =>
      Array.from(hypervisors.storedByName.values(), ({ manifest }) => manifest.metadata.resourceVersion);

    /** Polls OpenStack, ignoring errors, runs one pass, and returns each host's state. */
    async function runPass() {
      await openstack.services.refresh().catch(() => {});
      // A new `membershipVersion` makes the node list due.
      openstack.services.membershipVersion++;
      await session.nodePoller.refreshIfDue().catch(() => {});
      const hosts = Array.from(api.hosts.values(), ({ name, id }) => ({ name, providerId: id }));
      await openstack.providers.refresh(hosts).catch(() => {});
      await waitUntil(async () => String(getCachedVersions().sort()) === String((await fetchVersions()).sort()));
      return Object.fromEntries(Array.from(await session.runPass(), ([name, { state }]) => [name, state]));
    }

    return {
      openstack,
      runPass,
      /** A pass may start server lookups, whose results only the next pass uses. */
      runUntilCurrent: () => waitUntil(async () => !Object.values(await runPass()).includes("behind")),
      revokeLeadership: () => (isLeader = false),
    };
  }

  async function startMirroredRegion(t) {
    const api = await startRegion(t);
    const leader = await startLeader(t, api);
    await leader.runUntilCurrent();
    return { api, leader };
  }

  await t.test("a KVM host becomes a Hypervisor, and a pass without changes writes nothing", async (t) => {
    const api = await startRegion(t);
    Object.assign(api.hosts.get("a"), { traits: ["CUSTOM_X", "COMPUTE_STATUS_DISABLED"], disabledReason: "new disks" });
    Object.assign(api.hosts.get("b"), { traits: ["CUSTOM_DISKLESS"], isDown: true });
    delete api.providers[api.hosts.get("b").id].DISK_GB;
    api.aggregates = [{ name: "dedicated", uuid: toUuid(7), metadata: { filter_tenant_id: "acme" }, hosts: ["a"] }];
    api.addHost("metal", { type: "ironic" });
    api.addHost("Node_1");
    api.addHost("spaced", { zone: "Zone 1" });
    api.addHost("agent");
    await controlPlane.create(buildHost("agent"), buildHost("unknown-to-nova"));
    const initialHypervisors = await fetchHypervisors();
    const leader = await startLeader(t, api);
    t.strictSame(await leader.runPass(), {
      a: "current",
      b: "current",
      node_1: "unfit",
      spaced: "unfit",
      agent: "foreign",
    });
    const { a, b, ...unmirroredHypervisors } = await fetchHypervisors();
    t.strictSame(unmirroredHypervisors, initialHypervisors, "objects without the label are not modified");
    t.strictSame(a.metadata.labels, { "berth/mirrored": "true", "topology.kubernetes.io/zone": "az-a" });
    t.hasStrict(a.status, {
      capacity: { cpu: "18", memory: "72Gi" },
      effectiveCapacity: { cpu: "32", memory: "64Gi" },
      allocation: { cpu: "4", memory: "16Gi" },
      conditions: [{ status: "True" }, { type: "HypervisorDisabled", status: "True", message: "new disks" }],
    });
    t.strictSame({ a: a.status.traits, b: b.status.traits }, { a: ["CUSTOM_X"], b: ["CUSTOM_DISKLESS"] });
    t.strictSame([...parseHypervisor(a).attributes.hypervisorTenants], ["acme"]);
    t.match(parseHypervisor(b).outage.reason, "service is down");

    const writtenVersions = await fetchVersions();
    await leader.runPass();
    await (await startLeader(t, api)).runUntilCurrent();
    t.strictSame(await fetchVersions(), writtenVersions, "neither a second pass nor a new leader writes");
  });

  await t.test("changes are mirrored, and the operator's spec and labels are preserved", async (t) => {
    const { api, leader } = await startMirroredRegion(t);
    const operatorFields = { metadata: { labels: { rack: "7" } }, spec: { maintenance: "auto" } };
    await controlPlane.sendRequest("PATCH", `${HYPERVISORS_PATH}/a`, operatorFields);
    await controlPlane.sendRequest("DELETE", `${HYPERVISORS_PATH}/b`);
    api.hosts.get("a").zone = "az-b";
    api.setServer(1, { status: "DELETED" });
    api.setServer(2, { host: "a" });
    api.setServer(3, { host: "b", vcpus: 1 });
    await leader.runUntilCurrent();
    t.strictSame(await fetchOccupancy(), { a: { cores: 4, vms: [2] }, b: { cores: 1, vms: [3] } });
    const { a } = await fetchHypervisors();
    t.has(a, operatorFields);
    t.equal(parseHypervisor(a).attributes.zone, "az-b");
  });

  await t.test("a replica that has lost the leadership writes nothing", async (t) => {
    const { api, leader } = await startMirroredRegion(t);
    const initialVersions = await fetchVersions();
    api.setServer(3, { host: "a" });
    leader.revokeLeadership();
    t.strictSame(
      { states: await leader.runPass(), versions: await fetchVersions() },
      { states: { a: "behind", b: "behind" }, versions: initialVersions },
    );
  });

  await t.test("no failed or incomplete response frees capacity, under the old leader or a new one", async (t) => {
    const advanceClock = mockMonotonicClock(t);
    const { api, leader } = await startMirroredRegion(t);
    const initialVersions = await fetchVersions();
    const serverWithHiddenHost = { ...api.buildServerBody(toUuid(1)), "OS-EXT-SRV-ATTR:host": undefined };
    for (const [name, path, response] of [
      ["a failed server list", "servers/detail", [503, {}, RETRY_IMMEDIATELY]],
      ["an empty server list", "servers/detail", [200, { servers: [] }]],
      ["a partial server list", "servers/detail", [200, { servers: [api.buildServerBody(toUuid(2))] }]],
      ["a server list with hidden hosts", "servers/detail", [200, { servers: [serverWithHiddenHost] }]],
      ["an empty service list", "os-services", [200, { services: [] }]],
      ["an empty node list", "os-hypervisors/detail", [200, { hypervisors: [] }]],
      ["an unavailable Placement", "placement", [503, {}, RETRY_IMMEDIATELY]],
    ]) {
      // Makes the old leader's next refresh a full list.
      leader.openstack.servers.expediteFullList();
      advanceClock(6 * MINUTE);
      const newLeader = await startLeader(t, api);
      api.intercept = ({ pathname }) => (pathname.includes(path) ? response : undefined);
      for (const vm of [1, 2]) newLeader.openstack.servers.removeServer(toUuid(vm));
      await leader.openstack.servers.refresh().catch(() => {});
      for (const { runPass } of [leader, newLeader, leader, newLeader]) await runPass().catch(() => {});
      t.strictSame(await fetchVersions(), initialVersions, name);
      api.intercept = () => undefined;
    }
    api.intercept = ({ pathname }) => {
      if (!pathname.includes("compute")) return undefined;
      return pathname.endsWith("detail") ? [403, {}] : [404, { itemNotFound: {} }];
    };
    await t.rejects(leader.runPass(), /admin role/, "an account without the admin role");
    t.strictSame(await fetchVersions(), initialVersions);
  });

  await t.test("the hosts of a cell that is down keep their VMs, and other hosts are still mirrored", async (t) => {
    const { api } = await startMirroredRegion(t);
    api.setServer(3, { host: "b", updatedAt: 0 });
    api.hosts.get("b").isCellDown = true;
    api.setServer(4, { host: "a" });
    const newLeader = await startLeader(t, api);
    t.strictSame(await newLeader.runPass(), { a: "current", b: "behind" });
    t.strictSame(await fetchOccupancy(), { a: { cores: 8, vms: [1, 4] }, b: { cores: 4, vms: [2] } });
    api.hosts.get("b").isCellDown = false;
    await newLeader.runUntilCurrent();
    t.strictSame(
      (await fetchOccupancy()).b,
      { cores: 8, vms: [2, 3] },
      "after the cell recovers, a VM that no incremental list contains is found",
    );
  });

  await t.test("a VM that is missing from all lists is removed only after a 404 from Nova", async (t) => {
    const { api } = await startMirroredRegion(t);
    api.servers.delete(toUuid(1));
    api.setServer(3, { host: "a", vcpus: 1 });
    api.intercept = ({ pathname }) => (pathname.endsWith(toUuid(1)) ? [500, {}, RETRY_IMMEDIATELY] : undefined);
    const newLeader = await startLeader(t, api);
    t.strictSame(
      { state: (await newLeader.runPass()).a, occupancy: (await fetchOccupancy()).a },
      { state: "behind", occupancy: { cores: 5, vms: [1, 3] } },
      "until the 404, the host's occupancy only increases",
    );
    api.intercept = () => undefined;
    await newLeader.runUntilCurrent();
    t.strictSame((await fetchOccupancy()).a, { cores: 1, vms: [3] });
  });

  await t.test("an unconfirmed resize keeps its allocation on the source host, also under a new leader", async (t) => {
    const { api, leader } = await startMirroredRegion(t);
    api.allocations = { [toUuid(1)]: { b: 8 }, [`migration-${toUuid(1)}`]: { a: 4 } };
    api.setServer(1, { host: "b", status: "RESIZE", task: "resize_migrated" });
    await leader.runUntilCurrent();
    const expected = { a: { cores: 4, vms: [1] }, b: { cores: 12, vms: [1, 2] } };
    t.strictSame(await fetchOccupancy(), expected, "while Nova reports the old flavor");
    api.setServer(1, { status: "VERIFY_RESIZE", task: null, vcpus: 8 });
    await (await startLeader(t, api)).runUntilCurrent();
    t.strictSame(await fetchOccupancy(), expected);
    api.setServer(1, { status: "ACTIVE" });
    await leader.runUntilCurrent();
    t.strictSame(await fetchOccupancy(), { ...expected, a: { cores: 0, vms: [] } });
  });

  await t.test("the Hypervisor of a deleted compute node is deleted", async (t) => {
    const { api, leader } = await startMirroredRegion(t);
    api.setServer(2, { status: "DELETED" });
    api.hosts.delete("b");
    await leader.runUntilCurrent();
    t.strictSame(await fetchOccupancy(), { a: { cores: 4, vms: [1] } });
  });

  await t.test("with two replicas, the leader mirrors, and holds end only when the mirror is current", async (t) => {
    const api = await startRegion(t);
    api.addHost("Node_1");
    async function startReplica() {
      const replica = await startBerth(["serve", "--kubeconfig", controlPlane.writeKubeconfig(), ...CONFIG_FLAGS], {
        env: api.env,
      });
      t.teardown(() => replica.stop());
      return replica;
    }
    const fetchMetrics = async (replica) => (await replica.sendRequest("/metrics")).text;
    const countReservations = async () => (await controlPlane.list(RESERVATIONS_PATH)).length;
    const leader = await startReplica();
    const follower = await startReplica();
    await waitUntil(async () => (await fetchMetrics(leader)).includes('berth_mirror_hosts{state="current"} 2'), 120);
    t.match(leader.stdout, /node_1: its name is not a valid.*hosts cannot be mirrored/);
    t.match(await fetchMetrics(follower), "berth_mirror_age_seconds 0\n");

    // Server lists now fail. Lookups by ID report that VM 1 was resized in place, and that VM 9 does not exist.
    api.intercept = ({ pathname }) => (pathname.endsWith("servers/detail") ? [400, {}] : undefined);
    api.setServer(1, { vcpus: 8 });
    await controlPlane.create(
      buildHold("resize", "a", 8, 1, { intent: "resize", sourceHosts: ["a"] }),
      buildHold("build", "b", 4, 9),
    );
    const wasLookedUpTwice = (vm) => api.requestUrls.filter((url) => url.endsWith(toUuid(vm))).length > 1;
    await waitUntil(async () => [1, 9].every(wasLookedUpTwice) || (await countReservations()) < 2, 120);
    t.match(leader.stdout, /answered 400.*mirroring hosts failed/);
    t.equal(await countReservations(), 2, "neither lookup ends a hold");

    await leader.stop("SIGTERM");
    api.intercept = () => undefined;
    await waitUntil(async () => (await countReservations()) === 0, 120);
    t.strictSame(
      (await fetchOccupancy()).a,
      { cores: 8, vms: [1] },
      "the next leader ends the holds after it has written the new allocation",
    );
  });
});
