// The operator's jobs in a region with a stored failover plan, and the scheduling latency while they run.
import { setTimeout as sleep } from "node:timers/promises";
import { getMedian, measureDuration, measureUsage } from "./measure.js";
import { FAILOVER_CONFIG, generateUnplannedRegion } from "./regions.js";
import { fetchJson, runFailoverPlanner, runOrFail, startSimulatedServer, stopAllServers } from "./servers.js";
import { createBodyGenerator, PLAIN_CREATE_MIX, sendLoad, sendLoadUntil } from "./traffic.js";

/** The jobs by title. Each resolves to a summary of its result. */
function createJobs({ projects }) {
  const commitment = { project: projects[0], zone: "az-a", count: 1000, cpu: 8, memory: "32Gi", resourceGroup: "2101" };
  const drainedHosts = Array.from({ length: 20 }, (_, index) => `node${14 * index}`);
  return {
    "Planning a commitment of 1,000 slots": async (berth) => {
      const { added } = await fetchJson(berth, "PUT", "/commitments/c?dryRun=true", commitment);
      return `on ${added.length} hosts`;
    },
    "Draining 20 hosts": async (berth) => {
      const { possible, migrations } = await fetchJson(berth, "POST", "/drain", { hosts: drainedHosts });
      return `${possible ? "possible" : "not possible"}, ${migrations.length} migrations`;
    },
    "make-room for 3.9 TiB": async (berth) => {
      const { migrations } = await fetchJson(berth, "POST", "/make-room", {
        cpu: 900,
        memory: "3.9 TiB",
        zone: "az-a",
      });
      return `${migrations.length} migrations`;
    },
    Status: async (berth) => `${(await fetchJson(berth, "GET", "/status")).problems.length} problems`,
  };
}

async function startPlannedServer(hostCount) {
  const berth = await startSimulatedServer({ hostCount, isUnplanned: true, config: FAILOVER_CONFIG });
  await runFailoverPlanner(berth);
  await sleep(2000);
  const { unprotected } = await fetchJson(berth, "GET", "/failover");
  if (unprotected.length > 0) throw new Error(`${unprotected.length} VMs are unprotected with ${hostCount} hosts`);
  return berth;
}

export async function measureDrills(printResult) {
  const berth = await startPlannedServer(5000);
  const { result, maxStallMs } = await measureUsage(berth, () =>
    measureDuration(() => runOrFail(["drill", "--url", berth.url])),
  );
  printResult(
    "Drilling every host, 5000 hosts with all VM sizes known",
    `${(result.durationMs / 1000).toFixed(0)} s; stall ${maxStallMs.toFixed(0)} ms`,
  );
}

export async function measureJobs(printResult) {
  for (const hostCount of [1000, 10_000]) {
    const region = generateUnplannedRegion(hostCount);
    const jobs = createJobs(region);
    const berth = await startPlannedServer(hostCount);
    for (const [title, runJob] of Object.entries(jobs)) {
      const rounds = [];
      for (let index = 0; index < 3; index++) rounds.push(await measureUsage(berth, () => runJob(berth)));
      const cpuMs = getMedian(rounds.map((round) => round.cpuMs));
      const maxStallMs = Math.max(...rounds.map((round) => round.maxStallMs));
      printResult(
        `${title}, ${hostCount} hosts`,
        `${cpuMs.toFixed(0)} ms of CPU; stall ${maxStallMs.toFixed(0)} ms; ${rounds[0].result}`,
      );
    }
    if (hostCount === 1000) {
      const generateBody = createBodyGenerator(region, PLAIN_CREATE_MIX);
      const url = `${berth.url}/scheduler?dryRun=true`;
      await sendLoad(url, generateBody, { amount: 500 });
      const allJobs = Promise.all(Object.values(jobs).map((runJob) => runJob(berth)));
      const { p99Ms, responseCount } = await sendLoadUntil(url, generateBody, allJobs);
      printResult(
        "Scheduling while all jobs run, 1000 hosts",
        `p99 ${p99Ms.toFixed(1)} ms of ${responseCount} requests`,
      );
    }
    await stopAllServers();
  }
}
