// Runs three replicas under constant load on a real API server, and injects overlapping faults.
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Random } from "#berth/util/random.ts";
import { ControlPlane, LEASES_PATH } from "../../test/support/control-plane.js";
import { FaultProxy } from "../../test/support/fault-proxy.js";
import {
  BERTH_PATH,
  createHttpClient,
  findUnusedPort,
  startProcess,
  waitUntil,
  writeScratchFile,
} from "../../test/support/process.js";
import { TcpProxy } from "../../test/support/tcp-proxy.js";
import { ChaosRegion } from "./region.js";

const REQUEST_INTERVAL_MS = 150;
const VM_UPDATE_INTERVAL_MS = 300;
const FAULT_INTERVAL_MS = 5000;
const RECOVERY_TIMEOUT_SECONDS = 300;

const options = { faults: { type: "string", default: "50" }, seed: { type: "string", default: "1" } };
const { values: flags } = parseArgs({ options });
const random = new Random(Number(flags.seed));
const configFile = writeScratchFile({ reconcile: { missingGrace: "1s", repairGrace: "1h" } });

const controlPlane = await ControlPlane.start();
const region = new ChaosRegion(controlPlane);
await region.createObjects();

/** It connects to the API server through `apiProxy` and then `faultProxy`. Its peers connect through `peerProxy`. */
class ReplicaProcess {
  /** Whether scheduling requests are sent to it. */
  isServing = false;
  /** How often it was killed or suspended. A request that was in flight at such a time is allowed to fail. */
  interruptionCount = 0;

  static async create() {
    const faultProxy = await FaultProxy.start(controlPlane);
    const port = await findUnusedPort();
    const apiProxy = await TcpProxy.start(faultProxy.port);
    const peerProxy = await TcpProxy.start(port);
    const url = `http://127.0.0.1:${port}`;
    return Object.assign(new ReplicaProcess(), { faultProxy, apiProxy, peerProxy, port, url }).start();
  }

  /** A restart uses the same address. */
  async start() {
    const sourceFlags = [
      "--kubeconfig",
      controlPlane.writeKubeconfig({ port: this.apiProxy.port }),
      "--config",
      configFile,
    ];
    const listenFlags = [
      "--listen",
      `127.0.0.1:${this.port}`,
      "--advertise",
      `http://127.0.0.1:${this.peerProxy.port}`,
    ];
    this.process = startProcess(process.execPath, [BERTH_PATH, "serve", ...sourceFlags, ...listenFlags]);
    this.process.exited.then(({ child, code, stderr }) => {
      if (!child.killed || code === 1)
        throw new Error(`replica ${this.url} exited unexpectedly with ${code}:\n${stderr}`);
    });
    await waitUntil(async () => (await createHttpClient(this.url)("/readyz")).status === 200, RECOVERY_TIMEOUT_SECONDS);
    return Object.assign(this, { isServing: true });
  }
}

const replicas = [await ReplicaProcess.create(), await ReplicaProcess.create(), await ReplicaProcess.create()];
const getServingReplicas = () => replicas.filter(({ isServing }) => isServing);
const sleepForFaultDuration = () => sleep(4000 + random.nextInteger(12_000));
const isReservationWrite = ({ method, url }) => method !== "GET" && url.includes("reservations");

/** The rules that the `faultProxy` of every replica applies now. The results of overlapping rules are merged. */
const activeRules = new Set();
for (const { faultProxy } of replicas)
  faultProxy.getFault = (request) => Object.assign({}, ...activeRules.values().map((rule) => rule(request)));

async function applyRuleTemporarily(rule) {
  activeRules.add(rule);
  await sleepForFaultDuration();
  activeRules.delete(rule);
}

async function cutTemporarily(proxy) {
  proxy.cut();
  await sleepForFaultDuration();
  proxy.isAccepting = true;
}

/** These faults make a replica unavailable. `injectFault` keeps at least one replica serving. */
const PROCESS_FAULTS = {
  async SIGKILL(replica) {
    replica.interruptionCount++;
    await replica.process.stop("SIGKILL");
    await replica.start();
  },
  async "SIGTERM under load"(replica) {
    // Requests in flight must still get a response. The delay models the removal of the endpoint from a Service.
    await sleep(100);
    const { code } = await replica.process.stop("SIGTERM");
    if (code !== 0) console.log(`ERROR (${++region.counters.errors}): replica ${replica.url} exited with ${code}`);
    await replica.start();
  },
  async SIGSTOP(replica) {
    replica.interruptionCount++;
    replica.process.child.kill("SIGSTOP");
    await sleepForFaultDuration();
    replica.process.child.kill("SIGCONT");
    replica.isServing = true;
  },
};

