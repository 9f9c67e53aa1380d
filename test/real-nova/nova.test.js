// The plugin in a real Nova. OpenStack is slow to start, so the suites share one, and each reconfigures the plugin.
import { execFileSync } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { SCRATCH_DIRECTORY } from "../support/process.js";
import { requireOpenStack, startOpenStack } from "./openstack.js";
import { getManualCodeBlock } from "./plugin-conf.js";
import { startRecorder } from "./recorder.js";
import { createServerClient } from "./server-client.js";
import { testFailures } from "./suites/failures.js";
import { testFirstSteps } from "./suites/first-steps.js";
import { testIntents } from "./suites/intents.js";
import { testResponses } from "./suites/responses.js";
import { testSettings } from "./suites/settings.js";

const TOKEN = "s3cret-of-berth";
const buildHostOptions = (memoryGib, zone = "az-a") => ({ zone, cpu: 128, mib: memoryGib * 1024 });
/** The memory sizes differ so much that Nova's RAM weigher always prefers node4, then node3, and so on. */
const HOSTS = {
  node1: buildHostOptions(256),
  node2: buildHostOptions(512),
  node3: buildHostOptions(768),
  node4: buildHostOptions(1024),
  // An evacuated host stays down, so the evacuation test has its own zone.
  spare1: buildHostOptions(256, "az-b"),
  spare2: buildHostOptions(256, "az-b"),
  metal: { ...buildHostOptions(256, "az-metal"), type: "ironic" },
};

t.test("in a real Nova", requireOpenStack(), async (t) => {
  const configDirectory = mkdtempSync(join(SCRATCH_DIRECTORY, "etc-nova-"));
  execFileSync("sh", ["-ec", getManualCodeBlock("sh").replaceAll("/etc/nova", configDirectory)], {
    cwd: join(import.meta.dirname, "../.."),
    env: { PATH: process.env.PATH, TOKEN },
  });
  const proxy = await startRecorder();
  t.teardown(proxy.stop);
  const openstack = await startOpenStack({
    hosts: HOSTS,
    pluginDirectory: join(configDirectory, "plugins"),
    extraEnv: { http_proxy: proxy.url },
  });
  t.teardown(openstack.stop);
  const servers = createServerClient(openstack);
  await servers.createFlavor("small", 1, 1024, { "quota:hw_version": "2101" });
  await servers.createFlavor("large", 2, 2048, { "quota:hw_version": "2101" });

  const fixture = { openstack, servers, hosts: HOSTS, token: TOKEN, tokenFile: join(configDirectory, "berth-token") };
  await t.test("the manual's first steps", (t) => testFirstSteps(t, fixture));
  await t.test("the plugin sends the intent of each operation", (t) => testIntents(t, fixture));
  await t.test("Nova applies Berth's response", (t) => testResponses(t, fixture));
  await t.test("the plugin's settings", (t) => testSettings(t, fixture));
  await t.test("a request without a usable response", (t) => testFailures(t, fixture));

  t.notOk(openstack.getLog().includes(TOKEN), "the token is not in Nova's log");
  t.strictSame(proxy.requests, [], "the http_proxy in Nova's environment was not used");
});
