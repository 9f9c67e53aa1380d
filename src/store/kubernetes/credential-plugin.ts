// A kubeconfig's `exec` plugin. The library's own runner has no timeout, starts one process for each caller, keeps a
// token after a 401, and does not set KUBERNETES_EXEC_INFO.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { JsonObject } from "../../util/json.ts";
import { SECOND } from "../../util/time.ts";

export interface PluginSpec {
  readonly apiVersion?: string;
  readonly command: string;
  readonly args?: readonly unknown[] | null;
  readonly env?: readonly { readonly name: string; readonly value: string }[] | null;
  /** The cluster's details, for a plugin with `provideClusterInfo`. */
  readonly cluster?: JsonObject;
}

interface PluginCredential {
  readonly token?: string;
  readonly clientCertificateData?: string;
  readonly clientKeyData?: string;
  readonly expirationTimestamp?: string;
}

const PLUGIN_TIMEOUT_MS = 15 * SECOND;

/** The plugin's stdout contains secrets, so no error message includes it. */
async function runPlugin(
  { apiVersion, command, args, env, cluster }: PluginSpec,
  timeoutMs: number,
): Promise<PluginCredential> {
  const execInfo = { apiVersion, kind: "ExecCredential", spec: { interactive: false, cluster } };
  const pluginEnv = Object.fromEntries((env ?? []).map(({ name, value }) => [name, value]));
  const options = {
    env: { ...process.env, ...pluginEnv, KUBERNETES_EXEC_INFO: JSON.stringify(execInfo) },
    timeout: timeoutMs,
    killSignal: "SIGKILL" as const,
  };
  const createError = (reason: string): Error => new Error(`the credential plugin ${command} ${reason}`);
  const execution = promisify(execFile)(command, (args ?? []).map(String), options);
  execution.child.stdin?.end();
  const { stdout } = await execution.catch(({ killed, code, stderr = "" }) => {
    const lastLine = stderr.trim().split("\n").at(-1).slice(0, 200);
    throw createError(
      killed ? `timed out after ${timeoutMs / SECOND} s` : `failed (${code})${lastLine && `: ${lastLine}`}`,
    );
  });
  try {
    const { status } = JSON.parse(stdout) as { status: PluginCredential };
    if (status.token || status.clientKeyData) return status;
  } catch {}
  throw createError("printed no ExecCredential with status.token or status.clientKeyData");
}

/** Caches the plugin's credential. Concurrent callers share one execution. */
export class CredentialPlugin {
  private cachedCredential: PluginCredential | undefined;
  private pendingCredential: Promise<PluginCredential> | undefined;
  readonly spec: PluginSpec;
  private readonly timeoutMs: number;

  constructor(spec: PluginSpec, timeoutMs = PLUGIN_TIMEOUT_MS) {
    this.spec = spec;
    this.timeoutMs = timeoutMs;
  }

  /** A credential without `expirationTimestamp` is valid until `invalidate` is called. */
  get hasExpired(): boolean {
    return !this.cachedCredential || Date.parse(this.cachedCredential.expirationTimestamp ?? "") <= Date.now();
  }

  invalidate(): void {
    this.cachedCredential = undefined;
  }

  async getCredential(): Promise<PluginCredential> {
    if (this.cachedCredential && !this.hasExpired) return this.cachedCredential;
    this.pendingCredential ??= runPlugin(this.spec, this.timeoutMs).finally(() => (this.pendingCredential = undefined));
    this.cachedCredential = await this.pendingCredential;
    return this.cachedCredential;
  }
}
