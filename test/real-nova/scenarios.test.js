// A real Nova with the plugin, and a Berth on a real API server that mirrors Nova's hosts, configured as in the manual.
// A scenario spends most of its time waiting for the mirror, so the scenarios run concurrently, each in its own zone.
import * as yaml from "js-yaml";
import t from "tap";
import { ControlPlane, HYPERVISORS_PATH, requireControlPlane } from "../support/control-plane.js";
import { writeScratchFile } from "../support/process.js";
import { startBerthForTest } from "./berth.js";
import { requireOpenStack, startOpenStack } from "./openstack.js";
import { buildPluginConf, getManualCodeBlock } from "./plugin-conf.js";
import { createServerClient } from "./server-client.js";
import { SCENARIOS } from "./suites/scenarios.js";
import { buildZoneHosts, FLAVOR_UNITS, Zone } from "./zone.js";

/** Nova has a single thread, so the requests of more scenarios would only queue. */
const MAX_CONCURRENT_SCENARIOS = 6;
const TOKEN = "s3cret-of-berth";

t.test("with a real Nova and a real API server", { ...requireControlPlane(), ...requireOpenStack() }, async (t) => {
  const kvmHosts = Object.assign(
    {},
    ...SCENARIOS.map(({ zoneName, hostCount }) => buildZoneHosts(zoneName, hostCount)),
  );
  const hosts = { ...kvmHosts, metal: { zone: "metal", cpu: 8, mib: 16384, type: "ironic" } };
  const [controlPlane, openstack] = await Promise.all([ControlPlane.start(), startOpenStack({ hosts })]);
  t.teardown(() => Promise.all([controlPlane.stop(), openstack.stop()]));
  const servers = createServerClient(openstack);
  for (const [name, unitCount] of Object.entries(FLAVOR_UNITS))
    await servers.createFlavor(name, unitCount, unitCount * 1024, { "quota:hw_version": "2101" });

  const tokenFile = writeScratchFile(TOKEN);
  const config = { ...yaml.load(getManualCodeBlock("yaml")).config, failover: { flavors: { protected: 1 } } };
  const flags = ["--kubeconfig", controlPlane.writeKubeconfig(), "--config", writeScratchFile(config)];
  const berth = await startBerthForTest(t, flags, { token: TOKEN, tokenFile }, openstack.getAuthEnv("admin"));
  // With on_failure = refuse, a request that gets no response from Berth fails its scenario.
  const pluginConf = buildPluginConf({ url: berth.url, token_file: tokenFile, on_failure: "refuse" });
  await openstack.configureScheduler(`${pluginConf}[api]\nmax_limit = 20\n`);

  await t.test("scenarios", async (t) => {
    t.jobs = MAX_CONCURRENT_SCENARIOS;
    const runScenario = ({ zoneName, title, runTest }) =>
      t.test(title, async (t) => {
        const hostNames = Object.keys(kvmHosts).filter((name) => kvmHosts[name].zone === zoneName);
        const zone = new Zone({ openstack, servers, controlPlane, berth }, zoneName, hostNames);
        await zone.createOwnerSlot();
        await runTest(t, zone);
        await zone.assertSlotGuarantee(t);
      });
    await Promise.all(SCENARIOS.map(runScenario));
  });

  const mirroredHosts = (await controlPlane.list(HYPERVISORS_PATH)).map(({ metadata }) => metadata.name);
  t.strictSame(mirroredHosts.sort(), Object.keys(kvmHosts).sort(), "only the KVM hosts are mirrored");
  t.match(await servers.bootServer({ flavor: "small", zone: "metal" }), { status: "ACTIVE", host: "metal" });
  t.notMatch(openstack.getLog(), "No usable answer from Berth");
});
