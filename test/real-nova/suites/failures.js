import { join } from "node:path";
import { waitUntil, writeScratchFile } from "../../support/process.js";
import { startStaticBerth } from "../berth.js";
import { buildPluginConf } from "../plugin-conf.js";
import { startRecorder } from "../recorder.js";

/** By value of `on_failure`. Without Berth, Nova prefers node4. */
const EXPECTED_OUTCOMES = {
  place: { status: "ACTIVE", host: "node4", logSuffix: "is placed without regard to reservations." },
  refuse: { status: "ERROR", host: null, logSuffix: "is refused." },
};
const REFUSE_ONLY = { failureModes: ["refuse"] };
const CONNECTION_REFUSED = /ECONNREFUSED|Connection refused/;

/** Each failure logs one line with its cause, and then Nova applies `on_failure`. */
export async function testFailures(t, fixture) {
  const { openstack, servers, token, tokenFile } = fixture;
  const berth = await startStaticBerth(t, fixture);
  const recorder = await startRecorder();
  t.teardown(recorder.stop);

  async function testFailure(title, options, expectedCause, { failureModes = ["place", "refuse"], vmCount = 1 } = {}) {
    for (const failureMode of failureModes) {
      await t.test(`${title}, with on_failure = ${failureMode}`, async (t) => {
        const berthOptions = { url: berth.url, token_file: tokenFile, retries: 1, on_failure: failureMode, ...options };
        await openstack.configureScheduler(buildPluginConf(berthOptions, { ram_weight_multiplier: 1000 }));
        const logOffset = openstack.getLog().length;
        const getPluginLogLines = () =>
          openstack
            .getLog()
            .slice(logOffset)
            .match(/^.* berth_nova .*$/gm);
        const batch = await servers.bootBatch(vmCount, { flavor: "small" });
        const { logSuffix, ...expectedPlacement } = EXPECTED_OUTCOMES[failureMode];
        t.strictSame(
          batch.map(({ status, host }) => ({ status, host })),
          Array(vmCount).fill(expectedPlacement),
        );
        const lines = await waitUntil(getPluginLogLines);
        t.equal(lines.length, 1);
        for (const pattern of ["ERROR", "No usable answer from Berth", expectedCause]) t.match(lines[0], pattern);
        t.ok(lines[0].endsWith(logSuffix), "the line ends with the outcome, and has no exception appended");
        t.ok(
          batch.some(({ id }) => lines[0].includes(id)),
          "the line contains the VM's ID",
        );
      });
    }
  }

  const missingFile = join(openstack.directory, "absent");
  await testFailure("a missing token file", { token_file: missingFile }, "cannot be read: No such file");
  await testFailure("an empty token file", { token_file: writeScratchFile("\r\n") }, "is empty", REFUSE_ONLY);
  const utf16File = writeScratchFile(Buffer.from(`\uFEFF${token}`, "utf16le"));
  await testFailure("a token file in UTF-16", { token_file: utf16File }, "save it as UTF-8", REFUSE_ONLY);
  const wrongTokenFile = writeScratchFile(`${token}-wrong`);
  await testFailure("a wrong token", { token_file: wrongTokenFile }, "401 (the token is missing or wrong");

  berth.child.kill("SIGSTOP");
  await testFailure("a timeout", { timeout: 0.3 }, "timed out");
  await berth.stop();
  await testFailure("a refused connection", {}, CONNECTION_REFUSED);
  await testFailure("a refused connection in a batch", {}, CONNECTION_REFUSED, { failureModes: ["place"], vmCount: 2 });

  const { url } = recorder;
  recorder.getResponse = () => ({ status: 307, headers: { location: `${url}/elsewhere` } });
  await testFailure("a redirect", { url }, "answered 307", REFUSE_ONLY);
  t.strictSame(
    recorder.requests.map(({ path }) => path),
    ["/scheduler"],
    "a redirect is neither followed nor retried",
  );
  recorder.getResponse = ({ authorization }) => ({ status: 400, json: { error: `bad header:\n${authorization}` } });
  await testFailure("an error that quotes the token", { url }, "bad header: Bearer ***", REFUSE_ONLY);
  recorder.getResponse = () => ({ json: "Welcome" });
  await testFailure("a response without hosts", { url }, "not a list of hosts", REFUSE_ONLY);

  await t.test("a batch keeps its hosts if the request for alternates fails, with on_failure = refuse", async (t) => {
    recorder.requests = [];
    recorder.getResponse = () =>
      recorder.requests.length <= 2 ? { json: { hosts: ["node1", "node2"] } } : { status: 400 };
    const batch = await servers.bootBatch(2, { flavor: "small" });
    t.strictSame(
      batch.map(({ host }) => host),
      ["node1", "node1"],
    );
    t.match(openstack.getLog(), "keeps its host, without alternates.");
  });
}
