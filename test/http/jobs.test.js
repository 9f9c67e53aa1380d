// Tests the commands and routes for operational tasks, mostly against the demo.
import { execFileSync } from "node:child_process";
import t from "tap";
import { formatMigrationCommand } from "#berth/format/summaries.ts";
import { parseSelector } from "#berth/util/label-selector.ts";
import { createServedCluster } from "../support/app.js";
import {
  buildCommittedSlot,
  buildCondition,
  buildHost,
  buildList,
  OWNER_PROJECT,
  toUuid,
} from "../support/manifests.js";
import { BERTH_PATH, runBerth, startBerth, startProcess, waitUntil, writeScratchFile } from "../support/process.js";
import { FakeOpenStack } from "../support/test-cluster.js";

t.test("each command prints its result and sets its exit code", async (t) => {
  const demo = await startBerth(["demo"]);
  t.teardown(() => demo.stop());
  // The demo prints its commands after it has booked its commitments. The failover planner runs after that.
  await waitUntil(async () => {
    const { problems } = (await demo.sendRequest("/status")).json;
    return demo.stdout.includes("curl") && problems.map(({ kind }) => kind).join() === "host_down,unplaced_slot";
  });
  const commitCommand = "commit acme --project acme --flavor g_c4_m16 --zone az-b";
  const cases = [
    ["status", 1, /host_down +node043 .*\nunplaced_slot +Slot commitment-too-large/],
    [`${commitCommand} --count 9999`, 1, /room for \d+ of the 9999/],
    [`${commitCommand} --count 40 --dry-run`, 0, /would have 40 slots/],
    [`${commitCommand} --count 40 --until 2040-01-01`, 0, /has 40 slots .* until 2040-01-01T00:00:00Z/],
    ["commit acme --count 30", 0, /until 2040.*10 dropped/],
    ["commitments", 0, /acme +acme +g_c4_m16 +30 +30 +0 +2040/],
    ["commit acme --end --dry-run", 2, /takes no other flag/],
    ["commit acme --count 1,000", 2, /digits only, not "1,000"/],
    ["commit Acme_1 --count 1", 2, /DNS label/],
    ["commit acme --end", 0, /It had 30 slots/],
    ["commit acme --end", 1, /no commitment acme/],
    ["drain node003", 0, /server migrate --live-migration --host=node.*Possible/s],
    ["drain -l rack=r1", 1, /on its way to node001.*hosts can go at once/s],
    ["drain -l rack=r99", 2, /selector matches no Hypervisor/],
    ["drain", 2, /specify at least one host, or a selector/],
    ["explain --flavor m_c128_m1000 --zone az-a", 1, /berth make-room/],
    ["make-room --flavor m_c128_m1000 --zone az-a", 0, /After \d migrations?, the VM fits/],
    ["make-room --cpu 4 --memory 64TiB", 1, /even when empty/],
    ["capacity --zone az-a", 0, /failover .*of that stranded/s],
    ["drill --by rack", 0, /Drilled 10 groups/],
    ["drill --by rak", 2, /nearest is rack/],
    ["drill node043", 0, /node043 +initech +8 CPU/],
    ["hosts -l rack=r2", 0, /^HOST.*\nnode002.*\nnode004.*\nnode006.*\nnode008.*\n$/],
    ["vm 44444444", 0, /Host: +node043/],
    ["vm 4", 2, /VMs match it/],
    ["vm nobody", 1, /no host, reservation or recent decision/],
    ["decisions --since yesterday", 2, /duration such as .* not "yesterday"/],
    ["compare", 1, /--shadow/],
  ];
  for (const [command, expectedCode, expectedOutput] of cases) {
    const { code, stdout, stderr } = await runBerth([...command.split(" "), "--url", demo.url]);
    t.match({ code, output: stdout + stderr }, { code: expectedCode, output: expectedOutput }, command);
  }
  t.match(
    (await demo.sendRequest("/metrics")).text,
    /berth_hosts_down 1\n.*berth_commitment_slots{project="\w+",state="booked"} 24/s,
  );
});

