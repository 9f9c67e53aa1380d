import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import t from "tap";
import { buildNovaBody } from "../../support/bodies.js";
import { ComputeOpenStackServer } from "../../support/compute-cloud.js";
import { ControlPlane, HYPERVISORS_PATH, requireControlPlane } from "../../support/control-plane.js";
import { buildCommittedSlot, buildHost, buildList } from "../../support/manifests.js";
import { findUnusedPort, runBerth, startBerth, waitUntil, writeScratchFile } from "../../support/process.js";

async function startIncumbent(t) {
  const incumbent = { requests: [], response: { status: 200, body: "{}" } };
  const server = createServer(async (request, response) => {
    incumbent.requests.push({ body: await text(request), authorization: request.headers.authorization });
    response.writeHead(incumbent.response.status, { "content-type": "text/plain" }).end(incumbent.response.body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  incumbent.stop = () => server.close().closeAllConnections();
  t.teardown(incumbent.stop);
  return Object.assign(incumbent, { url: `http://user:hunter2@127.0.0.1:${server.address().port}/x` });
}

const stateFile = writeScratchFile(
  buildList([buildHost("a"), buildHost("b", { extraAllocation: 8 }), buildCommittedSlot("s", "b", 8)]),
);

t.test("Nova receives the incumbent's response, regardless of Berth's decision", async (t) => {
  const incumbent = await startIncumbent(t);
  const berth = await startBerth(["serve", "--state", stateFile, "--shadow", incumbent.url]);
  t.teardown(() => berth.stop());
  const scheduleVm = (hosts, options, incumbentHosts) => {
    incumbent.response = { status: 200, body: JSON.stringify({ hosts: incumbentHosts }) };
    return berth.sendRequest("/scheduler", buildNovaBody(hosts, options));
  };
  await scheduleVm(["a", "b"], { vm: 1, size: 12 }, ["a"]);
  await scheduleVm(["a", "b"], { vm: 2 }, ["b", "a"]);
  await scheduleVm(["a"], { vm: 3 }, []);
  t.equal(
    (await scheduleVm(["a"], { vm: 4, size: 8 }, ["a"])).text,
    '{"hosts":["a"]}',
    "the response is relayed although VM 1 has a hold on that host",
  );
  incumbent.response = { status: 418, body: "a teapot" };
  t.match(await berth.sendRequest("/scheduler", "no JSON"), { status: 418, text: "a teapot" });
  t.strictSame(incumbent.requests.at(-1), { body: "no JSON", authorization: `Basic ${btoa("user:hunter2")}` });
  t.strictSame(
    (await berth.sendRequest("/scheduler?dryRun=true", buildNovaBody(["a"]))).json,
    { hosts: [] },
    "Berth serves a dry run itself",
  );
  t.equal(incumbent.requests.length, 5);
  incumbent.stop();
  t.equal((await berth.sendRequest("/scheduler", buildNovaBody(["a"]))).status, 502);
  const report = await waitUntil(async () => {
    const { json } = await berth.sendRequest("/comparison");
    return json.notCompared === 2 && json;
  });
  t.match(report, {
    calls: 4,
    sameFirstHost: 1,
    otherFirstHost: 1,
    intoReservedRoom: 1,
    refusedOnlyByBerth: 1,
    refusedOnlyByOther: 1,
  });
  t.match(report.examples, [
    { kind: "intoReservedRoom", other: "b", reason: /blocked by s/ },
    { reason: /simulated arrival/ },
  ]);
  t.match((await runBerth(["compare", "--url", berth.url])).stdout, /placed in reserved room +1/);
  t.notMatch(berth.stdout, "hunter2");
});

t.test("without a URL, Nova receives its own host order, even while the API server is unreachable", async (t) => {
  const kubeconfig = ControlPlane.prototype.writeKubeconfig.call({ port: await findUnusedPort(), token: "unused" });
  const berth = await startBerth(["serve", "--kubeconfig", kubeconfig, "--shadow"], { probePath: "/healthz" });
  t.teardown(() => berth.stop());
  t.strictSame((await berth.sendRequest("/scheduler", buildNovaBody(["b", "a"]))).json, { hosts: ["b", "a"] });
  t.equal((await berth.sendRequest("/scheduler", buildNovaBody(["a", "a"]))).status, 422);
  t.match(await runBerth(["serve", "--state", stateFile, "--shadow", "cortex"]), { code: 2, stderr: /whole URL/ });
});

t.test("in shadow mode, hosts are mirrored only in memory", requireControlPlane(), async (t) => {
  const [controlPlane, openstackApi] = await Promise.all([ControlPlane.start(), ComputeOpenStackServer.start()]);
  t.teardown(() => Promise.all([controlPlane.stop(), openstackApi.stop()]));
  openstackApi.addHost("a");
  openstackApi.setServer(1, { host: "a" });
  const flags = [
    "--kubeconfig",
    controlPlane.writeKubeconfig(),
    "--config",
    writeScratchFile({ hosts: { source: "openstack" } }),
    "--shadow",
  ];
  const berth = await startBerth(["serve", ...flags], { env: openstackApi.env });
  t.teardown(() => berth.stop());
  await waitUntil(async () => (await berth.sendRequest("/hosts/a")).json.vmCount === 1, 120);
  t.strictSame(await controlPlane.list(HYPERVISORS_PATH), []);
});
