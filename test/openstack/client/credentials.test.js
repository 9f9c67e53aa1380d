import { once } from "node:events";
import { createServer } from "node:https";
import t from "tap";
import { readCredentials } from "#berth/openstack/client/credentials.ts";
import { Session } from "#berth/openstack/client/session.ts";
import { createCertificate } from "../../support/certificate.js";
import { OpenStackServer, REGION } from "../../support/openstack.js";
import { writeScratchFile } from "../../support/process.js";
import { requirePrograms } from "../../support/tools.js";

const CLOUDS_YAML = `clouds:
  region-one:
    auth:
      auth_url: https://keystone.example
      username: berth
      password: 0123
      project_name: service
      domain_name: Ops
    regions:
      - name: one
    interface: internal
`;

const readFromCloudsFile = (text, extraEnv) =>
  readCredentials({
    OS_CLOUD: "region-one",
    OS_CLIENT_CONFIG_FILE: writeScratchFile(text),
    OS_CLIENT_SECURE_FILE: writeScratchFile(""),
    ...extraEnv,
  });

t.test("clouds.yaml and the OS_* variables yield the same credentials", async (t) => {
  const expected = readCredentials({
    OS_AUTH_URL: "https://keystone.example/v3",
    OS_USERNAME: "berth",
    OS_PASSWORD: "0123",
    OS_TENANT_NAME: "service",
    OS_USER_DOMAIN_NAME: "Ops",
    OS_PROJECT_DOMAIN_NAME: "Ops",
    OS_REGION_NAME: "one",
    OS_INTERFACE: "internal",
  });
  t.has(expected, { region: "one", auth: { scope: { project: { name: "service", domain: { name: "Ops" } } } } });
  t.strictSame(readFromCloudsFile(CLOUDS_YAML), expected);
  t.strictSame(
    readFromCloudsFile(`\ufeff# From Horizon\n${CLOUDS_YAML}`.replaceAll("\n", " # note\r\n")),
    expected,
    "with a byte-order mark, comments and CRLF",
  );
  t.strictSame(
    readFromCloudsFile(CLOUDS_YAML, { OS_PROJECT_ID: "another", OS_PASSWORD: "another" }),
    expected,
    "the file takes precedence over the variables",
  );
  const withoutPassword = CLOUDS_YAML.replace(/ +password.*\n/, "");
  t.strictSame(readFromCloudsFile(withoutPassword, { OS_PASSWORD: "0123" }), expected);
  const secureFile = writeScratchFile("clouds: {region-one: {auth: {password: 0123}}}");
  t.strictSame(readFromCloudsFile(withoutPassword, { OS_CLIENT_SECURE_FILE: secureFile }), expected);
});

t.test("an error names the setting as its source does: as a YAML key or as a variable", async (t) => {
  t.throws(
    () => readFromCloudsFile(CLOUDS_YAML, { OS_CLOUD: "region-1" }),
    /OS_CLOUD is "region-1", but "clouds" has no such key.*the nearest is region-one/,
  );
  t.throws(
    () => readFromCloudsFile(CLOUDS_YAML.replace("project_name", "project")),
    /in the cloud "region-one", .* project_name or project_id/,
  );
  t.throws(
    () => readFromCloudsFile(`${CLOUDS_YAML}    cert: ${writeScratchFile("text")}`),
    /cert and key must be a PEM certificate/,
  );
  const env = { OS_AUTH_URL: "https://k", OS_APPLICATION_CREDENTIAL_ID: "a", OS_APPLICATION_CREDENTIAL_SECRET: "s" };
  t.throws(() => readCredentials({ ...env, OS_KEY: writeScratchFile("key") }), /OS_KEY is set, so OS_CERT must be/);
});

t.test("Nova's endpoint resolves to version 2.1 for every form of catalog URL", async (t) => {
  const api = await OpenStackServer.start();
  const stopController = new AbortController();
  t.teardown(() => {
    stopController.abort();
    api.stop();
  });
  api.intercept = ({ pathname }) =>
    pathname === "/root/"
      ? [300, { versions: [{ id: "v2.1" }] }]
      : pathname.endsWith("/flavors")
        ? [200, { pathname }]
        : undefined;
  for (const [catalogPath, expectedPath] of [
    ["/root", "/root/v2.1"],
    ["/v2/8f3a", "/v2.1/8f3a"],
    ["/v2.1/8f3a/", "/v2.1/8f3a"],
    ["/mapped-by-a-proxy", "/mapped-by-a-proxy"],
  ]) {
    api.buildCatalog = () => [
      { type: "compute", endpoints: [{ interface: "public", region: REGION, url: api.url + catalogPath }] },
    ];
    const session = new Session(readCredentials(api.env), stopController.signal, () => {});
    t.strictSame(await session.get("compute", "/flavors"), { pathname: `${expectedPath}/flavors` });
  }
});

t.test("the client certificate is sent to a Keystone that requests one", requirePrograms("openssl"), async (t) => {
  const { certFile: OS_CERT, keyFile: OS_KEY, tls } = createCertificate();
  const server = createServer({ ...tls, ca: tls.cert, requestCert: true }, (_, response) =>
    response.writeHead(201, { "x-subject-token": "t" }).end('{"token": {}}'),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  const stopController = new AbortController();
  t.teardown(() => {
    stopController.abort();
    server.close();
  });
  const env = {
    OS_AUTH_URL: `https://127.0.0.1:${server.address().port}`,
    OS_APPLICATION_CREDENTIAL_ID: "a",
    OS_APPLICATION_CREDENTIAL_SECRET: "s",
    OS_CACERT: OS_CERT,
  };
  const logIn = (extraEnv) =>
    new Session(readCredentials({ ...env, ...extraEnv }), stopController.signal, () => {}).hasEndpoint("identity");
  t.equal(await logIn({ OS_CERT, OS_KEY }), true);
  await t.rejects(logIn({}));
});
