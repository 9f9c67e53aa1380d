// A fake kubelet: runs the container of a Deployment or Job as a local process, with its command, environment variables
// and volumes.
import { mkdirSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { Agent, fetch } from "undici";
import { BERTH_PATH, SCRATCH_DIRECTORY, startProcess } from "../support/process.js";

const decodeSecretData = ({ data }) =>
  Object.fromEntries(Object.entries(data).map(([key, value]) => [key, Buffer.from(value, "base64").toString()]));

export const readSecret = async (controlPlane, namespace, name) =>
  decodeSecretData(await controlPlane.sendRequest("GET", `/api/v1/namespaces/${namespace}/secrets/${name}`));

export async function createServiceAccountToken(controlPlane, namespace, name) {
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`;
  return (await controlPlane.sendRequest("POST", path, { spec: {} })).status.token;
}

/** Sends a request to the API server with the bearer `token`, and returns the HTTP status. */
export async function fetchResponseStatus(controlPlane, token, method, path) {
  const dispatcher = new Agent({ connect: { ca: readFileSync(controlPlane.caFile) } });
  const headers = { authorization: `Bearer ${token}` };
  const { status } = await fetch(`https://127.0.0.1:${controlPlane.port}${path}`, { method, headers, dispatcher });
  await dispatcher.destroy();
  return status;
}

async function readVolumeFiles(controlPlane, namespace, { secret, configMap }) {
  const data = secret
    ? await readSecret(controlPlane, namespace, secret.secretName)
    : (await controlPlane.sendRequest("GET", `/api/v1/namespaces/${namespace}/configmaps/${configMap.name}`)).data;
  const { items } = secret ?? configMap;
  return items ? Object.fromEntries(items.map(({ key, path }) => [path, data[key]])) : data;
}

/** Runs `workload` as specified, except that `listen` overrides `--listen` to keep the process on loopback. */
export async function startPod(controlPlane, workload, { ip, listen } = {}) {
  const { namespace } = workload.metadata;
  const { containers, volumes, serviceAccountName } = workload.spec.template.spec;
  const [container] = containers;
  const rootDirectory = mkdtempSync(join(SCRATCH_DIRECTORY, "pod-"));
  const mountFiles = (directory, files) => {
    mkdirSync(join(rootDirectory, directory), { recursive: true });
    for (const [name, text] of Object.entries(files)) writeFileSync(join(rootDirectory, directory, name), text);
  };
  for (const { name, mountPath } of container.volumeMounts ?? []) {
    const volume = volumes.find((candidate) => candidate.name === name);
    mountFiles(mountPath, await readVolumeFiles(controlPlane, namespace, volume));
  }
  const token = await createServiceAccountToken(controlPlane, namespace, serviceAccountName);
  mountFiles("/var/run/secrets/kubernetes.io/serviceaccount", {
    token,
    namespace,
    "ca.crt": readFileSync(controlPlane.caFile),
  });
  symlinkSync(BERTH_PATH, join(rootDirectory, "berth"));

  const prefixAbsolutePath = (text) => text.replace(/(^|=)\//, `$1${rootDirectory}/`);
  const env = {
    PATH: [rootDirectory, dirname(process.execPath), process.env.PATH].join(delimiter),
    KUBERNETES_SERVICE_HOST: "127.0.0.1",
    KUBERNETES_SERVICE_PORT: String(controlPlane.port),
    NODE_OPTIONS: `--import=${new URL("pod-root.js", import.meta.url)}`,
    POD_ROOT: rootDirectory,
  };
  for (const { secretRef } of container.envFrom ?? [])
    Object.assign(env, await readSecret(controlPlane, namespace, secretRef.name));
  for (const { name, value, valueFrom } of container.env ?? [])
    env[name] = valueFrom ? { "status.podIP": ip }[valueFrom.fieldRef.fieldPath] : prefixAbsolutePath(value);

  const [command, ...args] = [
    ...container.command,
    ...container.args.map(prefixAbsolutePath),
    ...(listen ? [`--listen=${listen}`] : []),
  ];
  const pod = startProcess(command, args, { env });
  return Object.assign(pod, { exec: (name, ...execArgs) => startProcess(name, execArgs, { env }).exited });
}

export const listJobs = (controlPlane, namespace) => controlPlane.list(`/apis/batch/v1/namespaces/${namespace}/jobs`);

/** Runs the only Job in `namespace` to completion. */
export async function runJob(controlPlane, namespace) {
  const jobs = await listJobs(controlPlane, namespace);
  if (jobs.length !== 1) throw new Error(`expected 1 Job in namespace "${namespace}", found ${jobs.length}`);
  return (await startPod(controlPlane, jobs[0])).exited;
}
