import type { Logger } from "pino";
import { createMemoryBackend } from "../app/backends/memory.ts";
import { Replica, type ReplicaOptions } from "../app/replica.ts";
import { hasProtectedFlavors } from "../config/failover-policy.ts";
import { loadConfig } from "../config/load.ts";
import type { Settings } from "../config/settings.ts";
import { type ListenFlags, startServer } from "../http/listener.ts";
import { readStateFiles, SNAPSHOT_LIMITATIONS } from "../store/memory/state-files.ts";
import { systemClock } from "../util/async/clock.ts";
import { ClientError } from "../util/errors.ts";
import { createLogger } from "./log.ts";

interface ServeFlags extends ListenFlags {
  readonly state?: string;
  readonly kubeconfig?: string;
  readonly inCluster?: boolean;
  readonly namespace?: string;
  readonly config?: string;
  readonly reconcile: boolean;
}

async function createAdapters(
  flags: ServeFlags,
  settings: Settings,
  isShadow: boolean,
  log: Logger,
): Promise<Pick<ReplicaOptions, "backend" | "createOpenStack">> {
  if (flags.state) return { backend: createMemoryBackend(readStateFiles(flags.state), systemClock) };
  const [{ createKubernetesBackend }, { configureOpenStack }] = await Promise.all([
    import("../app/backends/kubernetes.ts"),
    import("../app/openstack.ts"),
  ]);
  const { kubeconfig, namespace } = flags;
  return {
    backend: createKubernetesBackend({ kubeconfig, namespace, settings, isShadow, log }),
    createOpenStack: configureOpenStack(process.env, settings),
  };
}

export async function runServeCommand(flags: ServeFlags): Promise<void> {
  if ([flags.state, flags.kubeconfig, flags.inCluster].filter(Boolean).length !== 1) {
    throw new ClientError("specify exactly one of --state PATH, --kubeconfig FILE and --in-cluster");
  }
  if (flags.tokenFile && !flags.auth) throw new ClientError("specify either --token-file or --no-auth, not both");
  const loadedSettings = loadConfig(flags.config);
  const isShadow = flags.shadow !== undefined;
  const settings =
    flags.reconcile && !isShadow
      ? loadedSettings
      : { ...loadedSettings, reconcile: { ...loadedSettings.reconcile, manage: [], manageIsDefault: false } };
  if (flags.state && settings.hosts.source === "openstack")
    throw new ClientError(
      "hosts.source is openstack, which writes to a cluster; specify --kubeconfig or --in-cluster, not --state",
    );
  const log = createLogger(flags.logLevel);
  const adapters = await createAdapters(flags, settings, isShadow, log);
  const replica = new Replica({ ...adapters, settings, clock: systemClock, log, isShadow });
  await startServer(replica, flags);
  if (!replica.openstack && hasProtectedFlavors(settings)) {
    log.warn(
      "failover.flavors protects nothing without Nova's API, which needs a cluster, and OS_CLOUD or OS_AUTH_URL",
    );
  }
  if (flags.state) log.info(SNAPSHOT_LIMITATIONS);
  if (settings.holds.hosts > 0 && !isShadow && !settings.reconcile.manage.includes("holds")) {
    log.warn("holds are made but not managed here, so ended ones stay until something else deletes them");
  }
}
