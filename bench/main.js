// npm run bench -- [PART...] [--flavors CSV] [--peer URL [--hosts N]]. docs/performance.md describes the parts.
import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { measureBackgroundWork } from "./background-work.js";
import { measureHoldLatency, measureStartup, measureWrites } from "./cluster.js";
import { measureCommitments } from "./commitments.js";
import { measureFailover, measureInterfaces } from "./interfaces.js";
import { measureDrills, measureJobs } from "./jobs.js";
import { measureMemory } from "./memory.js";
import { measureMirror } from "./mirror.js";
import { measureNovaOverhead } from "./nova.js";
import { measureCpu, measureLatency, measurePeer, measureReservationScaling, runSoakTest } from "./requests.js";
import { stopAllServers } from "./servers.js";

/** Each part is called with `printResult` and the parsed flags. */
const PARTS = {
  cpu: measureCpu,
  reservations: measureReservationScaling,
  latency: measureLatency,
  holds: measureHoldLatency,
  nova: measureNovaOverhead,
  writes: measureWrites,
  start: measureStartup,
  memory: measureMemory,
  soak: runSoakTest,
  interfaces: measureInterfaces,
  side: measureBackgroundWork,
  failover: measureFailover,
  drills: measureDrills,
  jobs: measureJobs,
  commitments: measureCommitments,
  mirror: measureMirror,
};
const options = { peer: { type: "string" }, hosts: { type: "string", default: "1000" }, flavors: { type: "string" } };
const { values: flags, positionals: partNames } = parseArgs({ options, allowPositionals: true });

const unknownName = partNames.find((name) => !(name in PARTS));
if (unknownName)
  throw new Error(`unknown part ${JSON.stringify(unknownName)}; use one of ${Object.keys(PARTS).join(", ")}`);
if (flags.peer && !/^(localhost|127(\.\d+){3}|\[::1])$/.test(new URL(flags.peer).hostname)) {
  throw new Error("--peer must be a loopback URL: the load is heavy, and its requests are not dry runs");
}

const printResult = (title, value) => console.log(`${title.padEnd(72)} ${value}`);

console.log(`Node ${process.versions.node} on ${cpus().length} cores of ${cpus()[0].model}`);
const selectedParts = partNames.length > 0 || flags.peer ? partNames.map((name) => PARTS[name]) : Object.values(PARTS);
if (flags.peer) selectedParts.push(measurePeer);
for (const runPart of selectedParts) {
  await runPart(printResult, flags);
  await stopAllServers();
}