t.test("changing a commitment requires an admin token, or a loopback listener without tokens", async (t) => {
  const serveArgs = ["serve", "--state", writeScratchFile(buildList([buildHost("a")]))];
  const novaTokenFile = writeScratchFile("nova");
  const novaFlags = ["--token-file", novaTokenFile];
  const adminFlags = ["--admin-token-file", writeScratchFile("admin")];
  const body = JSON.stringify({
    project: OWNER_PROJECT,
    zone: "az-a",
    count: 1,
    cpu: 1,
    memory: "1Gi",
    resourceGroup: "g",
  });
  for (const [flags, expectedStatuses] of [
    [[], { noToken: 200, novaToken: 200, adminToken: 200, novaTokenDryRun: 200 }],
    [novaFlags, { noToken: 401, novaToken: 403, adminToken: 401, novaTokenDryRun: 200 }],
    [adminFlags, { noToken: 403, novaToken: 403, adminToken: 200, novaTokenDryRun: 200 }],
    [[...novaFlags, ...adminFlags], { noToken: 401, novaToken: 403, adminToken: 200, novaTokenDryRun: 200 }],
  ]) {
    const berth = await startBerth([...serveArgs, ...flags]);
    async function getPutStatus(token, query = "") {
      const headers = token && { authorization: `Bearer ${token}` };
      return (await fetch(`${berth.url}/commitments/x${query}`, { method: "PUT", body, headers })).status;
    }
    const [noToken, novaToken, adminToken, novaTokenDryRun] = await Promise.all([
      getPutStatus(undefined),
      getPutStatus("nova"),
      getPutStatus("admin"),
      getPutStatus("nova", "?dryRun=true"),
    ]);
    t.strictSame({ noToken, novaToken, adminToken, novaTokenDryRun }, expectedStatuses);
    const deleteResponse = await fetch(`${berth.url}/commitments/x?dryRun=true`, {
      method: "DELETE",
      headers: { authorization: "Bearer admin" },
    });
    t.ok(deleteResponse.status >= 400, "DELETE rejects dryRun");
    await berth.stop();
  }
  const { app } = await createServedCluster([buildHost("a")], { allowsAnyHostName: true });
  t.equal(
    (await app.inject({ method: "PUT", url: "/commitments/x", payload: body })).statusCode,
    403,
    "a non-loopback listener without tokens rejects every change",
  );
  t.match(await runBerth([...serveArgs, ...novaFlags, "--admin-token-file", novaTokenFile]), {
    code: 2,
    stderr: /share a token/,
  });
});

t.test("/status lists the problems in order of severity", async (t) => {
  const openstack = new FakeOpenStack({ 1: { host: "dead" }, 2: { host: "dead", name: "hana_x", size: 12 } });
  const buildNotReadyPatch = (reason) => ({ status: { conditions: [buildCondition("Ready", "False", reason)] } });
  const cluster = await createServedCluster(
    [
      buildHost("dead", { vms: { 1: 4, 2: 12 }, ...buildNotReadyPatch("Lost") }),
      buildHost("new", { vms: { 3: 1 }, ...buildNotReadyPatch("Onboarding") }),
      buildHost("planned", { vms: { 4: 1 }, spec: { maintenance: "manual" } }),
      buildHost("full", { extraAllocation: 14 }),
      buildCommittedSlot("short", "full", 4),
      buildCommittedSlot("huge", undefined, 99),
      buildCommittedSlot("ownerless", "full", 1, { project: null }),
    ],
    { openstack, config: { failover: { flavors: { "hana_*": 1 } } } },
  );
  await cluster.sendRequest("/scheduler", "{");
  cluster.replica.cache.onStale(0);
  openstack.authorizationError = "no";
  const getProblemKinds = async () => (await cluster.sendRequest("/status")).json.problems.map(({ kind }) => kind);
  t.strictSame((await getProblemKinds()).slice(0, 4), ["stale_view", "bypassed", "host_down", "openstack"]);
  openstack.authorizationError = undefined;
  cluster.replica.cache.onSynced();
  await cluster.advanceSeconds(601);
  t.strictSame(await getProblemKinds(), [
    "host_down",
    "oversubscribed_host",
    "unbacked_slot",
    "unprotected_vm",
    "unplaced_slot",
    "invalid_slot",
  ]);
  t.match((await cluster.sendRequest("/status")).json.problems[0], {
    host: "dead",
    vms: [{ id: toUuid(2), protected: true }, { id: toUuid(1) }],
  });
  await cluster.applyManifests(buildHost("spare", { vms: { 1: 4 } }));
  t.match((await cluster.sendRequest("/hosts/dead")).json.vms, [
    { id: toUuid(2), evacuatedTo: undefined },
    { id: toUuid(1), evacuatedTo: "spare" },
  ]);
});

t.test("a snapshot can be read from standard input, and its limitations are printed", async (t) => {
  const berth = startProcess(process.execPath, [BERTH_PATH, "status", "--state", "-"]);
  berth.child.stdin.end(JSON.stringify(buildList([buildHost("a")])));
  t.match(await berth.exited, { code: 0, stdout: "Nothing is wrong.", stderr: /lacks Placement's limits/ });
});

t.test("label selectors match as in kubectl, and invalid ones are rejected", async (t) => {
  const expectedBySelector = {
    "a=1": true,
    "a==2": false,
    "a!=1": false,
    "b!=1": true,
    "a in (2, 1), !b": true,
    "a notin (1)": false,
    "a,c=": true,
    constructor: false,
  };
  for (const [selector, expected] of Object.entries(expectedBySelector))
    t.equal(parseSelector(selector)({ a: "1", c: "" }), expected, selector);
  for (const selector of ["", "a=1,", "a in 1", "a=(1"])
    t.throws(() => parseSelector(selector), /selector must be like/);
});

t.test("a printed migration command quotes each name as one shell argument", async (t) => {
  const [vm, to] = ["-x; echo 'a'", "$(echo h)"];
  const output = execFileSync("sh", [
    "-c",
    formatMigrationCommand({ vm, to, live: true }).replace("openstack", "printf '%s\\n'"),
  ]);
  t.strictSame(String(output).trimEnd().split("\n").slice(-4), [`--host=${to}`, "--wait", "--", vm]);
});
