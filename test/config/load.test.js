import { readFileSync } from "node:fs";
import t from "tap";
import { loadConfig } from "#berth/config/load.ts";
import { DEFAULT_SETTINGS } from "#berth/config/settings.ts";
import { PACKING_PIPELINE, SPREADING_PIPELINE } from "#berth/domain/request.ts";
import { writeScratchFile } from "../support/process.js";

const loadConfigContent = (content) => loadConfig(writeScratchFile(content));

t.test("memory accepts common unit spellings, and a valid Kubernetes quantity takes precedence", async (t) => {
  const loadHeadroom = (memory) => loadConfigContent(`hosts: {headroom: {memory: ${memory}}}`).hosts.headroom.memory;
  t.strictSame(["8Gi", "8GiB", "8\u00a0GiB", "8 gib", "8G"].map(loadHeadroom), [
    2 ** 33,
    2 ** 33,
    2 ** 33,
    2 ** 33,
    8e9,
  ]);
});

t.test("an absent, empty or null key takes its default", async (t) => {
  t.strictSame(loadConfig(undefined), DEFAULT_SETTINGS);
  const emptyConfigs = [
    "",
    "# nothing\n",
    "---\n",
    "null",
    "holds:\nreconcile: {}\n",
    "holds: {ttl: ~}\nresourceGroups:",
  ];
  for (const text of [...emptyConfigs, "reconcile: {manage: null}", "domains: {names: null, externalPrefixes: null}"])
    t.strictSame(loadConfigContent(text), DEFAULT_SETTINGS, JSON.stringify(text));
  t.strictSame(loadConfigContent("resourceGroups: {a: null}").resourceGroups, new Map([["a", {}]]));
});

t.test("a byte-order mark, CRLF, quoted numbers and True are accepted", async (t) => {
  const { holds, failover, resourceGroups } = loadConfigContent(
    "\ufeff---\r\nholds: {ttl: 1h30m, hosts: '2'} # two\r\nfailover:\r\n  adopt: True\r\nresourceGroups: {2101: {extraSpecs: {a: 1}}}\r\n---\r\n",
  );
  t.strictSame(holds, { ttl: 5_400_000, hosts: 2 });
  t.strictSame(failover, { flavors: {}, adopt: true });
  t.strictSame(resourceGroups, new Map([["2101", { a: "1" }]]));
});

t.test("JSON numbers and booleans decode like their string forms", async (t) => {
  t.strictSame(
    loadConfigContent({
      hosts: { headroom: { cpu: 0.5 } },
      reconcile: { repairGrace: 0 },
      failover: { adopt: true, flavors: { "hana_*": 2 } },
      domains: { names: { d1: 7 }, externalPrefixes: [true] },
    }),
    {
      ...DEFAULT_SETTINGS,
      hosts: { source: "hypervisors", headroom: { cpu: 500, memory: 0 } },
      reconcile: { ...DEFAULT_SETTINGS.reconcile, repairGrace: 0 },
      failover: { adopt: true, flavors: { "hana_*": 2 } },
      domains: { names: new Map([["d1", "7"]]), externalPrefixes: ["true"] },
    },
  );
});

t.test("two keys that share a YAML anchor keep separate defaults", async (t) => {
  const { pipelines } = loadConfigContent(
    `pipelines: {${SPREADING_PIPELINE}: &both {smallHost: 5}, ${PACKING_PIPELINE}: *both}`,
  );
  for (const name of [SPREADING_PIPELINE, PACKING_PIPELINE])
    t.strictSame(pipelines[name], { ...DEFAULT_SETTINGS.pipelines[name], smallHost: 5 }, name);
});

t.test("manageIsDefault is true unless the file sets reconcile.manage", async (t) => {
  for (const [text, expected] of Object.entries({
    "holds: {hosts: 2}": true,
    "reconcile: {repairGrace: 1m}": true,
    "reconcile: {manage: }": true,
    "reconcile: {manage: []}": false,
    "reconcile: {manage: [holds, slots, failover, repair]}": false,
  }))
    t.equal(loadConfigContent(text).reconcile.manageIsDefault, expected, text);
});

t.test("the documented defaults equal DEFAULT_SETTINGS", async (t) => {
  const markdown = readFileSync(new URL("../../docs/configuration.md", import.meta.url), "utf8");
  t.strictSame(loadConfigContent(/```yaml\n(.*?)```/s.exec(markdown)[1]), {
    ...DEFAULT_SETTINGS,
    reconcile: { ...DEFAULT_SETTINGS.reconcile, manageIsDefault: false },
  });
});

t.test("a validation error names the key and the expected value", async (t) => {
  for (const [text, message] of Object.entries({
    "hold: {}": /-file: hold is not a known key; valid keys are hosts, holds/,
    "holds: 3": /holds must be a mapping, not "3"/,
    "holds: {ttl: 15}": /holds.ttl must be a duration/,
    "holds: {ttl: 0s}": /at least 1s/,
    "holds: {hosts: -1}": /holds.hosts must be a whole number/,
    "holds: {hosts: 101}": /holds.hosts must be a whole number from 0 to 100, not "101"/,
    "hosts: {headroom: {memory: 4096}}": /headroom.memory must be .* such as 8Gi, not "4096"/,
    "reconcile: {manage: holds}": /manage must be a list/,
    "reconcile: {manage: [hold]}": /reconcile.manage must be among holds, slots/,
    "reconcile: {manageIsDefault: true}": /manageIsDefault is not a known key/,
    "failover: {adopt: yes}": /true or false/,
    "failover: {flavors: {a/b: 9}}": /failover.flavors.a\/b must be a whole number from 0 to 8, not "9"/,
    "failover: {flavors: {a: null}}": /failover.flavors.a must be a whole number from 0 to 8$/,
    "pipelines: {kvm-hana-bin-packing: {speed: 1}}": /speed is not a known key/,
    "resourceGroups: {a: {specs: {}}}": /resourceGroups.a.specs is not a known key; valid keys are extraSpecs/,
    "holds: {}\nholds: {}": /line 2.*duplicated/,
    "holds: {}\n---\nhosts: {}": /expected 1 YAML document, found 2 documents/,
    "[]": /the file must be a mapping/,
  }))
    t.throws(() => loadConfigContent(text), { message }, text);
});
