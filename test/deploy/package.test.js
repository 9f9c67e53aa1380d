import { cpSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import t from "tap";
import { VERSION } from "#berth/util/version.ts";
import { buildNovaBody } from "../support/bodies.js";
import { buildHost } from "../support/manifests.js";
import {
  createHttpClient,
  findUnusedPort,
  SCRATCH_DIRECTORY,
  startProcess,
  waitUntil,
  writeScratchFile,
} from "../support/process.js";
import { requirePrograms } from "../support/tools.js";
import { REPOSITORY_ROOT, runProgram } from "./helm.js";

// Git hooks and `npm test` set variables that would point git and npm at this checkout, so unset them.
const inheritedVariables = Object.keys(process.env).filter((name) => /^(GIT_|npm_config_local_prefix$)/.test(name));
const env = Object.fromEntries(inheritedVariables.map((name) => [name, undefined]));

/** Installs `packageSpec` into an empty project, and smoke-tests the installed command. */
async function assertPackageWorks(t, name, packageSpec) {
  const cwd = join(SCRATCH_DIRECTORY, name);
  mkdirSync(cwd);
  writeFileSync(join(cwd, "package.json"), "{}");
  await runProgram("npm", ["install", "--prefer-offline", "--no-audit", "--no-fund", packageSpec], { cwd, env });
  const command = join(cwd, "node_modules/.bin/berth");
  t.equal((await startProcess(command, ["--version"], { cwd }).exited).stdout.trim(), VERSION);

  const address = `127.0.0.1:${await findUnusedPort()}`;
  const berth = startProcess(command, ["serve", "--state", writeScratchFile(buildHost("h1")), "--listen", address], {
    cwd,
  });
  t.teardown(() => berth.stop());
  const httpClient = createHttpClient(`http://${address}`);
  await waitUntil(async () => berth.code !== undefined || (await httpClient("/readyz")).status === 200, 120);
  t.equal(berth.stderr, "");
  t.strictSame((await httpClient("/scheduler", buildNovaBody(["h1"]))).json, { hosts: ["h1"] });
  for (const page of ["/", "/docs/", "/openapi.json"]) t.equal((await httpClient(page)).status, 200, page);

  // `--kubeconfig` exercises the Kubernetes client, which is loaded lazily.
  const { stderr } = await startProcess(command, ["serve", "--kubeconfig", writeScratchFile({})], { cwd }).exited;
  t.match(stderr, "names no cluster");
  for (const path of ["chart/templates/_helpers.tpl", "chart/files/alerts.yaml", "crds/reservations.yaml"])
    t.ok(existsSync(join(cwd, "node_modules/berth/deploy", path)), path);
}

t.test("the package", requirePrograms("git", "npm"), async (t) => {
  // Use a copy, because `npm pack` runs the build, which deletes the dist/ that other tests are using.
  const copyDirectory = join(SCRATCH_DIRECTORY, "source");
  const trackedPaths = (await runProgram("git", ["ls-files", "-z"], { cwd: REPOSITORY_ROOT })).split("\0");
  for (const path of trackedPaths.filter(
    (trackedPath) => trackedPath && existsSync(join(REPOSITORY_ROOT, trackedPath)),
  ))
    cpSync(join(REPOSITORY_ROOT, path), join(copyDirectory, path));
  const runGit = (...args) => runProgram("git", args, { cwd: copyDirectory, env });
  await runGit("init");
  await runGit("add", "--all");
  const gitSettings = ["user.name=test", "user.email=test@example.invalid", "commit.gpgSign=false"];
  await runGit(...gitSettings.flatMap((setting) => ["-c", setting]), "commit", "--message=Copy");

  await t.test("installs from an npm pack tarball", async (t) => {
    symlinkSync(join(REPOSITORY_ROOT, "node_modules"), join(copyDirectory, "node_modules"));
    await runProgram("npm", ["pack"], { cwd: copyDirectory, env });
    await assertPackageWorks(t, "from-tarball", join(copyDirectory, `berth-${VERSION}.tgz`));
  });

  await t.test("npx in the checkout does not rebuild dist/", async (t) => {
    const markerPath = join(copyDirectory, "dist/mark");
    writeFileSync(markerPath, "");
    const cacheEnv = { npm_config_cache: join(SCRATCH_DIRECTORY, "npx-cache"), npm_config_offline: "true" };
    t.equal(
      (await runProgram("npx", ["berth", "--version"], { cwd: copyDirectory, env: { ...env, ...cacheEnv } })).trim(),
      VERSION,
    );
    t.ok(existsSync(markerPath));
  });

  await t.test("installs from a git URL", (t) =>
    assertPackageWorks(t, "from-git", `git+${pathToFileURL(copyDirectory)}`),
  );
});
