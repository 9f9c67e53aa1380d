import { writeFileSync } from "node:fs";
import { createCertificate } from "../../support/certificate.js";
import { writeScratchFile } from "../../support/process.js";
import { requirePrograms } from "../../support/tools.js";
import { buildPluginConf } from "../plugin-conf.js";
import { startRecorder } from "../recorder.js";

const NODE1_RESPONSE = { json: { hosts: ["node1"] } };

/** Tests `token_file`, `retries`, TLS, and the invalid settings that prevent the scheduler from starting. */
export async function testSettings(t, { openstack, servers, token }) {
  const recorder = await startRecorder();
  t.teardown(recorder.stop);
  const bootServer = () => servers.bootServer({ flavor: "small" });
  t.beforeEach(() => {
    recorder.requests = [];
  });

  await t.test("the token is rotated without a restart, in a file with a BOM and CRLF line endings", async (t) => {
    const tokenFile = writeScratchFile(`${token}-old`);
    // Nova's http_proxy applies to every host except 127.0.0.1, so this URL also tests that the plugin ignores it.
    const url = `${recorder.url.replace("127.0.0.1", "localhost")}/`;
    await openstack.configureScheduler(buildPluginConf({ url, token_file: tokenFile }));
    writeFileSync(tokenFile, `\uFEFF${token}-next\r\n\r\n ${token} \r\n`);
    recorder.getResponse = ({ authorization }) =>
      authorization === `Bearer ${token}` ? NODE1_RESPONSE : { status: 401 };
    t.equal((await bootServer()).host, "node1");
    t.strictSame(
      recorder.requests.map(({ path, authorization }) => ({ path, authorization })),
      [`${token}-next`, token].map((value) => ({ path: "/scheduler", authorization: `Bearer ${value}` })),
    );
  });

  await t.test("a failed request is retried, and nothing is logged if a retry succeeds", async (t) => {
    await openstack.configureScheduler(buildPluginConf({ url: recorder.url, token_file: "" }));
    recorder.getResponse = () => ["disconnect", { status: 503 }, NODE1_RESPONSE][recorder.requests.length - 1];
    const server = await bootServer();
    t.equal(server.host, "node1");
    t.strictSame(
      recorder.requests.map(({ authorization }) => authorization),
      Array(3).fill(undefined),
    );
    t.notMatch(openstack.getLog(), `VM ${server.id}`);
  });

  await t.test("https requires a certificate that ca_file validates", requirePrograms("openssl"), async (t) => {
    const { certFile, tls } = createCertificate();
    const tlsRecorder = await startRecorder(tls);
    t.teardown(tlsRecorder.stop);
    tlsRecorder.getResponse = () => NODE1_RESPONSE;
    const options = { url: tlsRecorder.url, token_file: writeScratchFile(token), on_failure: "refuse", retries: 0 };
    await openstack.configureScheduler(buildPluginConf(options));
    t.equal((await bootServer()).status, "ERROR");
    t.match(openstack.getLog(), "CERTIFICATE_VERIFY_FAILED");
    t.strictSame(tlsRecorder.requests, []);
    await openstack.configureScheduler(buildPluginConf({ ...options, ca_file: certFile }));
    t.equal((await bootServer()).host, "node1");
  });

  await t.test("an invalid setting prevents the scheduler's start, and the error names the option", async (t) => {
    const { url } = recorder;
    const invalidSettings = [
      [{ url: "" }, {}, /url must be like/],
      [{ url: url.replace("http://", "") }, {}, /url must be like/],
      [{ url: "http://127.0.0.1:port" }, {}, /url must be like/],
      [{ url: url.replace("//", `//nova:${token}@`) }, {}, /the token goes into token_file/],
      [{ url: url.replace("http", "https"), ca_file: writeScratchFile("no PEM") }, {}, /ca_file .* cannot be used/],
      [{ url, on_failure: "panic" }, {}, /on_failure/],
      [{ url }, { enabled_filters: "BerthFilter,ComputeFilter" }, /put BerthFilter last/],
      [{ url }, { weight_classes: "nova.scheduler.weights.all_weighers" }, /add berth_nova.BerthWeigher/],
      [{ url }, { host_subset_size: 101 }, /lower .* host_subset_size.*the value is 101/],
    ];
    for (const [berthOptions, schedulerOptions, expectedError] of invalidSettings)
      await t.rejects(
        openstack.configureScheduler(buildPluginConf(berthOptions, schedulerOptions)),
        expectedError,
        String(expectedError),
      );
  });
}
