import { chmodSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { CoreV1Api } from "@kubernetes/client-node";
import * as yaml from "js-yaml";
import t from "tap";
import { KubeClient } from "#berth/store/kubernetes/client.ts";
import { CredentialPlugin } from "#berth/store/kubernetes/credential-plugin.ts";
import { createKubeconfigCredentials } from "#berth/store/kubernetes/credentials.ts";
import { ControlPlane, requireControlPlane } from "../../support/control-plane.js";
import { writeScratchFile } from "../../support/process.js";

/** Writes a plugin script that records its KUBERNETES_EXEC_INFO, runs `shellPrelude`, and prints `initialStatus`. */
function createPluginScript(initialStatus, shellPrelude = "") {
  const outputFile = writeScratchFile({ status: initialStatus });
  const logFile = writeScratchFile("");
  const command = writeScratchFile(
    `#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >>${logFile}\n${shellPrelude}\ncat ${outputFile}\n`,
  );
  chmodSync(command, 0o755);
  return {
    command,
    getExecInfos: () => readFileSync(logFile, "utf8").split("\n").filter(Boolean).map(JSON.parse),
    setStatus: (status) => writeFileSync(outputFile, JSON.stringify({ status })),
  };
}

t.test("a credential plugin", async (t) => {
  await t.test("runs once for concurrent callers, and again only when its token has expired", async (t) => {
    const script = createPluginScript({ token: "old", expirationTimestamp: "2000-01-01T00:00:00Z" });
    const plugin = new CredentialPlugin(script);
    await Promise.all([plugin.getCredential(), plugin.getCredential(), plugin.getCredential()]);
    t.equal(script.getExecInfos().length, 1);
    script.setStatus({ token: "new" });
    const credentials = [await plugin.getCredential(), await plugin.getCredential()];
    t.strictSame(
      { credentials, runCount: script.getExecInfos().length },
      { credentials: [{ token: "new" }, { token: "new" }], runCount: 2 },
    );
  });

  await t.test("is killed at its timeout, and runs again for the next caller", async (t) => {
    const markerPath = `${writeScratchFile("")}.hung`;
    const script = createPluginScript({ token: "t" }, `mkdir ${markerPath} && exec sleep 60`);
    const plugin = new CredentialPlugin(script, 1500);
    await t.rejects(plugin.getCredential(), /timed out after 1.5 s/);
    t.strictSame(
      { hasHung: existsSync(markerPath), credential: await plugin.getCredential() },
      { hasHung: true, credential: { token: "t" } },
    );
  });

  await t.test("that fails is named in the error, which omits its stdout", async (t) => {
    const failingPlugin = new CredentialPlugin(createPluginScript({}, "echo secret; echo 'log in first' >&2; exit 3"));
    await t.rejects(failingPlugin.getCredential(), {
      message: /^the credential plugin \S+ failed \(3\): log in first$/,
    });
    const malformedPlugin = new CredentialPlugin(createPluginScript({ token: "secret" }, "echo secret"));
    await t.rejects(malformedPlugin.getCredential(), {
      message: /^the credential plugin \S+ printed no ExecCredential with status\.token or status\.clientKeyData$/,
    });
  });
});

t.test("kubeconfigs that kubectl accepts", requireControlPlane(), async (t) => {
  const controlPlane = await ControlPlane.start({ crds: false });
  t.teardown(() => controlPlane.stop());
  const { token } = controlPlane;
  const fetchNamespaceKind = (client) =>
    client.request(CoreV1Api, async (api) => (await api.readNamespace({ name: "default" })).kind);
  function createClient(editConfig, serializeConfig = JSON.stringify) {
    const config = JSON.parse(readFileSync(controlPlane.writeKubeconfig(), "utf8"));
    editConfig(config, config.users[0].user, config.clusters[0].cluster);
    return new KubeClient(createKubeconfigCredentials(writeScratchFile(serializeConfig(config))));
  }
  const createClientWithUser = (user) => createClient((config) => (config.users[0].user = user));
  const createClientWithServerName = (name) => createClient((_, __, cluster) => (cluster["tls-server-name"] = name));

  for (const [name, client] of Object.entries({
    "an unused, incomplete context": createClient((config) => config.contexts.push({ name: "old", context: {} })),
    "a byte-order mark and CRLF": createClient(
      () => {},
      (config) => `\ufeff${JSON.stringify(config, null, 1).replaceAll("\n", "\r\n")}`,
    ),
    "a server without a scheme": createClient(
      (_, __, cluster) => (cluster.server = cluster.server.replace("https://", "")),
    ),
    "a YAML merge key": createClient(
      (config) => (config.users[0].user = "MERGED"),
      (config) => `shared: &shared {token: ${token}}\n${yaml.dump(config).replace("MERGED", "{<<: *shared}")}`,
    ),
    "an IP address as tls-server-name": createClientWithServerName("127.0.0.1"),
    "a DNS name as tls-server-name": createClientWithServerName("kubernetes.default"),
    "a token file with a relative path": createClientWithUser({ tokenFile: basename(writeScratchFile(`${token}\n`)) }),
    "a plugin with a relative path": createClientWithUser({
      exec: { command: `./${basename(createPluginScript({ token }).command)}` },
    }),
  }))
    t.equal(await fetchNamespaceKind(client), "Namespace", name);

  await t.test("a plugin receives the cluster info, and runs again after its token is rejected", async (t) => {
    const script = createPluginScript({ token: "revoked" });
    const client = createClientWithUser({ exec: { command: script.command, provideClusterInfo: true } });
    await t.rejects(fetchNamespaceKind(client), { status: 401 });
    script.setStatus({ token });
    await fetchNamespaceKind(client);
    client.reconnect();
    await fetchNamespaceKind(client);
    t.equal(script.getExecInfos().length, 2);
    t.has(script.getExecInfos()[0], {
      kind: "ExecCredential",
      spec: { cluster: { server: `https://127.0.0.1:${controlPlane.port}` } },
    });
  });

  await t.rejects(
    fetchNamespaceKind(createClientWithServerName("192.0.2.1")),
    { code: "ERR_TLS_CERT_ALTNAME_INVALID" },
    "an IP address is verified",
  );
  await t.rejects(
    fetchNamespaceKind(createClientWithUser({ token, as: "me", "as-groups": ["ops"] })),
    /does not support "as-groups"/,
  );
});
