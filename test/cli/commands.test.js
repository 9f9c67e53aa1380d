import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import t from "tap";
import { buildNovaBody } from "../support/bodies.js";
import {
  buildCommittedSlot,
  buildFailoverSlot,
  buildHost,
  buildList,
  OWNER_PROJECT,
  toUuid,
} from "../support/manifests.js";
import { runBerth, SCRATCH_DIRECTORY, startBerth, waitUntil, writeScratchFile } from "../support/process.js";
import { requirePrograms } from "../support/tools.js";

const STATE_FILE = writeScratchFile(
  buildList([
    buildHost("h1"),
    buildHost("h2", { vms: { 1: 14 } }),
    buildCommittedSlot("acme", "h1", 14),
    buildFailoverSlot("f", "h1", 1, { 1: "h2" }),
  ]),
);

t.test("a startup error is one line that names its cause, with exit code 2", async (t) => {
  const runningBerth = await startBerth(["serve", "--state", STATE_FILE]);
  t.teardown(() => runningBerth.stop());
  const serveArgs = ["serve", "--state", STATE_FILE];
  for (const [args, expectedMessage, env] of [
    [["serve"], /exactly one of --state/],
    [[...serveArgs, "--in-cluster"], /exactly one/],
    [["serve", "--state", "missing.yaml"], /missing.yaml: no such file/],
    [["serve", "--in-cluster"], /only in a pod/, { KUBERNETES_SERVICE_HOST: "" }],
    [["serve", "--kubeconfig", STATE_FILE], /names no cluster/],
    [[...serveArgs, "--listen", "8080"], /--listen must be HOST:PORT/],
    [[...serveArgs, "--listen", runningBerth.url.slice(7)], /port is in use/],
    [[...serveArgs, "--listen", "0.0.0.0:0"], /needs --token-file/],
    [serveArgs, /needs --token-file/, { BERTH_LISTEN: ":0", BERTH_NO_AUTH: "false" }],
    [serveArgs, /BERTH_NO_AUTH must be true or false, not "off\?"/, { BERTH_NO_AUTH: "off?" }],
    [[...serveArgs, "--token-file", writeScratchFile(" \n")], /is empty/],
    [[...serveArgs, "--tls-cert", STATE_FILE], /--tls-key is missing/],
    [[...serveArgs, "--tls-cert", STATE_FILE, "--tls-key", STATE_FILE], /not a PEM certificate/],
    [[...serveArgs, "--advertise", "berth:8080"], /--advertise must be/],
    [[...serveArgs, "--log-level", "loud"], /--log-level/],
    [serveArgs, /tll is not a known key/, { BERTH_CONFIG: writeScratchFile("holds: {tll: 1m}") }],
  ]) {
    const { code, stderr } = await runBerth(args, { env });
    t.match(
      { code, stderr, lineCount: stderr.trim().split("\n").length },
      { code: 2, stderr: expectedMessage, lineCount: 1 },
    );
  }
});

