// The duration of select_destinations in a real Nova, with and without the plugin. NOVA_HOSTS sets the number of hosts.
import { createResources } from "#berth/domain/resources.ts";
import { startOpenStack } from "../test/real-nova/openstack.js";
import { buildPluginConf } from "../test/real-nova/plugin-conf.js";
import { createServerClient } from "../test/real-nova/server-client.js";
import { ControlPlane } from "../test/support/control-plane.js";
import { buildHost } from "../test/support/manifests.js";
import { waitUntil, writeScratchFile } from "../test/support/process.js";
import { getMedian, getQuantile } from "./measure.js";
import { getMetric, startBerthServer, stopAllServers, waitForEmptyQueue } from "./servers.js";
import { createBodyGenerator, PLAIN_CREATE_MIX, sendLoad } from "./traffic.js";

const HOST_COUNT = Number(process.env.NOVA_HOSTS ?? 100);
const ROUND_COUNT = 12;
const BOOTS_PER_ROUND = 5;
const WARM_UP_REQUEST_COUNT = 800;
/** All compute services share the scheduler's thread here, so their periodic work is reduced to a minimum. */
const BASE_NOVA_CONF = `[DEFAULT]
periodic_enable = false
report_interval = 3000
service_down_time = 10000
`;

function formatQuartiles(durationsMs) {
  const [lower, median, upper] = [0.25, 0.5, 0.75].map((fraction) => getQuantile(durationsMs, fraction).toFixed(0));
  return `${median} ms (quartiles ${lower} and ${upper})`;
}

export async function measureNovaOverhead(printResult) {
  const hostNames = Array.from({ length: HOST_COUNT }, (_, index) => `node${index}`);
  const hosts = Object.fromEntries(hostNames.map((name) => [name, { zone: "az-a", cpu: 128, mib: 2 ** 19 }]));
  const [controlPlane, openstack] = await Promise.all([
    ControlPlane.start(),
    startOpenStack({ hosts, novaConf: BASE_NOVA_CONF }),
  ]);
  try {
    await controlPlane.create(...hostNames.map((name) => buildHost(name, { size: createResources(128, 2 ** 19) })));
    const berth = await startBerthServer(["--kubeconfig", controlPlane.writeKubeconfig()]);
    const region = { hosts: hostNames.map((name) => ({ name })), projects: ["p"] };
    await sendLoad(berth.url, createBodyGenerator(region, PLAIN_CREATE_MIX), { amount: WARM_UP_REQUEST_COUNT });
    await waitForEmptyQueue(berth);
    const servers = createServerClient(openstack);
    await servers.createFlavor("small", 1, 1024);
    const getLoggedDurations = () =>
      Array.from(openstack.getLog().matchAll(/select_destinations took (\S+) ms/g), ([, value]) => Number(value));
    async function measureBoot() {
      const previousCount = getLoggedDurations().length;
      const { server } = await servers.createServer({ flavor: "small" });
      // Poll the log, because polling Nova's API would compete with the scheduler for its thread.
      await waitUntil(() => getLoggedDurations().length > previousCount, 120);
      const { status } = await servers.waitUntilIdle(server.id);
      if (status !== "ACTIVE") throw new Error(`server ${server.id} has the status ${status}, expected ACTIVE`);
      return getLoggedDurations().at(-1);
    }
    async function measureRound(pluginConf) {
      await openstack.configureScheduler(BASE_NOVA_CONF + pluginConf);
      // The first request after a restart fills the scheduler's caches, so it is not counted.
      await measureBoot();
      return Array.fromAsync({ length: BOOTS_PER_ROUND }, measureBoot);
    }
    const pluginConf = buildPluginConf({ url: berth.url, token_file: writeScratchFile("any"), on_failure: "refuse" });
    const [durationsWithoutBerth, durationsWithBerth] = [[], []];
    for (let round = 0; round < ROUND_COUNT; round++) {
      durationsWithoutBerth.push(...(await measureRound("")));
      durationsWithBerth.push(...(await measureRound(pluginConf)));
    }
    const checkCount = (await getMetric(berth, /^berth_hold_checks_total.*passed/)) - WARM_UP_REQUEST_COUNT;
    const expectedCount = ROUND_COUNT * (BOOTS_PER_ROUND + 1);
    if (checkCount !== expectedCount)
      throw new Error(`expected ${expectedCount} passed hold checks, found ${checkCount}`);
    const overheadMs = getMedian(durationsWithBerth) - getMedian(durationsWithoutBerth);
    const comparison = `${formatQuartiles(durationsWithBerth)} against ${formatQuartiles(durationsWithoutBerth)}`;
    printResult(
      `Added to Nova's median select_destinations, ${HOST_COUNT} computes`,
      `${overheadMs.toFixed(1)} ms; ${comparison}`,
    );
  } finally {
    await stopAllServers();
    await Promise.all([controlPlane.stop(), openstack.stop()]);
  }
}
