// Work other than scheduling requests, at sizes at which it could delay them.
import { once } from "node:events";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { formatSeconds, measureUsage, toMib } from "./measure.js";
import { FAILOVER_CONFIG } from "./regions.js";
import {
  callOrFail,
  getMetric,
  pollUntil,
  runFailoverPlanner,
  startSimulatedServer,
  stopAllServers,
} from "./servers.js";

const formatPeaks = ({ peakRss, maxStallMs }) => `peak ${toMib(peakRss)} MiB; stall ${maxStallMs.toFixed(0)} ms`;
const formatUsage = (usage) => `${formatSeconds(usage.cpuMs)} of CPU; ${formatPeaks(usage)}`;
const getHostNames = (hostCount) => Array.from({ length: hostCount }, (_, index) => `node${index}`);

async function measurePlanningAndDrills(printResult) {
  const berth = await startSimulatedServer({ hostCount: 5000, isUnplanned: true, config: FAILOVER_CONFIG });
  printResult("Initial planning, 5000 hosts", formatUsage(await measureUsage(berth, () => runFailoverPlanner(berth))));
  const concurrentDrills = await measureUsage(berth, () =>
    Promise.all(getHostNames(40).map((name) => callOrFail(berth, "/drill", { hosts: [name] }))),
  );
  printResult(
    "40 concurrent one-host drills, 5000 hosts",
    `${(concurrentDrills.cpuMs / 40).toFixed(0)} ms of CPU each; ${formatPeaks(concurrentDrills)}`,
  );

  const request = {
    method: "POST",
    body: JSON.stringify({ hosts: getHostNames(5000) }),
    signal: AbortSignal.timeout(1000),
  };
  const response = await fetch(`${berth.url}/drill/each`, request).catch(() => undefined);
  if (response) throw new Error(`/drill/each responded with ${response.status} before the client disconnected`);
  const afterDisconnect = await measureUsage(berth, () => sleep(2000));
  const whileIdle = await measureUsage(berth, () => sleep(2000));
  printResult(
    "CPU in the 2 s after the client of /drill/each disconnects",
    `${afterDisconnect.cpuMs.toFixed(0)} ms; ${whileIdle.cpuMs.toFixed(0)} ms in the next 2 s`,
  );
  const largeDrill = await measureUsage(berth, () => callOrFail(berth, "/drill", { hosts: getHostNames(400) }));
  printResult("One drill of 400 hosts, 5000 hosts", formatUsage(largeDrill));
}

async function measureStalledReaders(printResult) {
  const berth = await startSimulatedServer({ hostCount: 10_000 });
  const sockets = Array.from({ length: 100 }, () => connect(Number(new URL(berth.url).port), "127.0.0.1"));
  const readStatusOnly = async (socket) => {
    socket.on("error", () => {}).write("GET /hosts HTTP/1.1\r\nHost: localhost\r\n\r\n");
    await once(socket, "readable");
    return String(socket.read("HTTP/1.1 200".length)).slice(-3);
  };
  const usage = await measureUsage(berth, () => Promise.all(sockets.map(readStatusOnly)));
  for (const socket of sockets) socket.destroy();
  const rejectedCount = usage.result.filter((status) => status === "429").length;
  printResult("100 stalled readers of /hosts, 10000 hosts", `${formatPeaks(usage)}; ${rejectedCount} got 429`);
}

async function measureLargeServerGroup(printResult) {
  for (const serverGroupSize of [2500, 5000]) {
    const config = { failover: { flavors: { "*": 1 } } };
    const berth = await startSimulatedServer({ hostCount: 500, isUnplanned: true, serverGroupSize, config });
    const usage = await measureUsage(berth, async () => {
      await runFailoverPlanner(berth);
      await callOrFail(berth, "/drill/each", { hosts: getHostNames(500) });
    });
    printResult(`Planning and drilling with one server group of ${serverGroupSize}, 500 hosts`, formatUsage(usage));
    await stopAllServers();
  }
}

async function measureHostFailure(printResult) {
  const slotCount = 2000;
  for (const isZoneFull of [true, false]) {
    const config = { reconcile: { repairGrace: "0s" } };
    const berth = await startSimulatedServer({ hostCount: 5000, firstHostSlots: { slotCount, isZoneFull }, config });
    const waitUntilReconciled = () =>
      pollUntil(async () => (await getMetric(berth, /^berth_reconcile_queue/)) === 0, 300);
    await waitUntilReconciled();
    const usage = await measureUsage(berth, () => {
      berth.child.send({ command: "failFirstHost" });
      return waitUntilReconciled();
    });
    const unbackedCount = await getMetric(berth, /^berth_reservations.*unbacked/);
    const expectedCount = isZoneFull ? slotCount : 0;
    if (unbackedCount !== expectedCount)
      throw new Error(`expected ${expectedCount} unbacked slots, found ${unbackedCount}`);
    printResult(
      `${slotCount} slots on a failed host, 5000 hosts ${isZoneFull ? "without" : "with"} free capacity`,
      formatUsage(usage),
    );
    await stopAllServers();
  }
}

export async function measureBackgroundWork(printResult) {
  for (const runBenchmark of [
    measurePlanningAndDrills,
    measureStalledReaders,
    measureLargeServerGroup,
    measureHostFailure,
  ]) {
    await runBenchmark(printResult);
    await stopAllServers();
  }
}
