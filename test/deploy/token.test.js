import t from "tap";
import { ControlPlane } from "../support/control-plane.js";
import { runBerth } from "../support/process.js";
import { requirePrograms } from "../support/tools.js";
import { CHART_DIRECTORY, createValuesArgs, renderChart, runHelm } from "./helm.js";
import { createServiceAccountToken, fetchResponseStatus, listJobs, readSecret, runJob } from "./pod.js";

const findJob = (manifests) => Object.values(manifests).find(({ kind }) => kind === "Job");

t.test("rendered without a cluster", requirePrograms("helm"), async (t) => {
  const defaultManifests = await renderChart();

  await t.test("the output is deterministic, and has no Secret and no hook", async (t) => {
    t.strictSame(await renderChart(), defaultManifests);
    t.notMatch(JSON.stringify(defaultManifests), /"kind":"Secret"|helm.sh\/hook/);
  });

  await t.test("the Service does not select the Job's pod", async (t) => {
    const { labels } = findJob(await renderChart({ podLabels: { team: "compute" } })).spec.template.metadata;
    t.notHas(labels, defaultManifests["Service/berth"].spec.selector);
    t.equal(labels.team, "compute");
  });

  await t.test("the Job gets a new name exactly when its pod changes", async (t) => {
    const renderJobName = async (values) => findJob(await renderChart(values)).metadata.name;
    t.equal(await renderJobName({ replicas: 3 }), findJob(defaultManifests).metadata.name);
    t.not(await renderJobName({ image: { repository: "another" } }), findJob(defaultManifests).metadata.name);
    t.ok((await renderJobName({ name: "n".repeat(50) })).length <= 63, "the name is a valid label value");
  });

  await t.test("with existing Secrets, neither the Job nor its RBAC objects are rendered", async (t) => {
    const manifests = await renderChart({ token: { existingSecret: "mine" }, adminToken: { existingSecret: "admin" } });
    t.strictSame(
      Object.keys(manifests).filter((name) => name.includes("token")),
      [],
    );
    const { volumes } = manifests["Deployment/berth"].spec.template.spec;
    t.equal(volumes.find(({ name }) => name === "token").secret.secretName, "mine");
  });
});

t.test("on a cluster", requirePrograms("helm", "etcd", "kube-apiserver"), async (t) => {
  const controlPlane = await ControlPlane.start({ crds: false });
  t.teardown(() => controlPlane.stop());
  const namespace = "scheduling";
  const CORE_API_PATH = `/api/v1/namespaces/${namespace}`;
  const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
  await controlPlane.sendRequest("POST", "/api/v1/namespaces", { metadata: { name: namespace, labels } });
  const runHelmInNamespace = (...args) =>
    runHelm([...args, `--namespace=${namespace}`], controlPlane.writeKubeconfig());
  const applyRelease = (verb, values) =>
    runHelmInNamespace(verb, "berth", CHART_DIRECTORY, ...createValuesArgs(values));
  const getStoredToken = async () => (await readSecret(controlPlane, namespace, "berth-token")).token;
  const getJobName = async () => (await listJobs(controlPlane, namespace))[0].metadata.name;

  await t.test("an existing token survives an upgrade", async (t) => {
    await controlPlane.sendRequest("POST", `${CORE_API_PATH}/secrets`, {
      metadata: { name: "berth-token" },
      stringData: { token: "existing" },
    });
    await applyRelease("install");
    t.has(await runJob(controlPlane, namespace), {
      code: 0,
      stdout:
        "The Secret scheduling/berth-token exists, and stays as it is.\nCreated the Secret scheduling/berth-admin-token.\n",
    });
    await applyRelease("upgrade");
    t.equal(await getStoredToken(), "existing");
  });

  await t.test("an upgrade to another image replaces the Job", async (t) => {
    await applyRelease("upgrade");
    const previousJobName = await getJobName();
    await applyRelease("upgrade", { image: { repository: "berth", tag: "next" } });
    t.not(await getJobName(), previousJobName);
    t.equal((await runJob(controlPlane, namespace)).code, 0);
  });

  await t.test(
    "an upgrade recreates a deleted Secret, and exactly one of four concurrent Jobs creates it",
    async (t) => {
      await applyRelease("upgrade");
      const previousJobName = await getJobName();
      const previousToken = await getStoredToken();
      await controlPlane.sendRequest("DELETE", `${CORE_API_PATH}/secrets/berth-token`);
      await applyRelease("upgrade");
      t.not(await getJobName(), previousJobName);
      const jobResults = await Promise.all(Array.from({ length: 4 }, () => runJob(controlPlane, namespace)));
      t.strictSame(
        jobResults.map(({ code }) => code),
        [0, 0, 0, 0],
      );
      t.equal(jobResults.filter(({ stdout }) => stdout.startsWith("Created")).length, 1);
      const token = await getStoredToken();
      t.match(token, /^[0-9a-f]{48}$/);
      t.not(token, previousToken);
      t.notMatch(jobResults.map(({ stdout, stderr }) => stdout + stderr).join(), token, "no Job prints the token");
      const { metadata } = await controlPlane.sendRequest("GET", `${CORE_API_PATH}/secrets/berth-token`);
      t.equal(metadata.ownerReferences, undefined);
      t.strictSame(metadata.labels, { "app.kubernetes.io/name": "berth" });
    },
  );

  await t.test("the Job's pod meets the restricted standard, and can only create Secrets", async (t) => {
    const [{ spec }] = await listJobs(controlPlane, namespace);
    const pod = { metadata: { name: "one" }, spec: spec.template.spec };
    await t.resolves(controlPlane.sendRequest("POST", `${CORE_API_PATH}/pods?dryRun=All`, pod));
    const serviceAccountToken = await createServiceAccountToken(controlPlane, namespace, pod.spec.serviceAccountName);
    for (const [method, path] of [
      ...["GET", "PUT", "PATCH", "DELETE"].map((method) => [method, `${CORE_API_PATH}/secrets/berth-token`]),
      ["GET", `${CORE_API_PATH}/secrets`],
      ["POST", "/api/v1/namespaces/default/secrets"],
    ])
      t.equal(await fetchResponseStatus(controlPlane, serviceAccountToken, method, path), 403, `${method} ${path}`);
  });

  await t.test("create-token reports each failure in one line on stderr", async (t) => {
    const user = { token: await createServiceAccountToken(controlPlane, namespace, "berth") };
    for (const [args, stderr] of [
      [[], /^berth: give exactly one of --kubeconfig FILE and --in-cluster\n$/],
      [
        ["--kubeconfig", controlPlane.writeKubeconfig({ user })],
        /^berth: .* default\/mine: the API server answered 403: secrets is forbidden.*\n$/,
      ],
      [
        ["--kubeconfig", controlPlane.writeKubeconfig(), "--namespace=none"],
        /^berth: .* answered 404: namespaces "none" not found\n$/,
      ],
    ])
      t.match(await runBerth(["create-token", "mine", ...args]), { code: 2, stderr });
  });

  await t.test("uninstalling keeps the Secret, and deletes the Job and its Role", async (t) => {
    const token = await getStoredToken();
    await runHelmInNamespace("uninstall", "berth");
    const roles = await controlPlane.list(`/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}/roles`);
    t.strictSame(
      { token: await getStoredToken(), jobs: await listJobs(controlPlane, namespace), roles },
      { token, jobs: [], roles: [] },
    );
  });
});
