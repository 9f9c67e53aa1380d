// Tests the queue and memory limits of ReportSender over real sockets.
import { once } from "node:events";
import { connect } from "node:net";
import { promisify } from "node:util";
import t from "tap";
import { createServedCluster } from "../support/app.js";
import { buildNovaBody } from "../support/bodies.js";
import { buildCommittedSlot, buildHost } from "../support/manifests.js";
import { createHttpClient, waitUntil } from "../support/process.js";

async function startListeningCluster(t, manifests) {
  const cluster = await createServedCluster(manifests, { reconcile: false });
  const url = await cluster.app.listen({ host: "127.0.0.1", port: 0 });
  t.teardown(() => [cluster.app.server.closeAllConnections(), cluster.app.close()]);
  return Object.assign(cluster, { url, sendRequest: createHttpClient(url) });
}

/** Counts the drills of the host `name`: each one enumerates its VMs once. */
function installDrillCounter({ ledger }, name) {
  const drillCounter = { count: 0 };
  const hostState = ledger.getHostState(name);
  const countAndListVms = () => {
    drillCounter.count++;
    return [];
  };
  hostState.host = { ...hostState.host, vms: Object.assign(new Map(), { keys: countAndListVms }) };
  return drillCounter;
}

t.test("a full drill queue returns 429, delays no other request, and drops aborted drills", async (t) => {
  const cluster = await startListeningCluster(t, [buildHost("a")]);
  // Suspend the drills before they start.
  const { taskScheduler } = cluster.replica;
  const originalWaitForTurn = taskScheduler.waitForTurn.bind(taskScheduler);
  const resumeCallbacks = [];
  taskScheduler.waitForTurn = () => new Promise((resume) => resumeCallbacks.push(resume));
  const drillCounter = installDrillCounter(cluster, "a");
  const abortController = new AbortController();
  const rejections = [];
  for (let index = 0; index < 70; index++) {
    fetch(`${cluster.url}/drill`, { method: "POST", body: '{"hosts":["a"]}', signal: abortController.signal }).then(
      (response) => rejections.push({ status: response.status, retryAfter: response.headers.get("retry-after") }),
      () => {},
    );
  }
  await waitUntil(() => rejections.length >= 2);
  t.equal(resumeCallbacks.length, 4, "four drills have left the queue");
  t.strictSame(rejections, Array(2).fill({ status: 429, retryAfter: "2" }));
  taskScheduler.waitForTurn = originalWaitForTurn;
  t.strictSame((await cluster.sendRequest("/scheduler", buildNovaBody(["a"]))).json, { hosts: ["a"] });
  for (const path of ["/hosts", "/metrics"]) t.equal((await cluster.sendRequest(path)).status, 200, path);

  abortController.abort();
  const getConnectionCount = promisify(cluster.app.server.getConnections).bind(cluster.app.server);
  await waitUntil(async () => (await getConnectionCount()) < 10);
  for (const resume of resumeCallbacks) resume();
  t.equal((await cluster.sendRequest("/drill", { hosts: ["a"] })).status, 200);
  t.equal(drillCounter.count, 1, "only the last drill ran");
});

t.test("stalled clients are disconnected when their unread responses exceed the memory limit", async (t) => {
  // This makes the response about 12 MiB.
  const project = "p".repeat(6000);
  const cluster = await startListeningCluster(t, [
    buildHost("a"),
    ...Array.from({ length: 1000 }, (_, index) => buildCommittedSlot(`c${index}`, `h${index}`, 1, { project })),
  ]);
  const openSockets = new Set();
  cluster.app.server.on("connection", (socket) =>
    openSockets.add(socket.on("close", () => openSockets.delete(socket))),
  );
  for (let index = 0; index < 12; index++) {
    const socket = connect(Number(new URL(cluster.url).port), "127.0.0.1").on("error", () => {});
    t.teardown(() => socket.destroy());
    socket.write("GET /reservations HTTP/1.1\r\nHost: localhost\r\n\r\n");
    await once(socket, "readable");
  }
  t.ok(openSockets.size >= 4 && openSockets.size <= 6, `${openSockets.size} connections remain open`);
  t.equal(
    (await cluster.sendRequest("/reservations")).json.reservations.length,
    1000,
    "a client that reads receives the complete response",
  );
});
