// Installs the missing programs that tests run under TOOLS_PREFIX, and prints its bin directory. It needs no privileges.
import { execFileSync } from "node:child_process";
import { cpSync, globSync, mkdirSync, mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { findProgram, TOOLS_PREFIX } from "../test/support/tools.js";

const CONDA_PACKAGES = { etcd: "etcd", "kube-apiserver": "kubernetes-server", helm: "kubernetes-helm" };
const BIN_DIRECTORY = join(TOOLS_PREFIX, "bin");

/** Runs a program with its output on stderr, because stdout carries only BIN_DIRECTORY. */
const runProgram = (program, args, cwd) => execFileSync(program, args, { cwd, stdio: ["ignore", 2, 2] });

function installCondaPackages() {
  const packages = Object.entries(CONDA_PACKAGES)
    .filter(([program]) => !findProgram(program))
    .map(([, packageName]) => packageName);
  const micromamba = findProgram("micromamba");
  if (packages.length === 0 || !micromamba) return;
  console.error(`Installing ${packages.join(", ")} from conda-forge into ${TOOLS_PREFIX}`);
  // `micromamba install` requires this marker, and `create` rejects a directory that already contains promtool.
  mkdirSync(join(TOOLS_PREFIX, "conda-meta"), { recursive: true });
  const options = ["-y", "-q", "-p", TOOLS_PREFIX, "--override-channels", "-c", "conda-forge"];
  runProgram(micromamba, ["install", ...options, ...packages]);
}

/** conda-forge's prometheus package omits promtool. Extracting Debian's package starts no service. */
function installPromtool() {
  if (findProgram("promtool") || !findProgram("apt-get")) return;
  console.error(`Extracting promtool from the apt package prometheus into ${TOOLS_PREFIX}`);
  using directory = mkdtempDisposableSync(join(tmpdir(), "berth-promtool-"));
  const options = ["-qq", "-o", `Dir::State::Lists=${directory.path}`, "-o", `Dir::Cache=${directory.path}`];
  runProgram("apt-get", [...options, "update"]);
  runProgram("apt-get", [...options, "download", "prometheus"], directory.path);
  runProgram("dpkg", ["--extract", ...globSync("prometheus_*.deb", { cwd: directory.path }), "."], directory.path);
  cpSync(join(directory.path, "usr/bin/promtool"), join(BIN_DIRECTORY, "promtool"));
}

for (const install of [installCondaPackages, installPromtool]) {
  try {
    install();
  } catch (error) {
    console.error(`${error.message}\nThe tests that need these programs will be skipped.`);
  }
}
console.log(BIN_DIRECTORY);
