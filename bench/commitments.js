// Changes of a commitment of 5,000 slots, and how long they stall the event loop.

import { runWithControlPlane } from "./cluster.js";
import { formatSeconds, measureDuration, measureUsage } from "./measure.js";
import { generateStandardRegion } from "./regions.js";
import { fetchJson, startBerthServer, startSimulatedServer, stopAllServers, waitForEmptyQueue } from "./servers.js";

const SLOT_COUNT = 5000;
const CONTRACT = { project: "bench", zone: "az-a", count: SLOT_COUNT, cpu: 1, memory: "2Gi", resourceGroup: "2101" };
const CONFIG = { resourceGroups: { 2101: { extraSpecs: { "trait:CUSTOM_HANA_EXCLUSIVE_HOST": "forbidden" } } } };
const CHANGES = {
  Booking: ["PUT", "first", { ...CONTRACT, end: "2090-01-01" }],
  Extending: ["PUT", "first", { end: "2091-01-01" }],
  Renewing: ["PUT", "second", { ...CONTRACT, start: "2091-01-01" }],
  Ending: ["DELETE", "first"],
};

async function measureChanges(berth, description, printResult) {
  for (const [title, [method, name, body]] of Object.entries(CHANGES)) {
    const { result, cpuMs, maxStallMs } = await measureUsage(berth, () =>
      measureDuration(() => fetchJson(berth, method, `/commitments/${name}`, body)),
    );
    printResult(
      `${title} ${SLOT_COUNT} slots, ${description}`,
      `${formatSeconds(result.durationMs)}; ${formatSeconds(cpuMs)} of CPU; stall ${maxStallMs.toFixed(0)} ms`,
    );
  }
}

export async function measureCommitments(printResult) {
  for (const hostCount of [1000, 10_000]) {
    await measureChanges(await startSimulatedServer({ hostCount, config: CONFIG }), `${hostCount} hosts`, printResult);
    await stopAllServers();
  }
  await runWithControlPlane(generateStandardRegion(1000), async (controlPlane) => {
    const berth = await startBerthServer(["--kubeconfig", controlPlane.writeKubeconfig()], CONFIG);
    await waitForEmptyQueue(berth);
    await measureChanges(berth, "1000 hosts on a real API server", printResult);
  });
}
