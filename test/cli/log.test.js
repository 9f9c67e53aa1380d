import { execFileSync } from "node:child_process";
import { closeSync, existsSync, openSync, readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { buildNovaBody } from "../support/bodies.js";
import { buildHost } from "../support/manifests.js";
import {
  runBerth,
  SCRATCH_DIRECTORY,
  startBerth,
  startProcess,
  waitUntil,
  writeScratchFile,
} from "../support/process.js";
import { requirePrograms } from "../support/tools.js";

const STATE_FLAGS = ["--state", writeScratchFile(buildHost("h1"))];
const LOG_MODULE = import.meta.resolve("#berth/cli/log.ts");
const REQUEST_COUNT = 1500;
const NEEDS_FULL_DEVICE = existsSync("/dev/full") ? {} : { skip: "this system has no /dev/full" };

const redirectStdout = (t, path, mode) => {
  const descriptor = openSync(path, mode);
  t.teardown(() => closeSync(descriptor));
  return { stdio: ["ignore", descriptor, "pipe"] };
};

/** Runs `code` in a child process, in which `log` is the result of `createLogger`. */
function startWithLogger(code, nodeFlags = []) {
  const script = `const log = (await import("${LOG_MODULE}")).createLogger("info"); ${code}`;
  return startProcess(process.execPath, [...nodeFlags, "--input-type=module", "--eval", script]);
}

/** Each request is logged, and the total is several times the capacity of a pipe. */
async function assertRespondsAndExits(t, berth) {
  t.teardown(() => berth.stop());
  const statuses = new Set();
  for (let index = 0; index < REQUEST_COUNT; index++)
    statuses.add((await berth.sendRequest("/scheduler?dryRun=true", buildNovaBody(["h1"]))).status);
  t.strictSame(statuses, new Set([200]));
  berth.child.kill("SIGTERM");
  await waitUntil(() => berth.child.exitCode !== null, 10);
  t.strictSame({ exitCode: berth.child.exitCode, stderr: berth.stderr }, { exitCode: 0, stderr: "" });
}

t.test("a full pipe blocks neither responses nor the exit", requirePrograms("mkfifo"), async (t) => {
  const pipe = join(SCRATCH_DIRECTORY, "pipe");
  execFileSync("mkfifo", [pipe]);
  await assertRespondsAndExits(t, await startBerth(["serve", ...STATE_FLAGS], redirectStdout(t, pipe, "r+")));
});

t.test("a closed pipe blocks neither responses nor the exit", async (t) => {
  const berth = await startBerth(["serve", ...STATE_FLAGS]);
  berth.child.stdout.destroy();
  await assertRespondsAndExits(t, berth);
});

t.test("a full disk blocks neither responses nor the exit", NEEDS_FULL_DEVICE, async (t) => {
  const spawnOptions = redirectStdout(t, "/dev/full", "w");
  await assertRespondsAndExits(t, await startBerth(["serve", ...STATE_FLAGS], spawnOptions));
  const demo = await startBerth(["demo"], spawnOptions);
  t.equal((await demo.stop("SIGTERM")).code, 0, "the demo ignores the failure to print its commands");
  t.not(
    (await runBerth(["hosts", ...STATE_FLAGS], spawnOptions)).code,
    0,
    "a query command that cannot print its result fails",
  );
});

t.test("a log file receives every line, including the last", async (t) => {
  const file = writeScratchFile("");
  await assertRespondsAndExits(t, await startBerth(["serve", ...STATE_FLAGS], redirectStdout(t, file, "w")));
  const lines = readFileSync(file, "utf8").trimEnd().split("\n");
  const messages = lines.map((line) => JSON.parse(line).msg);
  t.equal(messages.filter((message) => message === "decided").length, REQUEST_COUNT);
  t.equal(messages.at(-1), "stopping");
});

t.test("buffered lines are written when the process crashes", async (t) => {
  const { code, stdout } = await startWithLogger(`log.info("before the crash"); throw new Error("crash");`).exited;
  t.equal(code, 1);
  t.equal(JSON.parse(stdout).msg, "before the crash");
});

t.test("lines beyond the buffer limit are dropped, and their count is logged when writing resumes", async (t) => {
  // These 300 MB of lines are logged synchronously, and would not fit in the heap.
  const code = `for (let index = 0; index < 100_000; index++) log.info(String(index).padEnd(3000, "x"));`;
  const program = await startWithLogger(code, ["--max-old-space-size=64"]).exited;
  t.equal(program.code, 0);
  const lines = program.stdout.trimEnd().split("\n");
  const lastEntry = JSON.parse(lines.pop());
  t.strictSame(
    { message: lastEntry.msg, totalLineCount: lastEntry.lines + lines.length },
    { message: "log lines were dropped", totalLineCount: 100_000 },
  );
});
