// Starts the measured servers, queries them, and waits for their state.
import { once } from "node:events";
import { openSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { runBerth, startBerth, waitUntil, writeScratchFile } from "../test/support/process.js";

/** Polling costs the server CPU time, which some measurements include. */
const POLL_INTERVAL_MS = 500;

const resolveScript = (name) => join(import.meta.dirname, name);
const runningServers = new Set();

/**
 * Starts a server with probe.js, and with its log in a file, as in production. `getUsage` resolves to `{cpuMs,
 * heapUsed, peakRss, maxStallMs}`. `maxStallMs` covers the time since the previous call, if that had `monitorStalls`.
 */
async function startMeasuredServer(args, options) {
  const logFile = writeScratchFile("", "log");
  const nodeFlags = [
    "--expose-gc",
    "--import",
    resolveScript("probe.js"),
    ...(process.env.PROFILE ? ["--cpu-prof"] : []),
  ];
  const server = await startBerth(args, {
    nodeFlags,
    stdio: ["ignore", openSync(logFile, "w"), "pipe", "ipc"],
    ...options,
  });
  server.getUsage = async ({ collectGarbage, monitorStalls } = {}) => {
    server.child.send({ command: "getUsage", collectGarbage, monitorStalls });
    return (await once(server.child, "message"))[0];
  };
  runningServers.add(server);
  return server;
}

export const startBaselineServer = () => startMeasuredServer([], { program: resolveScript("baseline-server.js") });
export const startBerthServer = (args, config, options) =>
  startMeasuredServer(["serve", ...args, ...(config ? ["--config", writeScratchFile(config)] : [])], options);
/** simulated-server.js documents `options`. */
export const startSimulatedServer = (options) =>
  startMeasuredServer([JSON.stringify(options)], { program: resolveScript("simulated-server.js") });

export async function stopAllServers() {
  await Promise.all(runningServers.values().map((server) => server.stop("SIGTERM")));
  runningServers.clear();
}

/** The sum of the samples in `metricsText` whose name and labels match `pattern`. */
export const sumSamples = (metricsText, pattern) =>
  metricsText
    .split("\n")
    .filter((line) => !line.startsWith("#") && pattern.test(line))
    .reduce((total, line) => total + Number(line.split(" ").at(-1)), 0);

export const getMetric = async (server, pattern) => sumSamples((await server.sendRequest("/metrics")).text, pattern);

/** Runs a `berth` command, and throws unless it exits with 0. */
export async function runOrFail(args) {
  const { code, stderr } = await runBerth(args);
  if (code !== 0) throw new Error(`berth ${args[0]} exited with ${code}: ${stderr.slice(-300)}`);
}

/** Sends a request, and throws unless the response has the status 200. */
export async function callOrFail(server, path, body, headers) {
  const { status, text } = await server.sendRequest(path, body, headers);
  if (status !== 200) throw new Error(`${path} responded with ${status}: ${text}`);
}

export const waitForEmptyQueue = (berth) =>
  waitUntil(async () => (await getMetric(berth, /^berth_reconcile_queue_depth/)) === 0, 120);

/** Like `waitUntil`, but it sleeps for `intervalMs` before each evaluation of `condition`. */
export const pollUntil = (condition, timeoutSeconds, intervalMs = POLL_INTERVAL_MS) =>
  waitUntil(() => sleep(intervalMs).then(condition), timeoutSeconds);

/** Makes a simulated server with `isUnplanned` the leader, and waits until all of its failover plan is stored. */
export function runFailoverPlanner(berth) {
  berth.child.send({ command: "becomeLeader" });
  return pollUntil(async () => {
    const { text } = await berth.sendRequest("/metrics");
    // Both of the other gauges are also 0 before the server has become the leader.
    return (
      sumSamples(text, /^berth_leader /) === 1 &&
      sumSamples(text, /^berth_failover_planner_idle/) === 0 &&
      sumSamples(text, /^berth_vms_unprotected.*planned/) === 0
    );
  }, 300);
}

export async function fetchJson({ url }, method, path, body) {
  const response = await fetch(url + path, { method, body: JSON.stringify(body) });
  if (response.status !== 200)
    throw new Error(`${method} ${path} responded with ${response.status}: ${await response.text()}`);
  return response.json();
}
