import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import * as yaml from "js-yaml";
import t from "tap";
import { loadConfig } from "#berth/config/load.ts";
import { VERSION } from "#berth/util/version.ts";
import { generateValuesSchema, VALUES_SCHEMA_FILE } from "../../scripts/generate-values-schema.js";
import { getManualCodeBlock } from "../real-nova/plugin-conf.js";
import { buildNovaBody } from "../support/bodies.js";
import { ComputeOpenStackServer } from "../support/compute-cloud.js";
import {
  COMMITMENTS_PATH,
  ControlPlane,
  HYPERVISORS_PATH,
  LEASES_PATH,
  RESERVATIONS_PATH,
} from "../support/control-plane.js";
import { buildCommittedSlot, buildHost, toUuid } from "../support/manifests.js";
import { createHttpClient, findUnusedPort, waitUntil, writeScratchFile } from "../support/process.js";
import { requirePrograms } from "../support/tools.js";
import { CHART_DIRECTORY, createValuesArgs, renderChart, runHelm } from "./helm.js";
import { createServiceAccountToken, fetchResponseStatus, readSecret, runJob, startPod } from "./pod.js";

const readChartFile = (name) => yaml.load(readFileSync(join(CHART_DIRECTORY, name), "utf8"));
const getPodTemplate = (manifests) => manifests["Deployment/berth"].spec.template;

t.test("the chart's appVersion equals the package version", async (t) => {
  t.equal(readChartFile("Chart.yaml").appVersion, VERSION);
});

t.test("the chart's values schema contains the current configuration schema", async (t) => {
  t.equal(
    readFileSync(VALUES_SCHEMA_FILE, "utf8"),
    generateValuesSchema(),
    "run `npm run chart-schema` after changing CONFIG_SCHEMA",
  );
});

