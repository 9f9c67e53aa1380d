// The other routes, the CLI and the web page at two region sizes; and the failover planner.
import { setTimeout as sleep } from "node:timers/promises";
import * as yaml from "js-yaml";
import { createResources } from "#berth/domain/resources.ts";
import { toUuid } from "../test/support/manifests.js";
import { waitUntil, writeScratchFile } from "../test/support/process.js";
import { formatSeconds, getMedian, measureDuration, measureUsage } from "./measure.js";
import { buildRegionManifests, FAILOVER_CONFIG, generateStandardRegion, generateUnplannedRegion } from "./regions.js";
import {
  callOrFail,
  getMetric,
  runFailoverPlanner,
  runOrFail,
  startSimulatedServer,
  stopAllServers,
} from "./servers.js";
import { createBodyGenerator, PLAIN_CREATE_MIX, sendLoad, sendLoadUntil } from "./traffic.js";
import { measureViews } from "./views.js";

const ACCEPT_TEXT = { accept: "text/plain" };
const VM_QUERY = { cpu: 64, memory: "600Gi" };

async function measureMedianDuration(roundCount, operation) {
  const durationsMs = [];
  for (let round = 0; round < roundCount; round++) durationsMs.push((await measureDuration(operation)).durationMs);
  return getMedian(durationsMs);
}

