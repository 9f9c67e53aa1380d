import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as yaml from "js-yaml";
import t from "tap";
import { KINDS } from "#berth/manifests/kinds.ts";
import { readStateFiles } from "#berth/store/memory/state-files.ts";
import { buildCommittedSlot, buildHost, buildList } from "../../support/manifests.js";
import { SCRATCH_DIRECTORY, writeScratchFile } from "../../support/process.js";

const manifests = [
  buildHost("h1", { vms: { 1: 4 } }),
  buildCommittedSlot("c", "h1", 8, { project: "0123", allocations: { 1: 4 } }),
].map((manifest) => JSON.parse(JSON.stringify(manifest)));
const validYaml = manifests.map((manifest) => yaml.dump(manifest)).join("---\n");
const readObjects = (path) => readStateFiles(path).map((manifest) => KINDS[manifest.kind].parse(manifest));

t.test("all supported formats and encodings of a state file parse to the same objects", async (t) => {
  const expected = readObjects(writeScratchFile(buildList(manifests)));
  for (const [name, text] of Object.entries({
    documents: validYaml,
    "a YAML list": yaml.dump(buildList(manifests)),
    "a bare array": JSON.stringify(manifests),
    "a byte-order mark and CRLF": `\ufeff${validYaml.replaceAll("\n", "\r\n")}`,
    "JSON with a byte-order mark": `\ufeff${JSON.stringify(buildList(manifests), null, "\t")}`,
    "comments and empty documents": `# region\n---\n---\n${validYaml}\n---\n# end\n`,
    "no quotes": validYaml.replace(/'(.+)'/g, "$1"),
    "other kinds": `${validYaml}---\nkind: ConfigMap\n---\napiVersion: scheduling.example/v1\nkind: Reservation\n---\nkind: List\nitems:\n`,
  })) {
    t.strictSame(readObjects(writeScratchFile(text)), expected, name);
  }
  t.strictSame(readObjects(writeScratchFile(buildList([]))), [], "an empty list");
  const directory = join(SCRATCH_DIRECTORY, "state");
  mkdirSync(join(directory, "nested"), { recursive: true });
  for (const [name, content] of [
    ["a.YAML", manifests[0]],
    ["nested/b.json", manifests[1]],
    ["README.md", "x"],
    [".b.json", manifests[1]],
  ])
    writeFileSync(join(directory, name), JSON.stringify(content));
  t.strictSame(readObjects(directory), expected, "a directory");
});

t.test("an invalid state file is rejected with the cause", async (t) => {
  for (const [content, message] of [
    ["", /is empty/],
    ["a: [", /line \d+: not valid YAML/],
    ["kind: Hypervisor\n\tmetadata: {}", /line 2.*tab/],
    [Buffer.from(`\ufeff${validYaml}`, "utf16le"), /not UTF-8/],
    ["just words", /has no kind/],
    [validYaml.replace("kind: Reservation", "kind: Reservation."), /kind "Reservation." is invalid/],
    ["kind: Hypervisor", /has no metadata.name/],
    [`${validYaml}---\n${validYaml}`, /Hypervisor h1 is defined twice/],
    [
      validYaml.replace("32Gi", "32 GB"),
      /Reservation c: spec.resources.memory must be a quantity such as 32Gi, not "32 GB"/,
    ],
    [validYaml.replace("type: CommittedResourceReservation", "type: committed"), /spec.type must be one of/],
    [[buildHost("h", { status: { traits: "A" } })], /Hypervisor h: status.traits must be a list/],
    [[buildCommittedSlot("c", "h", 1, { spec: { endTime: "1/2/2030" } })], /spec.endTime must be a time/],
  ]) {
    t.throws(() => readStateFiles(writeScratchFile(content)), { message });
  }
});
