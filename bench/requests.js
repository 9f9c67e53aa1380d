// The cost of a scheduling request, on the in-memory store.
import { createResources } from "#berth/domain/resources.ts";
import { buildHold } from "../test/support/manifests.js";
import { writeScratchFile } from "../test/support/process.js";
import { compareAlternately, measureUsage, toMib } from "./measure.js";
import { buildRegionManifests, generateStandardRegion } from "./regions.js";
import { getMetric, startBaselineServer, startBerthServer, startSimulatedServer, stopAllServers } from "./servers.js";
import { createBodyGenerator, sendLoad } from "./traffic.js";

const serveRegion = (region, extraManifests, config) =>
  startBerthServer(["--state", writeScratchFile(buildRegionManifests(region, extraManifests))], config);

/** Compares the CPU time per request of two servers, including their background work. */
function compareCpu(subjectServer, referenceServer, generateBody, loadOptions) {
  async function measureRequests(server) {
    const sendRequests = () => sendLoad(server.url, generateBody, loadOptions);
    const { result, cpuMs } = await measureUsage(server, sendRequests, { monitorStalls: false });
    return { rate: result.rate, cpuMsPerRequest: cpuMs / result.responseCount };
  }
  return compareAlternately(
    () => measureRequests(subjectServer),
    () => measureRequests(referenceServer),
    "cpuMsPerRequest",
  );
}

const formatCpuComparison = ({ ratioText, subject, reference }) =>
  `${ratioText}; ${subject.cpuMsPerRequest.toFixed(3)} against ${reference.cpuMsPerRequest.toFixed(3)} ms`;

async function assertNoRefusals(berth) {
  const refusalCount = await getMetric(berth, /^berth_answers_total.*refused/);
  if (refusalCount > 0) throw new Error(`${refusalCount} requests were refused, so they created no hold`);
}

export async function measureCpu(printResult) {
  for (const { hostCount, amount, config } of [
    // Holds accumulate, except on 100 hosts, which they would fill. There they expire, and that cost is included.
    { hostCount: 100, amount: 5000, config: { holds: { ttl: "1s" } } },
    { hostCount: 1000, amount: 2000 },
    { hostCount: 10_000, amount: 250 },
  ]) {
    const region = generateStandardRegion(hostCount);
    for (const keepAlive of [true, false]) {
      const berth = await serveRegion(region, [], config);
      const baseline = await startBaselineServer();
      const comparison = await compareCpu(berth, baseline, createBodyGenerator(region), { amount, keepAlive });
      await assertNoRefusals(berth);
      printResult(
        `CPU relative to the baseline, ${hostCount} hosts, ${keepAlive ? "keep-alive" : "a connection per request"}`,
        `${formatCpuComparison(comparison)}; ${Math.round(comparison.subject.rate)}/s`,
      );
      await stopAllServers();
    }
  }
}

export async function measureReservationScaling(printResult) {
  const region = generateStandardRegion(1000);
  const holds = Array.from({ length: 20_000 }, (_, index) =>
    buildHold(`hold-${index}`, region.hosts[index % 1000].name, createResources(1, 512), index + 10),
  );
  const denseRegion = generateStandardRegion(1000, 17);
  // The generator creates at most one slot for each VM, so a small, empty copy of each slot doubles their number.
  const emptySlots = denseRegion.reservations.map(({ metadata, spec, status }) => ({
    ...denseRegion.reservations[0],
    metadata: { name: `${metadata.name}-b` },
    spec: {
      ...spec,
      resources: { cpu: 1, memory: "1Gi" },
      committedResourceReservation: spec.committedResourceReservation && {
        ...spec.committedResourceReservation,
        allocations: {},
      },
    },
    status: { ...status, committedResourceReservation: undefined },
  }));
  const reservationFactor = (2 * denseRegion.reservations.length) / region.reservations.length;
  for (const [title, subjectRegion, extraManifests] of [
    [`${reservationFactor.toFixed(1)} times the reservations`, denseRegion, emptySlots],
    ["20,000 holds", region, holds],
  ]) {
    const subjectServer = await serveRegion(subjectRegion, extraManifests);
    const referenceServer = await serveRegion(region);
    const comparison = await compareCpu(subjectServer, referenceServer, createBodyGenerator(region), { amount: 1500 });
    await assertNoRefusals(subjectServer);
    printResult(`CPU with ${title}, 1000 hosts`, formatCpuComparison(comparison));
    await stopAllServers();
  }
}

export async function measureLatency(printResult) {
  const berth = await startSimulatedServer({ hostCount: 1000, sendsReports: true });
  const baseline = await startBaselineServer();
  const generateBody = createBodyGenerator(generateStandardRegion(1000));
  await sendLoad(berth.url, generateBody, { amount: 1000 });
  const overallRate = Math.round((await sendLoad(berth.url, generateBody, { amount: 2000 })).rate / 2);
  using _scrapeTimer = setInterval(() => berth.sendRequest("/metrics"), 1000);
  const { ratioText, subject, reference } = await compareAlternately(
    () => sendLoad(berth.url, generateBody, { overallRate, duration: 4 }),
    () => sendLoad(baseline.url, generateBody, { overallRate, duration: 4 }),
    "p99Ms",
  );
  printResult(
    `p99 relative to the baseline, 1000 hosts at ${overallRate}/s`,
    `${ratioText}; ${subject.p99Ms.toFixed(1)} against ${reference.p99Ms.toFixed(1)} ms`,
  );
}

export async function runSoakTest(printResult) {
  const berth = await startSimulatedServer({
    hostCount: 100,
    sendsReports: true,
    bootsVms: true,
    config: { reconcile: { missingGrace: "1s" } },
  });
  const generateBody = createBodyGenerator(generateStandardRegion(100));
  const [heapSizesMib, rates, queueDepths] = [[], [], []];
  for (let round = 0; round < 5; round++) {
    rates.push(Math.round((await sendLoad(berth.url, generateBody, { amount: 20_000 })).rate));
    queueDepths.push(await getMetric(berth, /^berth_reconcile_queue_depth/));
    heapSizesMib.push(toMib((await berth.getUsage({ collectGarbage: true })).heapUsed));
  }
  const landedCount = await getMetric(berth, /^berth_holds_ended_total.*landed/);
  printResult(
    "Heap after each 20,000 of 100,000 requests",
    `${heapSizesMib.join(" ")} MiB; ${landedCount} holds landed`,
  );
  printResult("Request rate, and reconcile queue depth", `${rates.join(" ")} per second; ${queueDepths.join(" ")}`);
}

/** Compares request rates, because the CPU time of an external scheduler cannot be measured. */
export async function measurePeer(printResult, { peer: peerUrl, hosts: hostCount }) {
  const baseline = await startBaselineServer();
  const generateBody = createBodyGenerator(generateStandardRegion(Number(hostCount)));
  const { ratioText, subject, reference } = await compareAlternately(
    () => sendLoad(baseline.url, generateBody, { duration: 3 }),
    () => sendLoad(peerUrl, generateBody, { duration: 3 }),
    "rate",
  );
  printResult(
    `Rate of the baseline relative to the peer, ${hostCount} hosts`,
    `${ratioText}; ${Math.round(subject.rate)} against ${Math.round(reference.rate)}/s`,
  );
}
