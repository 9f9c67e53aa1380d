import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { checkResponseSchema } from "./response-schemas.js";

export const BERTH_PATH = join(import.meta.dirname, "../../dist/cli/main.js");
export const SCRATCH_DIRECTORY = mkdtempSync(join(tmpdir(), "berth-test-"));

/** Captured output that is longer than `MAX_OUTPUT_LENGTH` is truncated to its last `OUTPUT_TAIL_LENGTH` characters. */
const MAX_OUTPUT_LENGTH = 2 ** 23;
const OUTPUT_TAIL_LENGTH = 2 ** 20;

const runningChildren = new Set();
process.on("exit", () => {
  for (const child of runningChildren) child.kill("SIGKILL");
  rmSync(SCRATCH_DIRECTORY, { recursive: true, force: true, maxRetries: 5 });
});
for (const signal of ["SIGINT", "SIGTERM", "SIGALRM"]) process.on(signal, () => setImmediate(() => process.exit(1)));

let scratchFileCount = 0;
/** Writes a temporary file and returns its path. `content` is serialized as JSON unless it is a string or a Buffer. */
export function writeScratchFile(content, name = "file") {
  const path = join(SCRATCH_DIRECTORY, `${++scratchFileCount}-${name}`);
  writeFileSync(path, typeof content === "string" || Buffer.isBuffer(content) ? content : JSON.stringify(content));
  return path;
}

export async function findUnusedPort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Polls `condition` until it returns a truthy value, and returns that. A timeout has its last error as `cause`. */
export async function waitUntil(condition, timeoutSeconds = 30) {
  const deadline = Date.now() + timeoutSeconds * 1000;
  for (;;) {
    let cause;
    try {
      const result = await condition();
      if (result) return result;
    } catch (error) {
      cause = error;
    }
    if (Date.now() > deadline)
      throw new Error(`timed out after ${timeoutSeconds} s waiting for ${condition}`, { cause });
    await sleep(50);
  }
}

/** The tests start Berth many times, and this saves a fifth of each start. */
const NODE_COMPILE_CACHE = join(import.meta.dirname, "../../node_modules/.cache/node");

/** Starts a child process, which is killed when this one exits. `stdout` and `stderr` keep the tail of its output. */
export function startProcess(command, args, { env, ...options } = {}) {
  const inheritedEnv = Object.entries(process.env).filter(([name]) => !/^(OS_|BERTH_|NODE_V8|_?TAP)/.test(name));
  // tap adds its loaders to the NODE_OPTIONS of every child, where they are slow and break tsc. `env` sets the variable again.
  const child = spawn("/usr/bin/env", [`NODE_OPTIONS=${env?.NODE_OPTIONS ?? ""}`, command, ...args], {
    env: { ...Object.fromEntries(inheritedEnv), NODE_COMPILE_CACHE, ...env },
    ...options,
  });
  runningChildren.add(child);
  const program = { child, stdout: "", stderr: "", code: undefined };
  for (const stream of ["stdout", "stderr"]) {
    child[stream]?.setEncoding("utf8").on("data", (chunk) => {
      program[stream] =
        (program[stream].length > MAX_OUTPUT_LENGTH ? program[stream].slice(-OUTPUT_TAIL_LENGTH) : program[stream]) +
        chunk;
    });
  }
  program.exited = once(child, "close").then(([code, signal]) => {
    runningChildren.delete(child);
    return Object.assign(program, { code: code ?? signal });
  });
  program.stop = (signal = "SIGKILL") => {
    child.kill(signal);
    return program.exited;
  };
  return program;
}

/** Runs a `berth` command, and resolves when it has exited. */
export const runBerth = (args, options) => startProcess(process.execPath, [BERTH_PATH, ...args], options).exited;

/** Returns a function that sends a request to the Berth at `url`: a GET, or with `body` a POST. */
export const createHttpClient = (url) => async (path, body, headers) => {
  const payload = typeof body === "object" && !Buffer.isBuffer(body) ? JSON.stringify(body) : body;
  const method = body === undefined ? "GET" : "POST";
  const response = await fetch(url + path, {
    method,
    body: payload,
    headers,
    signal: AbortSignal.timeout(60_000),
  });
  const text = await response.text();
  const json = response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : undefined;
  if (json) checkResponseSchema(method, path, response.status, json);
  return { status: response.status, text, json };
};

/**
 * Starts `berth serve` or `berth demo` on a free port, and waits until `probePath` responds with 200. `nodeFlags` lists
 * flags for Node.js. The benchmarks set `program` to run their own servers in place of Berth's CLI.
 */
export async function startBerth(
  args,
  { probePath = "/readyz", nodeFlags = [], program = BERTH_PATH, ...options } = {},
) {
  const address = `127.0.0.1:${await findUnusedPort()}`;
  const berth = startProcess(process.execPath, [...nodeFlags, program, ...args, "--listen", address], options);
  Object.assign(berth, { url: `http://${address}`, sendRequest: createHttpClient(`http://${address}`) });
  if (probePath)
    await waitUntil(async () => berth.code !== undefined || (await berth.sendRequest(probePath)).status === 200, 120);
  if (berth.code !== undefined) throw new Error(`berth exited with ${berth.code}: ${berth.stderr}`);
  return berth;
}