t.test("the commands print the same result for a snapshot and for a running server", async (t) => {
  const tokenFile = writeScratchFile("secret\r\n");
  const berth = await startBerth(["serve", "--state", STATE_FILE, "--no-reconcile", "--token-file", tokenFile]);
  t.teardown(() => berth.stop());
  const remoteFlags = ["--url", berth.url, "--token-file", tokenFile];
  const requestFile = writeScratchFile(
    `\ufeff${JSON.stringify(buildNovaBody(["h1"]), null, 2).replaceAll("\n", "\r\n")}`,
  );
  for (const [args, code, stdout] of [
    [["explain", requestFile], 1, /^h1 +capacity .*blocked by acme/m],
    [["explain", "--cpu", "4", "--memory", "16Gi", "--project", OWNER_PROJECT], 0, /^h1 .* acme /m],
    [["hosts"], 0, /^h1 +az-a +0 +16 +0 +15 +1 +64 GiB/m],
    [["hosts", "h1"], 0, /^acme +committed +ready/m],
    [["reservations", "--type", "failover", "--status", "ready", "-o", "json"], 0, /"name": "f"/],
    [["search", "ACM"], 0, /^reservation +acme +committed, ready, on h1$/m],
    [["search", "nothing"], 1, /^Nothing has/],
    [["make-room", requestFile], 1, /No room can be made/],
    [["capacity", "--cpu", "2", "--memory", "8Gi", "--project", OWNER_PROJECT], 0, /^az-a +2 +1 +8$/m],
    [["capacity", "--cpu", "99", "--memory", "8Gi"], 1, /^az-a +2 +0$/m],
    [["drill"], 1, /NOT PROVEN/],
    [["drill", "h1"], 0, /0 stranded/],
  ]) {
    const [snapshotResult, serverResult] = await Promise.all([
      runBerth([...args, "--state", STATE_FILE]),
      runBerth([...args, ...remoteFlags]),
    ]);
    t.match(snapshotResult, { code, stdout }, args.join(" "));
    t.strictSame(
      { code: serverResult.code, stdout: serverResult.stdout },
      { code: snapshotResult.code, stdout: snapshotResult.stdout },
    );
  }
  await berth.sendRequest("/scheduler", buildNovaBody(["h1"], { vm: 5 }), { authorization: "Bearer secret" });
  t.match(await runBerth(["decisions", toUuid(5)], { env: { BERTH_URL: berth.url.replace("//", "//me:secret@") } }), {
    code: 0,
    stdout: /refused.*blocked by acme/s,
  });
  t.match(await runBerth(["decisions", toUuid(6), ...remoteFlags]), { code: 1, stderr: /no recent decision/ });
  t.match(await runBerth(["reservations", "--state", "unplaced", ...remoteFlags]), { code: 0, stdout: /^(?!.*acme)/s });
  t.match(await runBerth(["reservations", "--state", "Ready"], { env: { BERTH_STATE: STATE_FILE } }), {
    code: 0,
    stdout: /^acme /m,
  });
  t.match(await runBerth(["hosts", "--zone", "aza", ...remoteFlags]), { code: 2, stderr: /the nearest is az-a/ });
  t.match(await runBerth(["hosts", "--url", berth.url]), {
    code: 2,
    stderr: /token is missing or wrong.* --token-file/,
  });
  t.match(await runBerth(["explain", "--help"]), { code: 0, stdout: /Examples:\n {2}berth explain --cpu/ });

  writeFileSync(tokenFile, "secret\nnext\n");
  await waitUntil(
    async () => (await berth.sendRequest("/hosts", undefined, { authorization: "Bearer next" })).status === 200,
  );
  await berth.stop("SIGTERM");
  t.match(await runBerth(["hosts", ...remoteFlags]), { code: 2, stderr: /cannot reach Berth at/ });
  t.notMatch(berth.stdout + berth.stderr, /secret/);
});

