// A real etcd and kube-apiserver on loopback.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { cpSync, mkdtempSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { Agent, request } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import * as yaml from "js-yaml";
import { findUnusedPort, SCRATCH_DIRECTORY, startProcess, waitUntil, writeScratchFile } from "./process.js";
import { findProgram, requirePrograms } from "./tools.js";

export const requireControlPlane = () => requirePrograms("etcd", "kube-apiserver");

export const HYPERVISORS_PATH = "/apis/kvm.cloud.sap/v1/hypervisors";
export const RESERVATIONS_PATH = "/apis/cortex.cloud/v1alpha1/reservations";
export const COMMITMENTS_PATH = "/apis/berth.cloud/v1alpha1/commitments";
export const LEASES_PATH = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
const CONFIG_MAPS = "/api/v1/namespaces/default/configmaps";
const CRD_DIRECTORY = new URL("../../deploy/crds/", import.meta.url);

const formatFlags = (values) => Object.entries(values).map(([name, value]) => `--${name}=${value}`);
const getCollectionPath = ({ kind }) =>
  ({ Hypervisor: HYPERVISORS_PATH, Commitment: COMMITMENTS_PATH })[kind] ?? RESERVATIONS_PATH;

export class ControlPlane {
  token = randomUUID();
  agent = new Agent({ keepAlive: true, timeout: 5000 });
  directory = mkdtempSync(join(SCRATCH_DIRECTORY, "cluster-"));
  /** The API server's certificate, which is also its CA. */
  caFile = join(this.directory, "apiserver.crt");

  /** With `crds: false` it starts without Berth's CRDs. */
  static async start({ crds = true } = {}) {
    const controlPlane = new ControlPlane();
    const [clientUrl, peerUrl] = [
      `http://127.0.0.1:${await findUnusedPort()}`,
      `http://127.0.0.1:${await findUnusedPort()}`,
    ];
    controlPlane.port = await findUnusedPort();
    const etcdFlags = {
      "data-dir": join(controlPlane.directory, "etcd"),
      "listen-client-urls": clientUrl,
      "advertise-client-urls": clientUrl,
      "listen-peer-urls": peerUrl,
    };
    controlPlane.etcdFlags = formatFlags(etcdFlags);
    controlPlane.etcd = startProcess(findProgram("etcd"), controlPlane.etcdFlags);
    const signingKeyFile = writeScratchFile(
      generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({ type: "sec1", format: "pem" }),
    );
    controlPlane.flags = formatFlags({
      "etcd-servers": clientUrl,
      "secure-port": controlPlane.port,
      "bind-address": "127.0.0.1",
      "advertise-address": "127.0.0.1",
      "endpoint-reconciler-type": "none",
      "cert-dir": controlPlane.directory,
      "authorization-mode": "RBAC",
      "token-auth-file": writeScratchFile(`${controlPlane.token},tester,tester,system:masters\n`),
      "service-account-issuer": "https://127.0.0.1",
      "service-account-key-file": signingKeyFile,
      "service-account-signing-key-file": signingKeyFile,
      "service-cluster-ip-range": "10.96.0.0/24",
    });
    await controlPlane.startApiServer();
    if (crds) await controlPlane.installCrds();
    return controlPlane;
  }

  async startApiServer() {
    this.apiServer = startProcess(findProgram("kube-apiserver"), this.flags);
    await waitUntil(
      () => this.apiServer.code !== undefined || this.sendRequest("GET", "/api/v1/namespaces/default"),
      120,
    );
    if (this.apiServer.code !== undefined)
      throw new Error(`kube-apiserver exited with ${this.apiServer.code}: ${this.apiServer.stderr.slice(-500)}`);
  }

  /** Makes a crash-consistent copy of etcd's data directory, and returns its path. */
  createBackup() {
    const backupDirectory = join(mkdtempSync(join(this.directory, "backup-")), "etcd");
    this.etcd.child.kill("SIGSTOP");
    cpSync(join(this.directory, "etcd"), backupDirectory, { recursive: true });
    this.etcd.child.kill("SIGCONT");
    return backupDirectory;
  }

  /** Restarts etcd and the API server from a backup. Resource versions go back to those of the backup. */
  async restore(backupDirectory) {
    await Promise.all([this.apiServer.stop(), this.etcd.stop()]);
    rmSync(join(this.directory, "etcd"), { recursive: true });
    renameSync(backupDirectory, join(this.directory, "etcd"));
    this.etcd = startProcess(findProgram("etcd"), this.etcdFlags);
    await this.startApiServer();
  }

  async installCrds(fileNames = readdirSync(CRD_DIRECTORY)) {
    for (const name of fileNames) {
      const crd = yaml.load(readFileSync(new URL(name, CRD_DIRECTORY), "utf8"));
      await this.sendRequest("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd);
      await waitUntil(() => this.list(getCollectionPath(crd.spec.names)));
    }
  }

  /** Sends a request as an administrator. A failure throws an error with `status`. PATCH is a merge patch. */
  async sendRequest(method, path, body) {
    const contentType = method === "PATCH" ? "application/merge-patch+json" : "application/json";
    const headers = { authorization: `Bearer ${this.token}`, "content-type": contentType };
    const options = { method, headers, agent: this.agent, ca: readFileSync(this.caFile) };
    const clientRequest = request(`https://127.0.0.1:${this.port}${path}`, options).end(body && JSON.stringify(body));
    const [response] = await once(clientRequest, "response");
    const [status, responseBody] = [response.statusCode, await text(response)];
    if (status >= 300)
      throw Object.assign(new Error(`${method} ${path}: ${status} ${responseBody.slice(0, 500)}`), { status });
    return JSON.parse(responseBody);
  }

  async list(collection) {
    return (await this.sendRequest("GET", collection)).items;
  }

  getReservation(name) {
    return this.sendRequest("GET", `${RESERVATIONS_PATH}/${name}`);
  }

  /** Creates Hypervisors, Reservations and Commitments, including their status. */
  async create(...manifests) {
    for (const manifest of manifests) {
      await this.sendRequest("POST", getCollectionPath(manifest), manifest);
      if (manifest.status) await this.patchStatus(manifest);
    }
  }

  patchStatus(manifest) {
    return this.sendRequest("PATCH", `${getCollectionPath(manifest)}/${manifest.metadata.name}/status`, {
      status: manifest.status,
    });
  }

  async clear() {
    for (const collection of [COMMITMENTS_PATH, HYPERVISORS_PATH, RESERVATIONS_PATH, LEASES_PATH, CONFIG_MAPS])
      await this.sendRequest("DELETE", collection);
  }

  /** Writes a kubeconfig, for the administrator unless another `user` is given. */
  writeKubeconfig({ port = this.port, user = { token: this.token }, namespace = "default" } = {}) {
    return writeScratchFile({
      "current-context": "test",
      contexts: [{ name: "test", context: { cluster: "test", user: "test", namespace } }],
      clusters: [
        { name: "test", cluster: { server: `https://127.0.0.1:${port}`, "certificate-authority": this.caFile } },
      ],
      users: [{ name: "test", user }],
    });
  }

  async stop() {
    this.agent.destroy();
    await Promise.all([this.apiServer.stop(), this.etcd.stop()]);
  }
}
