// Write and startup benchmarks on a real etcd and kube-apiserver.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { buildNovaBody } from "../test/support/bodies.js";
import { ControlPlane, HYPERVISORS_PATH, RESERVATIONS_PATH } from "../test/support/control-plane.js";
import { buildHost } from "../test/support/manifests.js";
import { waitUntil } from "../test/support/process.js";
import { TcpProxy } from "../test/support/tcp-proxy.js";
import { compareAlternately, getMedian, getQuantile, measureDuration, toMib } from "./measure.js";
import { buildRegionManifests, generateStandardRegion } from "./regions.js";
import { getMetric, pollUntil, startBerthServer, stopAllServers, waitForEmptyQueue } from "./servers.js";
import { createBodyGenerator, PLAIN_CREATE_MIX, sendLoad, sendLoadUntil } from "./traffic.js";

const WARM_UP_REQUEST_COUNT = 800;
const MEASURED_REQUEST_COUNT = 400;
const REQUEST_INTERVAL_MS = 8;
const REPORT_TIMEOUT_MS = 30_000;

export async function runWithControlPlane(region, runBenchmark) {
  const controlPlane = await ControlPlane.start();
  try {
    await pLimit(16).map(buildRegionManifests(region).items, (manifest) => controlPlane.create(manifest));
    await runBenchmark(controlPlane);
  } finally {
    await stopAllServers();
    await controlPlane.stop();
  }
}

/** Returns a function that generates copies of a stored hold. Berth ignores them because of `schedulingDomain`. */
async function createHoldCopyGenerator(controlPlane) {
  const reservations = await controlPlane.list(RESERVATIONS_PATH);
  const { apiVersion, kind, metadata, spec } = reservations.find(({ metadata }) => metadata.name.startsWith("hold-"));
  return () =>
    JSON.stringify({
      apiVersion,
      kind,
      metadata: { name: randomUUID(), labels: metadata.labels, annotations: metadata.annotations },
      spec: { ...spec, schedulingDomain: "other" },
    });
}

/** Returns a function that posts a body on a keep-alive connection, and reads the response. */
const createPostClient = (httpModule, url, options) => async (body) => {
  const [response] = await once(httpModule.request(url, { method: "POST", ...options }).end(body), "response");
  await json(response);
  if (response.statusCode >= 300) throw new Error(`${url} responded with ${response.statusCode}`);
};

export async function measureHoldLatency(printResult) {
  const region = generateStandardRegion(100);
  await runWithControlPlane(region, async (controlPlane) => {
    const berth = await startBerthServer(["--kubeconfig", controlPlane.writeKubeconfig()]);
    const generateBody = createBodyGenerator(region, PLAIN_CREATE_MIX);
    const postToBerth = createPostClient(http, `${berth.url}/scheduler`, {});
    const postToApiServer = createPostClient(https, `https://127.0.0.1:${controlPlane.port}${RESERVATIONS_PATH}`, {
      ca: readFileSync(controlPlane.caFile),
      headers: { authorization: `Bearer ${controlPlane.token}`, "content-type": "application/json" },
    });
    for (let index = 0; index < WARM_UP_REQUEST_COUNT; index++) await postToBerth(generateBody());
    const generateHoldCopy = await createHoldCopyGenerator(controlPlane);
    await waitForEmptyQueue(berth);
    const [requestDurations, createDurations] = [[], []];
    for (let index = 0; index < MEASURED_REQUEST_COUNT; index++) {
      requestDurations.push((await measureDuration(() => postToBerth(generateBody()))).durationMs);
      await sleep(REQUEST_INTERVAL_MS);
      createDurations.push((await measureDuration(() => postToApiServer(generateHoldCopy()))).durationMs);
      await sleep(REQUEST_INTERVAL_MS);
    }
    const checkCount = await getMetric(berth, /^berth_hold_checks_total.*passed/);
    const expectedCount = WARM_UP_REQUEST_COUNT + MEASURED_REQUEST_COUNT;
    if (checkCount !== expectedCount)
      throw new Error(`expected ${expectedCount} passed hold checks, found ${checkCount}`);
    const [requestMs, createMs] = [getMedian(requestDurations), getMedian(createDurations)];
    printResult(
      "Median request with a stored, checked hold, relative to a direct create",
      `${(requestMs / createMs).toFixed(2)}x; ${requestMs.toFixed(1)} against ${createMs.toFixed(1)} ms`,
    );
  });
}