t.test("the rendered chart", requirePrograms("helm"), async (t) => {
  const defaultManifests = await renderChart();

  await t.test("the defaults are safe", async (t) => {
    t.match(
      await runHelm(["lint", "--strict", "--kube-version=1.34.0", CHART_DIRECTORY, ...createValuesArgs()]),
      "0 chart(s) failed",
    );
    const { spec } = getPodTemplate(defaultManifests);
    const [container] = spec.containers;
    t.has(defaultManifests["Deployment/berth"].spec, {
      replicas: 2,
      strategy: { rollingUpdate: { maxUnavailable: 0 } },
    });
    t.has(spec.topologySpreadConstraints[0], {
      topologyKey: "kubernetes.io/hostname",
      whenUnsatisfiable: "DoNotSchedule",
    });
    t.equal(spec.enableServiceLinks, false, "no BERTH_* variable comes from the Service");
    t.equal(container.securityContext.readOnlyRootFilesystem, true);
    t.equal(container.image, `berth:${VERSION}`);
    t.has(container.lifecycle.preStop.exec.command, ["sleep"]);
    const selectors = [
      defaultManifests["Service/berth"].spec.selector,
      defaultManifests["PodDisruptionBudget/berth"].spec.selector.matchLabels,
      defaultManifests["NetworkPolicy/berth"].spec.podSelector.matchLabels,
    ];
    for (const selector of selectors) t.has(getPodTemplate(defaultManifests).metadata.labels, selector);
    t.strictSame(
      defaultManifests["NetworkPolicy/berth"].spec.ingress,
      [{ ports: [{ protocol: "TCP", port: 8080 }] }],
      "ingress to port 8080 is allowed from any source",
    );
  });

  await t.test("a narrowed NetworkPolicy still admits the replicas", async (t) => {
    const novaPeer = { ipBlock: { cidr: "192.0.2.0/24" } };
    const { spec } = (await renderChart({ networkPolicy: { from: [novaPeer] } }))["NetworkPolicy/berth"];
    t.strictSame(spec.ingress[0].from, [{ podSelector: spec.podSelector }, novaPeer]);
  });

  await t.test("the rendered configuration parses to the same settings as the config value", async (t) => {
    const config = {
      hosts: { source: null, headroom: { cpu: 0.5, memory: "8Gi" } },
      holds: { ttl: "1h30m", hosts: "2" },
      reconcile: { manage: [], repairGrace: 0 },
      failover: { flavors: { "hana_*": 1 }, adopt: "True" },
      pipelines: { "kvm-hana-bin-packing": { ownHold: 1e9, novaWeight: -0.5 } },
      resourceGroups: { 2101: { extraSpecs: { a: 1, b: true, c: "required" } } },
      domains: null,
    };
    const rendered = (await renderChart({ config }))["ConfigMap/berth"].data["berth.yaml"];
    t.strictSame(loadConfig(writeScratchFile(rendered)), loadConfig(writeScratchFile(config)));
  });

  await t.test("a changed configuration rolls the pods", async (t) => {
    const changedManifests = await renderChart({ config: { holds: { ttl: "5m" } } });
    t.notSame(
      getPodTemplate(changedManifests).metadata.annotations,
      getPodTemplate(defaultManifests).metadata.annotations,
    );
  });

  await t.test("invalid values are rejected with an error that names the key", async (t) => {
    const invalidCases = [
      [{ image: {} }, /image.repository is required/],
      [{ replicaCount: 3 }, /replicaCount/],
      [{ token: { existingsecret: "mine" } }, /existingsecret/],
      [{ config: { holds: { tll: "5m" } } }, /tll/],
      [{ config: { reconcile: { manage: ["slot"] } } }, /manage/],
      [{ config: { hosts: { source: "nova" } } }, /source/],
      [{ config: { hosts: { source: "openstack" } } }, /openstack.existingSecret is required/],
      [{ config: { holds: { hosts: 101 } } }, /hosts/],
      [{ config: { failover: { adopt: "yes" } } }, /adopt/],
      [{ networkPolicy: { from: [{ podSelector: { app: "nova" } }] } }, /podSelector/],
      [{ extraCA: { configMap: "a", secret: "b" } }, /not both/],
      [{ monitoring: { prometheusRule: { enabled: true, without: ["BerthUp"] } } }, /no alert BerthUp/],
    ];
    for (const [values, message] of invalidCases) await t.rejects(renderChart(values), message, JSON.stringify(values));
  });

  await t.test("the monitoring objects embed alerts.yaml and dashboard.json", async (t) => {
    const enabledValues = { enabled: true, labels: { release: "prometheus" } };
    const manifests = await renderChart({
      tls: { existingSecret: "certificate" },
      monitoring: {
        serviceMonitor: enabledValues,
        prometheusRule: { ...enabledValues, without: ["BerthNotCalled"] },
        dashboard: enabledValues,
      },
    });
    const [group] = readChartFile("files/alerts.yaml").groups;
    const rules = group.rules.filter(({ alert }) => alert !== "BerthNotCalled");
    t.strictSame(manifests["PrometheusRule/berth"].spec.groups, [{ ...group, rules }]);
    t.strictSame(
      JSON.parse(manifests["ConfigMap/berth-dashboard"].data["berth.json"]),
      readChartFile("files/dashboard.json"),
    );
    const { selector, endpoints } = manifests["ServiceMonitor/berth"].spec;
    t.has(manifests["Service/berth"].metadata.labels, selector.matchLabels);
    t.has(endpoints[0], {
      basicAuth: { password: { name: "berth-token", key: "token" } },
      port: manifests["Service/berth"].spec.ports[0].name,
      scheme: "https",
      tlsConfig: { serverName: "berth.default.svc" },
    });
    for (const name of ["ServiceMonitor/berth", "PrometheusRule/berth", "ConfigMap/berth-dashboard"])
      t.has(manifests[name].metadata.labels, enabledValues.labels, name);
  });
});

