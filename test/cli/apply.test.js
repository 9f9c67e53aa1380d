import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { buildCommitment, buildSpec } from "../support/commitments.js";
import { buildHost, buildList } from "../support/manifests.js";
import { runBerth, SCRATCH_DIRECTORY, startBerth, writeScratchFile } from "../support/process.js";

const MANIFEST = `apiVersion: berth.cloud/v1alpha1
kind: Commitment
metadata:
  name: acme
spec:
  project: owner
  zone: az-a
  count: 2
  cpu: 4
  memory: 16 GiB
  resourceGroup: 2101
  end: 2099-01-01
`;

const berth = await startBerth(["serve", "--state", writeScratchFile(buildList([buildHost("a")]))]);
t.teardown(() => berth.stop());

async function runApply(...args) {
  const { code, stdout, stderr } = await runBerth(["apply", "--url", berth.url, ...args]);
  return { code, output: stdout + stderr };
}

t.test("berth apply stores a directory, prints a diff, and exits 1 if a commitment is not booked", async (t) => {
  const directory = join(SCRATCH_DIRECTORY, "contracts");
  mkdirSync(directory);
  writeFileSync(join(directory, "acme.yaml"), `\ufeff${MANIFEST.replaceAll("\n", "\r\n")}`);
  writeFileSync(join(directory, "kustomization.yaml"), "kind: Kustomization\nresources: [acme.yaml]\n");
  t.match(await runApply("-f", directory), {
    code: 0,
    output: /^acme: created, active\n\+ project: owner\n.*skipped a Kustomization/s,
  });
  const largerFile = writeScratchFile(MANIFEST.replace("count: 2", "count: 5"));
  t.match(await runApply("-f", largerFile, "--dry-run"), {
    code: 1,
    output: /^acme: would be changed, degraded\. It does not fit: .*\n- count: 2\n\+ count: 5\n.*dry run/s,
  });
  const jsonFile = writeScratchFile(JSON.stringify(buildCommitment("second", buildSpec(2))));
  t.match(await runApply("-f", directory, "-f", jsonFile), {
    code: 0,
    output: /^acme: unchanged, active\n\nsecond: created, active/,
  });
});

t.test("an invalid file is an error that names the file and the cause", async (t) => {
  for (const [text, cause] of [
    [MANIFEST.replace("count", "cuont"), /Commitment acme: "cuont" is not a known field; the nearest is count/],
    [MANIFEST.replace("kind: Commitment", "kind: Comitment"), /kind "Comitment" of apiVersion .* is unknown/],
    [MANIFEST.replace("2099-01-01", "01/02/2099"), /end must be written year first/],
    [`${MANIFEST}---\n${MANIFEST}`, /Commitment acme is defined twice/],
    [MANIFEST.replace("  end:", "end:"), /"end" is not a known top-level field/],
    ["kind: ConfigMap", /has no Commitment/],
  ]) {
    const file = writeScratchFile(text);
    const { code, output } = await runApply("-f", file);
    t.match({ code, output, namesFile: output.includes(file) }, { code: 2, output: cause, namesFile: true });
  }
});
