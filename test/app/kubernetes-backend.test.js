// Runs the built `berth serve` against a real etcd and kube-apiserver.

import { readFileSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import t from "tap";
import { buildNovaBody } from "../support/bodies.js";
import { createCertificate } from "../support/certificate.js";
import { ControlPlane, LEASES_PATH, RESERVATIONS_PATH, requireControlPlane } from "../support/control-plane.js";
import { buildCommittedSlot, buildHost, OWNER_PROJECT, toUuid } from "../support/manifests.js";
import { OpenStackServer } from "../support/openstack.js";
import { runBerth, startBerth, waitUntil, writeScratchFile } from "../support/process.js";
import { TcpProxy } from "../support/tcp-proxy.js";
import { requirePrograms } from "../support/tools.js";

const getFreeCpu = async (berth, name) => (await berth.sendRequest(`/hosts/${name}`)).json.free.cpu;
const getMetricValue = async (berth, name) =>
  Number(
    (await berth.sendRequest("/metrics")).text
      .split("\n")
      .find((line) => line.startsWith(`berth_${name} `))
      .split(" ")[1],
  );

t.test("on a real API server", requireControlPlane(), async (t) => {
  const controlPlane = await ControlPlane.start();
  t.teardown(() => controlPlane.stop());
  t.beforeEach(() => controlPlane.clear());
  const listReservations = async (typePrefix) =>
    (await controlPlane.list(RESERVATIONS_PATH)).filter(({ spec }) => spec.type.startsWith(typePrefix));
  async function startReplica(t, { args = [], env, probePath, ...kubeconfigOptions } = {}) {
    const berth = await startBerth(
      ["serve", "--kubeconfig", controlPlane.writeKubeconfig(kubeconfigOptions), ...args],
      {
        env,
        probePath,
      },
    );
    t.teardown(() => berth.stop());
    return berth;
  }
  async function startReplicaBehindProxy(t, options) {
    const proxy = await TcpProxy.start(controlPlane.port);
    t.teardown(() => proxy.stop());
    return [await startReplica(t, { ...options, port: proxy.port }), proxy];
  }

  await t.test("a slot is placed, is drawn on and follows its VM, and Events are recorded", async (t) => {
    await controlPlane.create(
      buildHost("a"),
      buildHost("b", { extraAllocation: 4 }),
      buildCommittedSlot("c", undefined, 8),
    );
    const berth = await startReplica(t);
    await waitUntil(async () => (await controlPlane.getReservation("c")).status?.host === "a");
    t.strictSame(
      (await berth.sendRequest("/scheduler", buildNovaBody(["b", "a"], { vm: 1, project: OWNER_PROJECT }))).json.hosts,
      ["a", "b"],
    );
    await waitUntil(async () => (await listReservations("InFlight"))[0]?.status);
    await controlPlane.patchStatus(buildHost("a", { vms: { 1: 4 } }));
    await waitUntil(async () => (await listReservations("InFlight")).length === 0);
    await controlPlane.patchStatus(buildHost("b", { vms: { 1: 4 } }));
    await controlPlane.patchStatus(buildHost("a"));
    await waitUntil(async () => (await controlPlane.getReservation("c")).status.host === "b");
    t.strictSame((await controlPlane.getReservation("c")).status.committedResourceReservation.allocations, {
      [toUuid(1)]: "b",
    });
    const getEventReasons = async () =>
      (await controlPlane.list("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=c"))
        .map(({ reason }) => reason)
        .sort();
    await waitUntil(async () => (await getEventReasons()).length === 2);
    t.strictSame(await getEventReasons(), ["Moved", "Placed"]);
  });

  await t.test("a malformed Reservation blocks its host, and scheduling continues on the others", async (t) => {
    await controlPlane.create(
      buildHost("a"),
      buildHost("b"),
      buildCommittedSlot("malformed", "a", 1, { spec: { resources: { memory: "1e999" } } }),
    );
    const berth = await startReplica(t);
    t.strictSame((await berth.sendRequest("/scheduler", buildNovaBody(["a", "b"], { vm: "Not a UUID!" }))).json.hosts, [
      "b",
    ]);
    await waitUntil(async () => (await listReservations("InFlight")).length === 1);
    t.equal(await getMetricValue(berth, "objects_unreadable"), 1);
  });

  await t.test("the cache recovers from an API server outage, and from a watch that stops delivering", async (t) => {
    await controlPlane.create(buildHost("a"), buildCommittedSlot("c", "a", 4));
    const [berth, proxy] = await startReplicaBehindProxy(t);
    proxy.cut();
    await waitUntil(async () => (await getMetricValue(berth, "view_age_seconds")) > 0);
    await controlPlane.sendRequest("DELETE", `${RESERVATIONS_PATH}/c`);
    t.strictSame((await berth.sendRequest("/scheduler", buildNovaBody(["a"], { size: 5 }))).json.hosts, ["a"]);
    t.strictSame(
      { freeCpu: await getFreeCpu(berth, "a"), unstoredHoldCount: await getMetricValue(berth, "holds_unstored") },
      { freeCpu: 7, unstoredHoldCount: 1 },
    );
    proxy.isAccepting = true;
    await waitUntil(
      async () => (await listReservations("InFlight")).length === 1 && (await getFreeCpu(berth, "a")) === 11,
    );
    // Wait until the watches are running and no write is in flight, so that only the watch timeout can detect the fault.
    await waitUntil(async () => (await listReservations("InFlight"))[0].status?.conditions);
    await controlPlane.patchStatus(buildHost("a", { extraAllocation: 2 }));
    await waitUntil(async () => (await getFreeCpu(berth, "a")) === 9);
    proxy.dropTraffic();
    await controlPlane.patchStatus(buildHost("a", { extraAllocation: 1 }));
    await waitUntil(async () => (await getFreeCpu(berth, "a")) === 10, 90);
    // The log is buffered, so its line can arrive after the relist.
    await t.resolves(waitUntil(() => berth.stdout.includes("went silent")));
  });

  await t.test("a rotated token file is reloaded", async (t) => {
    const tokenFile = writeScratchFile("expired\n");
    const berth = await startReplica(t, { user: { tokenFile }, probePath: "/healthz" });
    await waitUntil(() => berth.stdout.includes("answered 401"));
    t.strictSame(
      {
        readyzStatus: (await berth.sendRequest("/readyz")).status,
        schedulerStatus: (await berth.sendRequest("/scheduler", buildNovaBody([]))).status,
      },
      { readyzStatus: 503, schedulerStatus: 503 },
    );
    writeFileSync(tokenFile, `${controlPlane.token}\n`);
    await waitUntil(async () => (await berth.sendRequest("/readyz")).status === 200);
    t.notMatch(berth.stdout + berth.stderr, controlPlane.token);
  });

  await t.test("the leader makes and records all decisions, and a follower takes over after it stops", async (t) => {
    await controlPlane.create(buildHost("a"), buildHost("b"));
    const leader = await startReplica(t);
    const follower = await startReplica(t);
    const responses = await Promise.all(
      Array.from({ length: 30 }, (_, vm) =>
        [leader, follower][vm % 2].sendRequest("/scheduler", buildNovaBody(["a", "b"], { vm })),
      ),
    );
    t.equal(responses.filter(({ json }) => json.hosts.length > 0).length, 8);
    t.equal((await follower.sendRequest("/decisions")).json.decisions.length, 30);
    t.equal((await leader.stop("SIGTERM")).code, 0);
    await waitUntil(async () => (await getFreeCpu(follower, "a")) + (await getFreeCpu(follower, "b")) === 0);
    t.strictSame((await follower.sendRequest("/scheduler", buildNovaBody(["a", "b"]))).json, { hosts: [] });
    await waitUntil(() => getMetricValue(follower, "leader"));
  });

  await t.test("after the leader is killed, followers do not allocate the same capacity twice", async (t) => {
    await controlPlane.create(buildHost("a"), buildHost("b"));
    const [leader, ...followers] = [await startReplica(t), await startReplica(t), await startReplica(t)];
    await leader.stop();
    const responses = await Promise.all(
      Array.from({ length: 30 }, (_, vm) =>
        followers[vm % 2].sendRequest("/scheduler", buildNovaBody(["a", "b"], { vm })),
      ),
    );
    t.equal(responses.filter(({ json }) => json.hosts.length > 0).length, 8);
  });

  await t.test("a follower serves requests itself while the leader is suspended", async (t) => {
    await controlPlane.create(buildHost("a"));
    const [leader, follower] = [await startReplica(t), await startReplica(t)];
    leader.child.kill("SIGSTOP");
    t.strictSame((await follower.sendRequest("/scheduler", buildNovaBody(["a"]))).json, { hosts: ["a"] });
    t.equal(await getMetricValue(follower, 'forwards_total{result="failed"}'), 1);
  });

  await t.test(
    "a leader that cannot persist forwards requests, and a response is unpersisted only if no replica can persist",
    async (t) => {
      await controlPlane.create(buildHost("a"), buildHost("b"));
      const [[leader, leaderProxy], [follower, followerProxy]] = [
        await startReplicaBehindProxy(t),
        await startReplicaBehindProxy(t),
      ];
      await waitUntil(async () => {
        const { annotations } = (await controlPlane.list(LEASES_PATH))[0].metadata;
        return Object.values(annotations).some((annotation) => annotation.includes(follower.url));
      });
      // The leader discovers the follower at its next Lease renewal.
      const { renewTime } = (await controlPlane.list(LEASES_PATH))[0].spec;
      await waitUntil(async () => (await controlPlane.list(LEASES_PATH))[0].spec.renewTime !== renewTime);
      const scheduleVm = async (berth, vm) => {
        const response = await fetch(`${berth.url}/scheduler`, {
          method: "POST",
          body: JSON.stringify(buildNovaBody(["a", "b"], { vm, size: 12 })),
        });
        return {
          host: (await response.json()).hosts[0],
          fromMemoryHeader: response.headers.get("x-berth-from-memory"),
        };
      };
      leaderProxy.cut();
      t.strictSame(await scheduleVm(leader, 1), { host: "a", fromMemoryHeader: null });
      t.equal((await listReservations("InFlight")).length, 1);
      t.equal(await getMetricValue(leader, 'handovers_total{result="answered"}'), 1);
      followerProxy.cut();
      t.equal((await scheduleVm(follower, 2)).fromMemoryHeader, "true");
      t.strictSame(
        {
          leader: await getMetricValue(leader, "answers_from_memory_total"),
          follower: await getMetricValue(follower, "answers_from_memory_total"),
        },
        { leader: 1, follower: 0 },
      );
      t.notMatch(leader.stdout + follower.stdout, /bypass/);
    },
  );

  await t.test("a read-only replica does not join the leader election", async (t) => {
    await startReplica(t, { args: ["--no-reconcile", "--config", writeScratchFile("holds: {hosts: 0}")] });
    t.strictSame(await controlPlane.list(LEASES_PATH), []);
  });

  await t.test(
    "replicas connect to each other over TLS, regardless of the certificate's host name",
    requirePrograms("openssl"),
    async (t) => {
      const { certFile: cert, keyFile: key } = createCertificate("berth.example");
      const args = ["--tls-cert", cert, "--tls-key", key, "--token-file", writeScratchFile("secret")];
      const leader = await startReplica(t, { args, probePath: null });
      await waitUntil(() => leader.stdout.includes("leading"));
      const follower = await startReplica(t, { args, probePath: null });
      await waitUntil(() => follower.stdout.includes("view is current"));
      const options = { ca: readFileSync(cert), servername: "berth.example", auth: "nova:secret" };
      const status = await new Promise((resolve) =>
        get(`${follower.url.replace("http", "https")}/decisions`, options, (response) =>
          resolve(response.resume().statusCode),
        ),
      );
      await follower.stop("SIGTERM");
      t.equal(status, 200);
      t.notMatch(follower.stdout, /did not answer/);
    },
  );

  await t.test(
    "with OpenStack, failover planning, VM adoption, Placement's capacity and the drill work together",
    async (t) => {
      const openstackApi = await OpenStackServer.start();
      t.teardown(() => openstackApi.stop());
      openstackApi.servers
        .set(toUuid(1), { flavor: "hana_x", host: "a" })
        .set(toUuid(2), { host: "a", project: OWNER_PROJECT });
      openstackApi.providers.b = { VCPU: { total: 16, reserved: 2, allocation_ratio: 1 } };
      await controlPlane.create(
        buildHost("a", { vms: { 1: 4, 2: 4 } }),
        buildHost("b"),
        buildCommittedSlot("c", "a", 6),
      );
      const berth = await startReplica(t, {
        env: openstackApi.env,
        args: ["--config", writeScratchFile("failover: {flavors: {hana_*: 1}}")],
      });
      await waitUntil(
        async () =>
          (await listReservations("Failover"))[0]?.status &&
          (await getFreeCpu(berth, "b")) === 10 &&
          (await getFreeCpu(berth, "a")) === 6,
      );
      t.match(await listReservations("Failover"), [
        { status: { host: "b", failoverReservation: { allocations: { [toUuid(1)]: "a" }, acknowledgedAt: String } } },
      ]);
      t.match(await runBerth(["drill", "--url", berth.url]), { code: 0, stdout: /Safe: 1 protected VM/ });
      t.notMatch(berth.stdout, /hunter2/);
    },
  );

  // This test must be last, because it does not remove Cortex's CRD.
  await t.test(
    "if Cortex is installed, Berth starts only with an explicit reconcile.manage or --no-reconcile",
    async (t) => {
      const versions = [
        { name: "v1alpha1", served: true, storage: true, schema: { openAPIV3Schema: { type: "object" } } },
      ];
      await controlPlane.sendRequest("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
        metadata: { name: "pipelines.cortex.cloud" },
        spec: { group: "cortex.cloud", scope: "Cluster", names: { kind: "Pipeline", plural: "pipelines" }, versions },
      });
      await waitUntil(async () =>
        (await controlPlane.sendRequest("GET", "/apis/cortex.cloud/v1alpha1")).resources.some(
          ({ kind }) => kind === "Pipeline",
        ),
      );
      await controlPlane.create(buildHost("a"), buildCommittedSlot("cortex-slot", undefined, 4));
      const resultWithoutManage = await runBerth([
        "serve",
        "--kubeconfig",
        controlPlane.writeKubeconfig(),
        "--listen",
        "127.0.0.1:0",
      ]);
      t.match(resultWithoutManage, { code: 2, stderr: /^berth: Cortex is installed.*reconcile\.manage.*\n$/ });
      t.strictSame(
        {
          slotStatus: (await controlPlane.getReservation("cortex-slot")).status,
          leases: await controlPlane.list(LEASES_PATH),
        },
        { slotStatus: undefined, leases: [] },
      );
      for (const args of [["--no-reconcile"], ["--config", writeScratchFile("reconcile: {manage: [holds]}")]]) {
        t.equal(await getFreeCpu(await startReplica(t, { args }), "a"), 16);
      }
    },
  );
});