t.test("the installed chart", requirePrograms("helm", "etcd", "kube-apiserver"), async (t) => {
  const controlPlane = await ControlPlane.start({ crds: false });
  t.teardown(() => controlPlane.stop());
  const namespace = "scheduling";
  const CORE_API_PATH = `/api/v1/namespaces/${namespace}`;
  const NAMESPACE_LEASES_PATH = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`;
  const CRDS_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
  const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
  await controlPlane.sendRequest("POST", "/api/v1/namespaces", { metadata: { name: namespace, labels } });

  const port = await findUnusedPort();
  const applyRelease = (verb, values, targetNamespace = namespace) =>
    runHelm(
      [verb, "berth", CHART_DIRECTORY, `--namespace=${targetNamespace}`, ...createValuesArgs({ port, ...values })],
      controlPlane.writeKubeconfig(),
    );
  const getDeployment = () =>
    controlPlane.sendRequest("GET", `/apis/apps/v1/namespaces/${namespace}/deployments/berth`);
  const getStoredToken = async () => (await readSecret(controlPlane, namespace, "berth-token")).token;
  const getLease = () => controlPlane.sendRequest("GET", `${NAMESPACE_LEASES_PATH}/berth`);
  const isHold = ({ spec }) => spec.type === "InFlightReservation";

  const notes = await applyRelease("install");
  await runJob(controlPlane, namespace);
  const token = await getStoredToken();

  await t.test("it installs no CRD, and warns that the CRDs are missing", async (t) => {
    t.strictSame(await controlPlane.list(CRDS_PATH), []);
    t.match(notes, "no CRD for Hypervisor or Reservation");
    await controlPlane.installCrds();
    t.notMatch(await applyRelease("upgrade"), "WARNING");
  });

  await t.test("its pod meets the restricted security standard", async (t) => {
    const { spec } = (await getDeployment()).spec.template;
    const dryRunCreatePod = (pod) =>
      controlPlane.sendRequest("POST", `${CORE_API_PATH}/pods?dryRun=All`, { metadata: { name: "one" }, spec: pod });
    await t.resolves(dryRunCreatePod(spec));
    await t.rejects(
      dryRunCreatePod({ ...spec, securityContext: {} }),
      /PodSecurity/,
      "the namespace enforces the standard",
    );
  });

  await t.test("the ServiceAccount has every permission that two replicas need", async (t) => {
    await controlPlane.create(buildHost("h1"), buildHost("h2"));
    const manifest = await getDeployment();
    const [{ readinessProbe, livenessProbe }] = manifest.spec.template.spec.containers;
    const startReplica = async (ip, listen) => {
      const pod = Object.assign(await startPod(controlPlane, manifest, { ip, listen }), {
        sendRequest: createHttpClient(`http://${listen}`),
      });
      t.teardown(() => pod.stop());
      await waitUntil(
        async () => pod.code !== undefined || (await pod.sendRequest(readinessProbe.httpGet.path)).status === 200,
        120,
      );
      t.equal(pod.stderr, "", "the replica starts without errors");
      t.equal((await pod.sendRequest(livenessProbe.httpGet.path)).status, 200);
      return pod;
    };
    const leader = await startReplica("127.0.0.1", `127.0.0.1:${port}`);
    t.equal(
      (await getLease()).metadata.annotations["berth/url"],
      `http://127.0.0.1:${port}`,
      "the first replica holds the Lease",
    );
    const follower = await startReplica("::1", `127.0.0.1:${await findUnusedPort()}`);

    await controlPlane.create(buildCommittedSlot("slot", undefined, 4));
    t.match(
      await waitUntil(async () => (await controlPlane.getReservation("slot")).status?.host),
      /^h[12]$/,
      "the leader places a slot",
    );
    const [event] = await waitUntil(async () => {
      const events = await controlPlane.list(
        "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=slot",
      );
      return events.length > 0 && events;
    });
    t.equal(event.reason, "Placed", "the leader writes an Event");

    const url = new URL(/external_scheduler_api_url = (\S+)/.exec(notes)[1]);
    t.equal(url.href, `http://berth.${namespace}.svc:${port}/scheduler`, "Nova's URL has no token");
    const [, machine, login] = /machine (\S+) login (\S+) password TOKEN/.exec(notes);
    t.equal(machine, url.hostname);
    const authorization = `Basic ${btoa(`${login}:${token}`)}`;
    t.equal((await follower.sendRequest(url.pathname, buildNovaBody(["h1"]))).status, 401);
    const response = await follower.sendRequest(url.pathname, buildNovaBody(["h1"], { vm: 1 }), { authorization });
    t.strictSame(response.json, { hosts: ["h1"] }, "the lines for nova.conf and .netrc work");
    t.match((await follower.sendRequest("/metrics")).text, 'berth_forwards_total{result="answered"} 1');
    t.match((await leader.exec("berth", "decisions")).stdout, toUuid(1), "a command in the pod needs no flags");

    const storedHold = await waitUntil(async () => (await controlPlane.list(RESERVATIONS_PATH)).find(isHold));
    t.equal(storedHold.spec.inFlightReservation.vmID, toUuid(1), "the leader stores a hold");
    await controlPlane.patchStatus(buildHost("h1", { vms: { 1: 4 } }));
    await t.resolves(
      waitUntil(async () => !(await controlPlane.list(RESERVATIONS_PATH)).some(isHold)),
      "the leader deletes the hold when the VM lands",
    );

    const contractArgs = ["--project=p", "--zone=az-a", "--count=1", "--cpu=1", "--memory=1Gi", "--resource-group=g"];
    for (const args of [contractArgs, ["--until=2099-01-01"], ["--end"]])
      t.match(
        await leader.exec("berth", "commit", "acme", ...args),
        { code: 0 },
        `berth commit ${args[0]} is permitted`,
      );

    t.equal((await leader.stop("SIGTERM")).code, 0, "the signal reaches Berth, not a shell");
    const advertisedUrl = await waitUntil(async () => {
      const currentUrl = (await getLease()).metadata.annotations["berth/url"];
      return currentUrl !== `http://127.0.0.1:${port}` && currentUrl;
    }, 60);
    t.equal(advertisedUrl, `http://[::1]:${port}`, "the follower acquires the Lease and advertises its IPv6 address");
    await follower.stop("SIGTERM");
    t.notMatch(leader.stdout + follower.stdout, /answered 403/, "no request was forbidden");
  });

  await t.test("the ServiceAccount has no other permissions", async (t) => {
    const serviceAccountToken = await createServiceAccountToken(controlPlane, namespace, "berth");
    t.equal(await fetchResponseStatus(controlPlane, serviceAccountToken, "GET", HYPERVISORS_PATH), 200);
    const forbiddenRequests = [
      ["POST", HYPERVISORS_PATH],
      ["PATCH", `${HYPERVISORS_PATH}/h1`],
      ["PATCH", `${HYPERVISORS_PATH}/h1/status`],
      ["DELETE", `${HYPERVISORS_PATH}/h1`],
      ["PUT", `${RESERVATIONS_PATH}/slot`],
      ["DELETE", RESERVATIONS_PATH],
      ["DELETE", COMMITMENTS_PATH],
      ["GET", `${CORE_API_PATH}/secrets/berth-token`],
      ["POST", `${CORE_API_PATH}/secrets`],
      ["GET", `${CORE_API_PATH}/configmaps/berth`],
      ["GET", `${CORE_API_PATH}/pods`],
      ["POST", `${CORE_API_PATH}/events`],
      ["GET", "/api/v1/namespaces/default/events"],
      ["PUT", `${NAMESPACE_LEASES_PATH}/another`],
      ["DELETE", `${NAMESPACE_LEASES_PATH}/berth`],
      ["POST", LEASES_PATH],
      ["PATCH", `${CRDS_PATH}/reservations.cortex.cloud`],
    ];
    for (const [method, path] of forbiddenRequests)
      t.equal(await fetchResponseStatus(controlPlane, serviceAccountToken, method, path), 403, `${method} ${path}`);
  });

  await t.test("with hosts.source: openstack, the ServiceAccount can write Hypervisors", async (t) => {
    const openstack = await ComputeOpenStackServer.start();
    t.teardown(() => openstack.stop());
    openstack.addHost("mirrored");
    await controlPlane.sendRequest("POST", `${CORE_API_PATH}/secrets`, {
      metadata: { name: "berth-openstack" },
      stringData: openstack.env,
    });
    const documentedArgs = ["--reuse-values", "-f", writeScratchFile(getManualCodeBlock("yaml"))];
    await runHelm(
      ["upgrade", "berth", CHART_DIRECTORY, `--namespace=${namespace}`, ...documentedArgs],
      controlPlane.writeKubeconfig(),
    );
    const pod = await startPod(controlPlane, await getDeployment(), { ip: "127.0.0.1", listen: `127.0.0.1:${port}` });
    t.teardown(() => pod.stop("SIGTERM"));
    const path = `${HYPERVISORS_PATH}/mirrored`;
    t.equal((await waitUntil(async () => (await controlPlane.sendRequest("GET", path)).status, 120)).numInstances, 0);
    const serviceAccountToken = await createServiceAccountToken(controlPlane, namespace, "berth");
    t.not(await fetchResponseStatus(controlPlane, serviceAccountToken, "PATCH", path), 403);
    t.equal(await fetchResponseStatus(controlPlane, serviceAccountToken, "DELETE", path), 200);
    t.equal(await fetchResponseStatus(controlPlane, serviceAccountToken, "DELETE", HYPERVISORS_PATH), 403);
  });

  await t.test("TLS, OpenStack credentials and a CA reach Berth", async (t) => {
    // The API server's certificate is valid for 127.0.0.1, so Keystone and Berth can reuse it.
    const [cert, key] = [controlPlane.caFile, controlPlane.caFile.replace(/crt$/, "key")].map((path) =>
      readFileSync(path, "utf8"),
    );
    const logins = [];
    const keystone = createServer({ cert, key }, async (request, response) => {
      logins.push(JSON.parse(Buffer.concat(await request.toArray())));
      response.writeHead(401).end();
    }).listen(0, "127.0.0.1");
    await once(keystone, "listening");
    t.teardown(() => keystone.close());
    const secrets = {
      certificate: { "tls.crt": cert, "tls.key": key },
      keystone: {
        OS_AUTH_URL: `https://127.0.0.1:${keystone.address().port}`,
        OS_APPLICATION_CREDENTIAL_ID: "berth",
        OS_APPLICATION_CREDENTIAL_SECRET: "secret",
      },
    };
    for (const [name, stringData] of Object.entries(secrets))
      await controlPlane.sendRequest("POST", `${CORE_API_PATH}/secrets`, { metadata: { name }, stringData });
    await controlPlane.sendRequest("POST", `${CORE_API_PATH}/configmaps`, {
      metadata: { name: "trust" },
      data: { "bundle.pem": cert },
    });
    const upgradeNotes = await applyRelease("upgrade", {
      tls: { existingSecret: "certificate" },
      openstack: { existingSecret: "keystone" },
      extraCA: { configMap: "trust", key: "bundle.pem" },
      config: { hosts: { headroom: { cpu: 2 } } },
    });
    t.match(upgradeNotes, "external_scheduler_api_url = https://");
    const pod = await startPod(controlPlane, await getDeployment(), { ip: "127.0.0.1", listen: `127.0.0.1:${port}` });
    t.teardown(() => pod.stop());
    t.has(await waitUntil(() => logins[0], 120), { auth: { identity: { application_credential: { id: "berth" } } } });
    const url = `https://127.0.0.1:${port}`;
    await t.resolves(waitUntil(async () => (await getLease()).metadata.annotations["berth/url"] === url));
    const { stdout } = await pod.exec("berth", "hosts", "h2", "--output=json", `--url=${url}`);
    t.equal(JSON.parse(stdout).capacity.cpu, 14, "the configured headroom is applied");
  });

  await t.test("the token survives upgrades, rollbacks and reinstalling", async (t) => {
    t.match(token, /^[A-Za-z0-9]{48}$/, "the token needs no quoting in .netrc");
    t.notMatch(notes, token, "the release notes do not contain the token");
    await applyRelease("upgrade", { replicas: 3 });
    t.equal((await getDeployment()).spec.replicas, 3);
    t.equal(await getStoredToken(), token);

    const rotatedTokens = `next\n${token}`;
    await controlPlane.sendRequest("PATCH", `${CORE_API_PATH}/secrets/berth-token`, {
      stringData: { token: rotatedTokens },
    });
    await applyRelease("upgrade");
    t.equal(await getStoredToken(), rotatedTokens, "an upgrade preserves a rotated token");
    await runHelm(["rollback", "berth", "1", `--namespace=${namespace}`], controlPlane.writeKubeconfig());
    t.equal(await getStoredToken(), rotatedTokens);

    await t.rejects(applyRelease("install", {}, "default"), /berth-\w+.* exists/, "a second release is rejected");
    await runHelm(["uninstall", "berth", `--namespace=${namespace}`], controlPlane.writeKubeconfig());
    await t.rejects(getDeployment(), { status: 404 });
    t.equal((await controlPlane.list(CRDS_PATH)).length, 3, "uninstalling keeps the CRDs");
    t.ok(await controlPlane.getReservation("slot"), "uninstalling keeps the reservations");
    await applyRelease("install");
    t.equal((await runJob(controlPlane, namespace)).code, 0);
    t.equal(await getStoredToken(), rotatedTokens);
  });
});