t.test(
  "the commands that the demo prints succeed, and its hosts boot the scheduled VMs",
  requirePrograms("curl"),
  async (t) => {
    const demo = await startBerth(["demo"]);
    t.teardown(() => demo.stop());
    await waitUntil(
      async () => demo.stdout.includes("/drill") && (await runBerth(["failover", "--url", demo.url])).code === 0,
    );
    const outputs = demo.stdout
      .match(/^curl .*/gm)
      .map((line) => execFileSync("sh", ["-c", `${line} --fail`], { encoding: "utf8" }));
    t.match(outputs, [
      /^host_down +node043/m,
      /commitment-acme/,
      /ACCEPTED/,
      /^{"hosts":\["node041"/,
      /hold-1111/,
      /^{"hosts":\[]}/,
      /blocked by commitment-acme/,
      /FOR THE PROJECT/,
      /^Safe: \d+ protected/m,
      /globex-2030 has 40 slots/,
      /initech-pool has \d+ slots of g_\* \(200 CPU, 800 GiB in all\)/,
      /^globex-2030 +globex +g_c4_m16 +40 +40 /m,
      /^Possible: \d+ migrations/m,
      /server migrate --live-migration/,
    ]);
    await waitUntil(async () =>
      (await demo.sendRequest("/hosts/node041")).json.vms[0]?.slots.includes("commitment-acme"),
    );
    t.match(await runBerth(["drill", "--url", demo.url]), { code: 0, stdout: /Safe/, stderr: /Drilling: 5 of/ });
  },
);

t.test("sample writes a region and a matching request, and overwrites no file", async (t) => {
  const outputDirectory = join(SCRATCH_DIRECTORY, "sample");
  t.match(await runBerth(["sample", outputDirectory, "--hosts", "50"]), {
    code: 0,
    stdout: /autocannon .*dryRun=true/,
  });
  t.match(
    await runBerth(["explain", join(outputDirectory, "request.json"), "--state", join(outputDirectory, "region.json")]),
    {
      code: 0,
      stdout: /50 offered/,
    },
  );
  t.match(await runBerth(["sample", outputDirectory]), { code: 2, stderr: /already exists/ });
});

t.test("a request in flight completes after SIGTERM", async (t) => {
  const berth = await startBerth(["serve", "--state", STATE_FILE]);
  const clientRequest = request(`${berth.url}/scheduler`, { method: "POST", headers: { expect: "100-continue" } });
  clientRequest.flushHeaders();
  await once(clientRequest, "continue");
  const exitPromise = berth.stop("SIGTERM");
  await waitUntil(() => berth.stdout.includes("stopping"));
  const [response] = await once(clientRequest.end(JSON.stringify(buildNovaBody(["h2"], { size: 1 }))), "response");
  t.strictSame(
    { status: response.statusCode, body: String(await response.toArray()), exitCode: (await exitPromise).code },
    { status: 200, body: '{"hosts":["h2"]}', exitCode: 0 },
  );
});

t.test("oversized and deeply nested bodies are handled within a 256 MiB heap", async (t) => {
  const berth = await startBerth(["serve", "--state", STATE_FILE], { nodeFlags: ["--max-old-space-size=256"] });
  t.teardown(() => berth.stop());
  const MIB = 2 ** 20;
  const buildBodyWithExtraField = (json) =>
    `{"extra":${json},${JSON.stringify(buildNovaBody(["h2"], { size: 1 })).slice(1)}`;
  const bodyWithManyHosts = JSON.stringify(
    buildNovaBody(["h2", ...Array.from({ length: 168_000 }, (_, index) => `node-${index}.example`)], { size: 1 }),
  );
  t.ok(bodyWithManyHosts.length > 15 * MIB && bodyWithManyHosts.length < 16 * MIB, `${bodyWithManyHosts.length} bytes`);
  for (const [name, body, expectedStatus] of [
    ["just under the limit", bodyWithManyHosts, 200],
    ["one long string", buildBodyWithExtraField(`"${"[".repeat(15 * MIB)}"`), 200],
    ["far over the limit", " ".repeat(100 * MIB), 413],
    ["deep arrays", "[".repeat(15 * MIB), 400],
    ["deep objects", '{"a":'.repeat(3 * MIB), 400],
    ["deep, but small", buildBodyWithExtraField("[".repeat(MIB - 9000) + "]".repeat(MIB - 9000)), 200],
    ["millions of objects", buildBodyWithExtraField(`[${"{},".repeat(5 * MIB)}{}]`), 413],
  ]) {
    t.equal((await berth.sendRequest("/scheduler?dryRun=true", body)).status, expectedStatus, name);
  }
  const clientRequest = request(`${berth.url}/scheduler`, {
    method: "POST",
    headers: { "content-length": 2 ** 30 },
  }).on("error", () => {});
  clientRequest.write("{");
  t.equal((await once(clientRequest, "response"))[0].statusCode, 413, "a 1 GiB body is rejected before it is read");
  clientRequest.destroy();
  t.equal((await berth.sendRequest("/healthz")).status, 200);
});
