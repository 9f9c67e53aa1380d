// Resident memory on a real API server, under concurrent scheduling requests, host reports and operator queries.
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { buildHypervisorManifest } from "#berth/demo/region.ts";
import { ControlPlane } from "../test/support/control-plane.js";
import { toMib } from "./measure.js";
import { generateStandardRegion } from "./regions.js";
import { callOrFail, startBerthServer, stopAllServers } from "./servers.js";
import { createBodyGenerator, sendLoad } from "./traffic.js";

const LOAD_DURATION_SECONDS = 60;
/** The path of each query, and its body if it is a POST. */
const QUERIES = [
  ["/metrics"],
  ["/status"],
  ["/hosts?blocks=false"],
  ["/reservations"],
  ["/scheduler/explain", { cpu: 64, memory: "600Gi" }],
  ["/search?q=a"],
];

/** Calls `task` with 0, 1, 2 and so on until `signal` aborts, and resolves to the number of calls. */
async function repeatUntilAborted(signal, intervalMs, task) {
  let callCount = 0;
  for (; !signal.aborted; await sleep(intervalMs)) await task(callCount++);
  return callCount;
}

export async function measureMemory(printResult) {
  const region = generateStandardRegion(10_000, 1);
  const controlPlane = await ControlPlane.start();
  try {
    for (const hostCount of [5000, 10_000]) {
      const hosts = region.hosts.slice(0, hostCount);
      const newHosts = hosts.slice(-5000);
      const newHostNames = new Set(newHosts.map(({ name }) => name));
      const newSlots = region.reservations.filter(({ spec }) => newHostNames.has(spec.targetHost));
      await pLimit(16).map([...newHosts.map(buildHypervisorManifest), ...newSlots], (manifest) =>
        controlPlane.create(manifest),
      );
      const berth = await startBerthServer(["--kubeconfig", controlPlane.writeKubeconfig()]);
      const signal = AbortSignal.timeout(LOAD_DURATION_SECONDS * 1000);
      const loadOptions = { connections: 2, overallRate: 20, duration: LOAD_DURATION_SECONDS };
      const [{ responseCount }, reportCount, queryCount] = await Promise.all([
        sendLoad(berth.url, createBodyGenerator({ ...region, hosts }), loadOptions),
        repeatUntilAborted(signal, 10, (index) => {
          // Remove a VM, because the API server sends no watch event for a report that changes nothing.
          const host = hosts[index % hostCount];
          host.servers.delete([...host.servers].at(-1));
          return controlPlane.patchStatus(buildHypervisorManifest(host));
        }),
        repeatUntilAborted(signal, 500, (index) => callOrFail(berth, ...QUERIES[index % QUERIES.length])),
      ]);
      const { peakRss, heapUsed } = await berth.getUsage({ collectGarbage: true });
      printResult(
        `Peak resident memory in ${LOAD_DURATION_SECONDS} s of load, ${hostCount} hosts`,
        `${toMib(peakRss)} MiB; live heap ${toMib(heapUsed)} MiB; ` +
          `${responseCount} requests, ${reportCount} reports, ${queryCount} queries`,
      );
      await stopAllServers();
    }
  } finally {
    await stopAllServers();
    await controlPlane.stop();
  }
}
