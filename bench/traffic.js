import { randomUUID } from "node:crypto";
import autocannon from "autocannon";
import { HANA_TRAIT } from "#berth/domain/request.ts";
import { createResources } from "#berth/domain/resources.ts";
import { Random } from "#berth/util/random.ts";
import { buildNovaBody } from "../test/support/bodies.js";
import { OTHER_PROJECT, toUuid } from "../test/support/manifests.js";
import { getQuantile } from "./measure.js";

const VM_PLACEHOLDER = toUuid(1);
const GROUP_PLACEHOLDER = toUuid(2);
const TEMPLATE_COUNT = 24;
const REQUESTS_PER_GROUP = 48;

/** A request mix is a list of options for `buildNovaBody`. */
export const PLAIN_CREATE_MIX = [{}];
const DEFAULT_MIX = [
  ...Array(5).fill({}),
  { extraSpecs: { "trait:HW_CPU_X86_AVX2": "required", [`trait:${HANA_TRAIT}`]: "forbidden" } },
  { extraSpecs: { [`trait:${HANA_TRAIT}`]: "required", "quota:hw_version": "2152" } },
  { group: { uuid: GROUP_PLACEHOLDER, policy: "anti-affinity" } },
  { group: { uuid: GROUP_PLACEHOLDER, policy: "soft-anti-affinity" } },
  { capture: "live_migrate" },
  { capture: "evacuate" },
  { capture: "resize" },
];

function findOffsets(buffer, text) {
  const offsets = [];
  for (let offset = buffer.indexOf(text); offset >= 0; offset = buffer.indexOf(text, offset + 1)) offsets.push(offset);
  return offsets;
}

/**
 * Returns a function that generates Nova's request bodies. Each has a new VM ID, and offers all hosts in one of
 * `TEMPLATE_COUNT` orders. None has a zone, because the zone filter would reduce the work of all other filters.
 */
export function createBodyGenerator({ hosts, projects }, requestMix = DEFAULT_MIX) {
  const random = new Random(3);
  const hostNames = hosts.map(({ name }) => name);
  const templates = Array.from({ length: TEMPLATE_COUNT }, (_, index) => {
    const hosts = random.shuffleItems(hostNames);
    const weights = Object.fromEntries(hosts.map((name) => [name, 3 * random.nextFloat()]));
    const size = createResources(1, random.pickItem([508, 1024, 2032]));
    const options = {
      vm: VM_PLACEHOLDER,
      zone: null,
      sourceHost: random.pickItem(hostNames),
      project: index % 3 ? random.pickItem(projects) : OTHER_PROJECT,
      size,
      weights,
      ...requestMix[index % requestMix.length],
    };
    const buffer = Buffer.from(JSON.stringify(buildNovaBody(hosts, options)));
    return {
      buffer,
      vmOffsets: findOffsets(buffer, VM_PLACEHOLDER),
      groupOffsets: findOffsets(buffer, GROUP_PLACEHOLDER),
    };
  });
  let bodyCount = 0;
  return () => {
    const { buffer, vmOffsets, groupOffsets } = templates[bodyCount++ % templates.length];
    const vmId = randomUUID();
    for (const offset of vmOffsets) buffer.write(vmId, offset);
    for (const offset of groupOffsets) buffer.write(toUuid(Math.floor(bodyCount / REQUESTS_PER_GROUP)), offset);
    return buffer;
  };
}

/**
 * Sends a load with autocannon, bounded by its option `amount` or `duration`. It ends early when `stopPromise` settles.
 * It throws after a connection error or a status of 300 or more. A `url` without a path gets the path /scheduler.
 */
export async function sendLoad(url, generateBody, { keepAlive = true, stopPromise, ...options }) {
  const latenciesMs = [];
  const startedAt = performance.now();
  let lastResponseAt = startedAt;
  let responseCount = 0;
  let errorResponseCount = 0;
  const run = autocannon({
    url: new URL(url).pathname === "/" ? `${url}/scheduler` : url,
    connections: 4,
    timeout: 30,
    sampleInt: 50,
    method: "POST",
    headers: { "content-type": "application/json" },
    requests: [{ setupRequest: (request) => Object.assign(request, { body: generateBody() }) }],
    // autocannon's own counters omit each response after which it reconnects.
    setupClient: (client) =>
      client.on("headers", ({ statusCode }) => {
        responseCount++;
        if (statusCode >= 300) errorResponseCount++;
        lastResponseAt = performance.now();
      }),
    ...(!keepAlive && { reconnectRate: 1 }),
    ...options,
  });
  run.on("response", (_client, _statusCode, _byteCount, latencyMs) => latenciesMs.push(latencyMs));
  stopPromise?.finally(() => run.stop());
  const { errors } = await run;
  if (errors + errorResponseCount > 0 || responseCount === 0)
    throw new Error(
      `${url}: ${errors} connection errors, and ${errorResponseCount} of ${responseCount} responses failed`,
    );
  const rate = (1000 * responseCount) / (lastResponseAt - startedAt);
  return { responseCount, rate, p99Ms: getQuantile(latenciesMs, 0.99) };
}

/** Sends one request at a time until `stopPromise` settles, for at most two minutes. */
export const sendLoadUntil = (url, generateBody, stopPromise) =>
  sendLoad(url, generateBody, { connections: 1, duration: 120, stopPromise });
