import { join } from "node:path";
import * as yaml from "js-yaml";
import { SCRATCH_DIRECTORY, startProcess, writeScratchFile } from "../support/process.js";
import { findProgram } from "../support/tools.js";

export const REPOSITORY_ROOT = join(import.meta.dirname, "../..");
export const CHART_DIRECTORY = join(REPOSITORY_ROOT, "deploy/chart");

/** Runs `program` and returns its stdout. On a non-zero exit code, throws an error with its stderr and stdout. */
export async function runProgram(program, args, options) {
  const { code, stdout, stderr } = await startProcess(findProgram(program) ?? program, args, options).exited;
  if (code !== 0) throw new Error(`${program} ${args[0]} exited with code ${code}:\n${stderr}${stdout}`);
  return stdout;
}

/** Runs Helm isolated from the user's `HELM_*` variables, Helm directories and kubeconfig. */
export function runHelm(args, kubeconfig = join(SCRATCH_DIRECTORY, "no-cluster")) {
  const unsetVariables = Object.keys(process.env).flatMap((name) =>
    name.startsWith("HELM_") ? [[name, undefined]] : [],
  );
  const directoryVariables = ["CACHE", "CONFIG", "DATA"].map((kind) => [
    `HELM_${kind}_HOME`,
    join(SCRATCH_DIRECTORY, "helm"),
  ]);
  return runProgram("helm", args, {
    env: { ...Object.fromEntries([...unsetVariables, ...directoryVariables]), KUBECONFIG: kubeconfig },
  });
}

export const createValuesArgs = (values) => [
  "--values",
  writeScratchFile({ image: { repository: "berth" }, ...values }),
];

/** Returns the rendered manifests, keyed by kind and name, for example `Service/berth`. */
export async function renderChart(values) {
  const text = await runHelm([
    "template",
    "berth",
    CHART_DIRECTORY,
    "--kube-version=1.34.0",
    ...createValuesArgs(values),
  ]);
  return Object.fromEntries(
    yaml.loadAll(text).map((manifest) => [`${manifest.kind}/${manifest.metadata.name}`, manifest]),
  );
}