/** Resolves to the formatted results by title. */
async function measureInterfacesAtSize(hostCount) {
  const region = generateStandardRegion(hostCount);
  const { name: hostName, servers } = region.hosts[0];
  const [{ id: vmId }] = servers;
  const berth = await startSimulatedServer({ hostCount, config: { resourceGroups: { 2101: { extraSpecs: {} } } } });
  const generateBody = createBodyGenerator({ ...region, hosts: region.hosts.slice(0, 100) });
  await sendLoad(berth.url, generateBody, { amount: 2 * hostCount });
  const results = new Map();
  const measureOperation = async (title, roundCount, operation) => {
    const { result: medianMs, maxStallMs } = await measureUsage(berth, () =>
      measureMedianDuration(roundCount, operation),
    );
    results.set(title, `${medianMs.toFixed(0)} ms (stall ${maxStallMs.toFixed(0)})`);
  };
  for (const [title, path, body, headers] of [
    ["explain", "/scheduler/explain", VM_QUERY],
    ["explain as text", "/scheduler/explain", VM_QUERY, ACCEPT_TEXT],
    ["/hosts", "/hosts"],
    ["/hosts as text", "/hosts", undefined, ACCEPT_TEXT],
    ["/hosts/{name}", `/hosts/${hostName}`],
    ["/reservations", "/reservations"],
    ["/metrics", "/metrics"],
    ["/decisions, full scan", "/decisions?outcome=foreign"],
    ["/capacity", `/capacity?cpu=1&memory=1Gi&resourceGroup=2101&project=${region.projects[0]}`],
    ["/capacity of the zones", "/capacity"],
    ["/drill of one host", "/drill", { hosts: [hostName] }],
    ["/drain of one host", "/drain", { hosts: [hostName] }],
    ["/status", "/status"],
    ["/failover", "/failover"],
    ["/commitments", "/commitments"],
    ["/vms/{id}, by prefix", `/vms/${vmId.slice(0, 8)}`],
    ["/search for one letter", "/search?q=a"],
  ]) {
    await measureOperation(title, 7, () => callOrFail(berth, path, body, headers));
  }
  await measureOperation("berth hosts NAME --url", 3, () => runOrFail(["hosts", hostName, "--url", berth.url]));
  await measureOperation("berth reservations --url", 3, () => runOrFail(["reservations", "--url", berth.url]));
  await measureViews(berth, { hostName, vmId }, (title, operation) => measureOperation(title, 1, operation));
  const getReadySlotCount = () => getMetric(berth, /^berth_reservations{type="committed",state="ready"/);
  const expectedSlotCount = (await getReadySlotCount()) + 2 * hostCount;
  await measureOperation("placing 2 new slots per host", 1, async () => {
    berth.child.send({ command: "addSlots", slotCount: 2 * hostCount });
    await waitUntil(async () => (await getReadySlotCount()) >= expectedSlotCount || sleep(200), 60);
  });
  await stopAllServers();
  // The round trip through JSON removes undefined values and shared references, which would become YAML aliases.
  const manifests = JSON.parse(JSON.stringify(buildRegionManifests(region)));
  for (const [format, stateFile] of [
    ["JSON", writeScratchFile(manifests)],
    ["YAML", writeScratchFile(`kind: List\nitems:\n${manifests.items.map((item) => yaml.dump([item])).join("")}`)],
  ]) {
    const medianMs = await measureMedianDuration(3, () => runOrFail(["hosts", hostName, "--state", stateFile]));
    results.set(`berth hosts NAME --state, ${format}`, `${medianMs.toFixed(0)} ms`);
  }
  return results;
}

export async function measureInterfaces(printResult) {
  const smallResults = await measureInterfacesAtSize(500);
  const largeResults = await measureInterfacesAtSize(5000);
  for (const [title, value] of smallResults)
    printResult(`${title}, 500 and 5000 hosts`, `${value}; ${largeResults.get(title)}`);
}

export async function measureFailover(printResult, { flavors: flavorsFile }) {
  const serverOptions = { hostCount: 1000, isUnplanned: true, flavorsFile, config: FAILOVER_CONFIG };
  const generateBody = createBodyGenerator(generateUnplannedRegion(1000, flavorsFile), PLAIN_CREATE_MIX);
  const drillAllHosts = (berth) => runOrFail(["drill", "--url", berth.url]);

  const idleServer = await startSimulatedServer(serverOptions);
  const measureCpu = (operation) =>
    measureUsage(idleServer, () => measureDuration(operation), { monitorStalls: false });
  const planning = await measureCpu(() => runFailoverPlanner(idleServer));
  printResult("Initial planning, 1000 hosts and 27000 VMs", `${formatSeconds(planning.cpuMs)} of CPU`);
  const { zones, unprotected } = (await idleServer.sendRequest("/failover")).json;
  for (const { zone, vms, slots, reserved, least: minimum } of zones) {
    printResult(
      `Reserved memory relative to the lower bound, ${zone}`,
      `${(reserved.memory / minimum.memory).toFixed(2)}x; ${slots} slots for ${vms} VMs`,
    );
  }
  printResult("Unprotected VMs", unprotected.length);
  const drill = await measureCpu(() => drillAllHosts(idleServer));
  printResult("Drilling every host", `${formatSeconds(drill.cpuMs)} of CPU; ${formatSeconds(drill.result.durationMs)}`);
  const getSerializedSlots = async () =>
    new Set(
      (await idleServer.sendRequest("/reservations?type=failover")).json.reservations.map((slot) =>
        JSON.stringify(slot),
      ),
    );
  let maxChangedSlotCount = 0;
  for (let index = 0; index < 10; index++) {
    const slotsBefore = await getSerializedSlots();
    const [vmId, hostIndex] = [toUuid(index), 97 * index];
    const size = createResources(2 ** (index % 7), 4096 * 2 ** (index % 8));
    idleServer.child.send({ command: "addProtectedVm", vmId, hostIndex, size });
    await waitUntil(async () => {
      const { vms } = (await idleServer.sendRequest(`/hosts/node${hostIndex}`)).json;
      return vms.find(({ id }) => id === vmId).slots.length > 0;
    });
    maxChangedSlotCount = Math.max(maxChangedSlotCount, (await getSerializedSlots()).difference(slotsBefore).size);
  }
  printResult("Slots changed by a new VM, maximum of 10", maxChangedSlotCount);
  await stopAllServers();

  const loadedServer = await startSimulatedServer(serverOptions);
  await sendLoad(loadedServer.url, generateBody, { amount: 500 });
  for (const [title, runOperation] of [
    ["planning", runFailoverPlanner],
    ["drilling", drillAllHosts],
  ]) {
    const operation = runOperation(loadedServer);
    const { p99Ms, responseCount } = await sendLoadUntil(loadedServer.url, generateBody, operation);
    await operation;
    printResult(`Scheduling while ${title}`, `p99 ${p99Ms.toFixed(1)} ms of ${responseCount} requests`);
  }
}