const NETWORK_FAULTS = {
  "partition from the API server": ({ apiProxy }) => cutTemporarily(apiProxy),
  "partition from peers": ({ peerProxy }) => cutTemporarily(peerProxy),
  async "open connections drop all data"({ apiProxy, peerProxy }) {
    apiProxy.dropTraffic();
    peerProxy.dropTraffic();
  },
  "429 for a third of all API requests": () =>
    applyRuleTemporarily(() => (random.nextBoolean(1 / 3) ? { status: 429 } : {})),
  "slow writes": () =>
    applyRuleTemporarily((request) =>
      isReservationWrite(request) ? { requestDelayMs: 200 + random.nextInteger(600) } : {},
    ),
};

const CONTROL_PLANE_FAULTS = {
  async "API server crash"() {
    await controlPlane.apiServer.stop();
    await sleep(2000);
    await controlPlane.startApiServer();
  },
  async "etcd restore from a backup"() {
    const backedUpAt = performance.now();
    const backupDirectory = controlPlane.createBackup();
    await sleep(3000);
    region.onRestoreStarted(backedUpAt);
    await controlPlane.restore(backupDirectory);
    region.onRestoreFinished();
  },
};

const FAULTS = { ...PROCESS_FAULTS, ...NETWORK_FAULTS, ...CONTROL_PLANE_FAULTS };
const activeFaults = new Set();

/** Chooses the leader with a probability of one half, and otherwise any serving replica. */
async function chooseReplica() {
  const leases = await controlPlane.list(LEASES_PATH).catch(() => []);
  const servingReplicas = getServingReplicas();
  const leader = servingReplicas.find(({ peerProxy }) =>
    leases[0]?.metadata.annotations["berth/url"].endsWith(`:${peerProxy.port}`),
  );
  return leader && random.nextBoolean(0.5) ? leader : random.pickItem(servingReplicas);
}

async function injectFault(name, faultNumber) {
  if (name in PROCESS_FAULTS) await waitUntil(() => getServingReplicas().length > 1, RECOVERY_TIMEOUT_SECONDS);
  if (name in CONTROL_PLANE_FAULTS)
    await waitUntil(
      () => !activeFaults.values().some((fault) => fault.name in CONTROL_PLANE_FAULTS),
      RECOVERY_TIMEOUT_SECONDS,
    );
  const replica = await chooseReplica();
  if (name in PROCESS_FAULTS) replica.isServing = false;
  console.log(`${faultNumber}. ${name} (${activeFaults.size} active); counters:`, JSON.stringify(region.counters));
  const fault = { name, completion: FAULTS[name](replica).finally(() => activeFaults.delete(fault)) };
  activeFaults.add(fault);
}

let isRunning = true;
const pendingRequests = new Set();
async function repeatWhileRunning(intervalMs, task) {
  for (; isRunning; await sleep(intervalMs)) await task();
}
const loops = [
  repeatWhileRunning(REQUEST_INTERVAL_MS, () => {
    for (const replica of getServingReplicas()) {
      const request = region.scheduleVm(replica).finally(() => pendingRequests.delete(request));
      pendingRequests.add(request);
    }
  }),
  // `updateVms` fails while the API server is down.
  repeatWhileRunning(VM_UPDATE_INTERVAL_MS, () => region.updateVms().catch(() => {})),
];

const queuedFaultNames = [];
for (let faultNumber = 1; faultNumber <= Number(flags.faults); faultNumber++) {
  if (queuedFaultNames.length === 0) queuedFaultNames.push(...random.shuffleItems(Object.keys(FAULTS)));
  await sleep(FAULT_INTERVAL_MS);
  await injectFault(queuedFaultNames.pop(), faultNumber);
}
await Promise.all(activeFaults.values().map(({ completion }) => completion));
await sleep(FAULT_INTERVAL_MS);
isRunning = false;
await Promise.all([...loops, ...pendingRequests]);

const { responses, holds, unpersisted, errors, lostHolds, doubleAllocations, exemptAllocations } = region.counters;
console.log(`
${flags.faults} faults, ${responses} responses, ${holds} with a hold, ${unpersisted} unpersisted
errors at clients of uninterrupted replicas: ${errors}
holds that were acknowledged as stored, and then lost: ${lostHolds}
double allocations: ${doubleAllocations}, and ${exemptAllocations} more that the guarantee exempts`);
process.exit(errors + lostHolds + doubleAllocations > 0 ? 1 : 0);
