// `hosts.source: openstack`, with a fake OpenStack and a real API server. MIRROR_HOSTS sets the number of hosts.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { get } from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { ComputeOpenStackServer } from "../test/support/compute-cloud.js";
import { ControlPlane, HYPERVISORS_PATH } from "../test/support/control-plane.js";
import { toUuid } from "../test/support/manifests.js";
import { waitUntil } from "../test/support/process.js";
import { formatSeconds, measureUsage, toMib } from "./measure.js";
import { VMS_PER_HOST } from "./regions.js";
import { getMetric, pollUntil, startBerthServer, stopAllServers, sumSamples } from "./servers.js";

const HOST_COUNT = Number(process.env.MIRROR_HOSTS ?? 1000);
const VM_COUNT = VMS_PER_HOST * HOST_COUNT;
/** The default is long enough to include one list of the compute nodes. */
const IDLE_DURATION_SECONDS = Number(process.env.MIRROR_SECONDS ?? 300);
const NEW_VM_COUNT = 20;
const TRAITS = Array.from({ length: 80 }, (_, index) => `HW_CPU_X86_FEATURE_${index}`);

async function startFakeOpenStack() {
  const openstack = await ComputeOpenStackServer.start();
  openstack.pageSize = 500;
  for (let index = 0; index < HOST_COUNT; index++) openstack.addHost(`node${index}`, { cores: 256, traits: TRAITS });
  for (let index = 0; index < VM_COUNT; index++)
    openstack.setServer(index, { host: `node${index % HOST_COUNT}`, updatedAt: 0 });
  openstack.aggregates = [{ name: "az-a", uuid: toUuid(1), metadata: {}, hosts: [...openstack.hosts.keys()] }];
  return openstack;
}

/** The number of write requests for Hypervisors, including failed ones, from the API server's metrics. */
async function getHypervisorWriteCount(controlPlane) {
  const options = {
    agent: controlPlane.agent,
    ca: readFileSync(controlPlane.caFile),
    headers: { authorization: `Bearer ${controlPlane.token}` },
  };
  const [response] = await once(get(`https://127.0.0.1:${controlPlane.port}/metrics`, options), "response");
  const pattern = /^apiserver_request_total.*resource="hypervisors".*verb="(POST|PATCH|PUT|DELETE)"/;
  return sumSamples(await text(response), pattern);
}

/** Creates a VM, and resolves to the milliseconds until its Hypervisor lists it. */
async function measureMirrorDelay(openstack, controlPlane, index) {
  const [vmId, host] = [toUuid(VM_COUNT + index), `node${index % HOST_COUNT}`];
  // Spread the VMs over all phases of the mirror's polling interval.
  await sleep(index * 770);
  const startedAt = performance.now();
  openstack.setServer(vmId, { host });
  const isListed = async () =>
    (await controlPlane.sendRequest("GET", `${HYPERVISORS_PATH}/${host}`)).status.instances.some(
      ({ id }) => id === vmId,
    );
  await pollUntil(isListed, 120, 200);
  return performance.now() - startedAt;
}

const waitUntilMirrored = (berth, timeoutSeconds) =>
  pollUntil(async () => (await getMetric(berth, /^berth_mirror_hosts.*current/)) === HOST_COUNT, timeoutSeconds, 1000);

export async function measureMirror(printResult) {
  const [openstack, controlPlane] = await Promise.all([startFakeOpenStack(), ControlPlane.start()]);
  const config = { hosts: { source: "openstack" } };
  const startReplica = () =>
    startBerthServer(["--kubeconfig", controlPlane.writeKubeconfig()], config, { env: openstack.env });
  try {
    const startedAt = performance.now();
    const leader = await startReplica();
    await waitUntilMirrored(leader, 900);
    printResult(
      `Mirror: from start to ${HOST_COUNT} hosts with ${VM_COUNT} VMs`,
      `${Math.round((performance.now() - startedAt) / 1000)} s`,
    );
    const follower = await startReplica();
    await waitUntil(
      async () => (await getMetric(follower, /^berth_openstack_calls_total.*placement/)) > HOST_COUNT,
      300,
    );
    await sleep(10_000);

    const getCounters = async () => ({
      leaderRequests: await getMetric(leader, /^berth_openstack_calls_total/),
      followerRequests: await getMetric(follower, /^berth_openstack_calls_total/),
      writes: await getHypervisorWriteCount(controlPlane),
    });
    const before = await getCounters();
    const { cpuMs, maxStallMs, peakRss } = await measureUsage(leader, () => sleep(IDLE_DURATION_SECONDS * 1000));
    const after = await getCounters();
    const formatRate = (key) => ((after[key] - before[key]) / IDLE_DURATION_SECONDS).toFixed(2);
    printResult(
      `Idle for ${IDLE_DURATION_SECONDS} s: OpenStack requests per second, leader and follower`,
      `${formatRate("leaderRequests")}, ${formatRate("followerRequests")}`,
    );
    printResult("Idle: Hypervisor writes", `${after.writes - before.writes}, after ${before.writes} at startup`);
    const cpuPercent = (cpuMs / IDLE_DURATION_SECONDS / 10).toFixed(1);
    printResult("Idle: the leader's CPU and longest stall", `${cpuPercent}% of a core, ${Math.round(maxStallMs)} ms`);
    const { heapUsed } = await leader.getUsage({ collectGarbage: true });
    printResult("The leader's peak resident memory and live heap", `${toMib(peakRss)} and ${toMib(heapUsed)} MiB`);
    printResult("The follower's peak resident memory", `${toMib((await follower.getUsage()).peakRss)} MiB`);

    const delaysMs = await Promise.all(
      Array.from({ length: NEW_VM_COUNT }, (_, index) => measureMirrorDelay(openstack, controlPlane, index)),
    );
    printResult(`From a new VM to its Hypervisor, maximum of ${NEW_VM_COUNT}`, formatSeconds(Math.max(...delaysMs)));

    const previousWriteCount = await getHypervisorWriteCount(controlPlane);
    await leader.stop("SIGTERM");
    await waitUntilMirrored(follower, 300);
    printResult(
      "Hypervisor writes by a new leader",
      (await getHypervisorWriteCount(controlPlane)) - previousWriteCount,
    );
  } finally {
    await stopAllServers();
    openstack.stop();
    await controlPlane.stop();
  }
}
