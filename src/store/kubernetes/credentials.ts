import { dirname, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { bufferFromFileOrString, type Cluster, KubeConfig, type User } from "@kubernetes/client-node";
import { CORE_SCHEMA, mergeTag } from "js-yaml";
import { ClientError, getErrorMessage } from "../../util/errors.ts";
import { readDocuments, readText } from "../../util/files.ts";
import type { JsonObject } from "../../util/json.ts";
import { ConnectionConfig } from "./connection.ts";
import { CredentialPlugin, type PluginSpec } from "./credential-plugin.ts";

/** The API server's address, and the credentials that Berth authenticates with. */
export interface KubeCredentials {
  /** Reads the source again on each call, so that rotated credentials take effect. */
  load(): ConnectionConfig;
  /** Whether the credential from the last `load` is known to have expired. */
  hasExpired(): boolean;
  /** Discards the cached credential, after a 401 response from the API server. */
  invalidate(): void;
}

/** The unprocessed kubeconfig, for the keys that the library does not know and drops. */
interface RawKubeconfig {
  readonly users?: readonly { readonly name?: string; readonly user?: JsonObject }[];
  readonly clusters?: readonly {
    readonly name?: string;
    readonly cluster?: { readonly extensions?: readonly { readonly name?: string }[] };
  }[];
}

/** The library ignores these impersonation keys, so Berth would act with other permissions than kubectl. */
const UNSUPPORTED_USER_KEYS = ["as-groups", "as-uid", "as-user-extra"];
/** kubectl resolves `<<` merge keys. The library's own YAML parser does not, so it receives JSON. */
const KUBECONFIG_SCHEMA = CORE_SCHEMA.withTags(mergeTag);
const PLUGIN_EXTENSION = "client.authentication.k8s.io/exec";

/** The `spec.cluster` field of KUBERNETES_EXEC_INFO. */
const toExecClusterInfo = ({
  server,
  tlsServerName,
  skipTLSVerify,
  caFile,
  caData,
  proxyUrl,
}: Cluster): JsonObject => ({
  server,
  "tls-server-name": tlsServerName,
  "insecure-skip-tls-verify": skipTLSVerify || undefined,
  "certificate-authority-data": bufferFromFileOrString(caFile, caData)?.toString("base64"),
  "proxy-url": proxyUrl,
});

class KubeconfigCredentials implements KubeCredentials {
  private plugin: CredentialPlugin | undefined;
  private readonly path: string;

  constructor(path: string) {
    this.path = path;
  }

  hasExpired(): boolean {
    return this.plugin?.hasExpired ?? false;
  }

  invalidate(): void {
    this.plugin?.invalidate();
  }

  load(): ConnectionConfig {
    const rawConfig = readDocuments(this.path, KUBECONFIG_SCHEMA)[0] as RawKubeconfig | undefined;
    const parsedConfig = this.parseConfig(rawConfig);
    const cluster = parsedConfig.getCurrentCluster();
    if (!cluster) throw new ClientError(`${this.path}: current-context names no cluster that has a server`);
    // Without a user the library would omit the cluster's CA too.
    const user = parsedConfig.getCurrentUser() ?? { name: "anonymous" };
    const rawUser = rawConfig?.users?.find(({ name }) => name === user.name)?.user ?? {};
    const extensions = rawConfig?.clusters?.find(({ name }) => name === cluster.name)?.cluster?.extensions;
    const unsupportedSetting =
      UNSUPPORTED_USER_KEYS.find((key) => Object.keys(rawUser[key] ?? {}).length > 0) ??
      (user.exec?.interactiveMode === "Always" ? "interactiveMode: Always" : undefined) ??
      (user.exec?.provideClusterInfo && extensions?.some(({ name }) => name === PLUGIN_EXTENSION)
        ? `extensions: ${PLUGIN_EXTENSION}`
        : undefined);
    if (unsupportedSetting)
      throw new ClientError(
        `${this.path}: Berth's Kubernetes client does not support "${unsupportedSetting}"; remove it`,
      );

    const server = cluster.server.includes("://") ? cluster.server : `https://${cluster.server}`;
    const token = rawUser.tokenFile ? readText(this.resolvePath(String(rawUser.tokenFile))).trim() : user.token;
    const config = new ConnectionConfig();
    config.loadFromOptions({
      // The library accepts plain HTTP, such as that of `kubectl proxy`, only with `skipTLSVerify`.
      clusters: [{ ...cluster, server, skipTLSVerify: cluster.skipTLSVerify || server.startsWith("http:") }],
      users: [{ ...user, token, exec: undefined }],
      contexts: [
        { name: "berth", cluster: cluster.name, user: user.name, namespace: getContextNamespace(parsedConfig) },
      ],
      currentContext: "berth",
    });
    // As in kubectl, a token takes precedence over a plugin.
    this.configurePlugin(config, token ? undefined : user.exec);
    return config;
  }

  /** Paths in a kubeconfig are relative to its directory. */
  private resolvePath(path: string): string {
    return resolve(dirname(this.path), path);
  }

  private parseConfig(rawConfig: RawKubeconfig | undefined): KubeConfig {
    const config = new KubeConfig();
    try {
      // kubectl rejects an incomplete entry only if it is the current one.
      config.loadFromString(JSON.stringify(rawConfig ?? {}), { onInvalidEntry: "filter" });
    } catch (error) {
      throw new ClientError(`${this.path}: not a kubeconfig: ${getErrorMessage(error).split("\n")[0]}`);
    }
    config.makePathsAbsolute(dirname(this.path));
    return config;
  }

  private configurePlugin(config: KubeConfig, exec: User["exec"]): void {
    if (!exec) {
      this.plugin = undefined;
      return;
    }
    if (typeof exec.command !== "string")
      throw new ClientError(`${this.path}: the current user's exec.command must be a string`);
    const spec: PluginSpec = {
      ...exec,
      command: exec.command.includes("/") ? this.resolvePath(exec.command) : exec.command,
      cluster: exec.provideClusterInfo ? toExecClusterInfo(config.getCurrentCluster() as Cluster) : undefined,
    };
    const plugin = this.plugin && isDeepStrictEqual(this.plugin.spec, spec) ? this.plugin : new CredentialPlugin(spec);
    this.plugin = plugin;
    config.addAuthenticator({
      isAuthProvider: () => true,
      async applyAuthentication(_, options) {
        const { token, clientCertificateData: cert, clientKeyData: key } = await plugin.getCredential();
        if (key) Object.assign(options, { cert, key });
        if (token) Object.assign(options, { headers: { ...options.headers, Authorization: `Bearer ${token}` } });
      },
    });
  }
}

export const createKubeconfigCredentials = (path: string): KubeCredentials => new KubeconfigCredentials(path);

export const POD_CREDENTIALS: KubeCredentials = {
  load() {
    if (!process.env.KUBERNETES_SERVICE_HOST)
      throw new ClientError(
        "--in-cluster works only in a pod, and KUBERNETES_SERVICE_HOST is not set; use --kubeconfig",
      );
    const config = new ConnectionConfig();
    config.loadFromCluster();
    return config;
  },
  hasExpired: () => false,
  invalidate: () => {},
};

export const getContextNamespace = (config: KubeConfig): string =>
  config.getContextObject(config.getCurrentContext())?.namespace?.trim() || "default";