export async function measureWrites(printResult) {
  const region = generateStandardRegion(100);
  await runWithControlPlane(region, async (controlPlane) => {
    const berth = await startBerthServer(["--kubeconfig", controlPlane.writeKubeconfig()]);
    const generateBody = createBodyGenerator(region);
    const loadOptions = { amount: 600, connections: 16 };
    await sendLoad(berth.url, generateBody, { amount: 16 });
    const generateHoldCopy = await createHoldCopyGenerator(controlPlane);
    const headers = { authorization: `Bearer ${controlPlane.token}`, "content-type": "application/json" };
    const waitForHoldStatuses = () =>
      waitUntil(
        async () =>
          (await getMetric(berth, /^berth_reconciles.*"holds".*"changed"/)) >=
          (await getMetric(berth, /^berth_answers.*placed/)),
        120,
      );
    const { ratioText, subject, reference } = await compareAlternately(
      () => sendLoad(berth.url, generateBody, loadOptions).finally(waitForHoldStatuses),
      () =>
        sendLoad(`https://127.0.0.1:${controlPlane.port}${RESERVATIONS_PATH}`, generateHoldCopy, {
          ...loadOptions,
          headers,
          tlsOptions: { ca: readFileSync(controlPlane.caFile) },
        }),
      "rate",
    );
    printResult(
      "Rate with stored holds relative to direct creates, 100 hosts",
      `${ratioText}; ${Math.round(subject.rate)} against ${Math.round(reference.rate)}/s`,
    );

    await controlPlane.create(buildHost("probe"));
    const acceptsVm = async () =>
      (await berth.sendRequest("/scheduler?dryRun=true", buildNovaBody(["probe"]))).json.hosts.length > 0;
    const delaysMs = [];
    for (let index = 0; index < 300; index++) {
      const isFull = index % 2 === 1;
      const startedAt = performance.now();
      await controlPlane.patchStatus(buildHost("probe", { extraAllocation: isFull ? 16 : 0 }));
      while ((await acceptsVm()) === isFull) {
        if (performance.now() - startedAt > REPORT_TIMEOUT_MS)
          throw new Error(`the report of host "probe" did not change the response within ${REPORT_TIMEOUT_MS} ms`);
      }
      delaysMs.push(performance.now() - startedAt);
    }
    printResult("From a host's report to the changed response", `p99 ${getQuantile(delaysMs, 0.99).toFixed(1)} ms`);
  });
}

/** Lists both kinds concurrently, in pages of 500 as kubectl does, and discards the items. */
function listAllObjects(controlPlane) {
  const options = {
    agent: new https.Agent({ keepAlive: true, ca: readFileSync(controlPlane.caFile) }),
    headers: { authorization: `Bearer ${controlPlane.token}` },
  };
  const fetchPage = (path) =>
    new Promise((resolve, reject) =>
      https.get(`https://127.0.0.1:${controlPlane.port}${path}`, options, resolve).on("error", reject),
    ).then(json);
  const listCollection = async (collection, continueToken = "") => {
    const { metadata } = await fetchPage(`${collection}?limit=500&continue=${encodeURIComponent(continueToken)}`);
    if (metadata.continue) await listCollection(collection, metadata.continue);
  };
  return Promise.all([listCollection(HYPERVISORS_PATH), listCollection(RESERVATIONS_PATH)]).finally(() =>
    options.agent.destroy(),
  );
}

export async function measureStartup(printResult) {
  const region = generateStandardRegion(5000);
  region.reservations.length = 10_000;
  await runWithControlPlane(region, async (controlPlane) => {
    let peakRss = 0;
    const measureOneStart = async () => {
      const { result: berth, durationMs } = await measureDuration(() =>
        startBerthServer(["--kubeconfig", controlPlane.writeKubeconfig()]),
      );
      await waitForEmptyQueue(berth);
      peakRss = Math.max(peakRss, (await berth.getUsage()).peakRss);
      await stopAllServers();
      return { durationMs };
    };
    const { ratioText, subject, reference } = await compareAlternately(
      measureOneStart,
      () => measureDuration(() => listAllObjects(controlPlane)),
      "durationMs",
    );
    const vmCount = region.hosts.reduce((total, { servers }) => total + servers.size, 0);
    printResult(
      `Startup relative to a list, 5000 hosts, ${vmCount} VMs, 10000 reservations`,
      `${ratioText}; ${Math.round(subject.durationMs)} against ${Math.round(reference.durationMs)} ms`,
    );
    printResult("Peak resident memory during startup", `${toMib(peakRss)} MiB`);

    const proxy = await TcpProxy.start(controlPlane.port);
    const berth = await startBerthServer(["--kubeconfig", controlPlane.writeKubeconfig({ port: proxy.port })]);
    const generateBody = createBodyGenerator({ ...region, hosts: region.hosts.slice(0, 1000) });
    const url = `${berth.url}/scheduler?dryRun=true`;
    await sendLoad(url, generateBody, { amount: 500 });
    proxy.cut();
    proxy.isAccepting = true;
    const getCacheAge = () => getMetric(berth, /^berth_view_age/);
    await waitUntil(getCacheAge);
    const relist = pollUntil(async () => (await getCacheAge()) === 0, 120);
    const { p99Ms } = await sendLoadUntil(url, generateBody, relist);
    printResult(
      "Scheduling during a relist",
      `p99 ${p99Ms.toFixed(1)} ms; peak ${toMib((await berth.getUsage()).peakRss)} MiB`,
    );
    proxy.stop();
  });
}
