// Import this module dynamically: loading the Kubernetes library takes about 0.6 s of CPU.

import type { Logger } from "pino";
import type { Settings } from "../../config/settings.ts";
import { createKubeClient } from "../../store/kubernetes/client.ts";
import { ConfigMapBlobStore } from "../../store/kubernetes/config-map.ts";
import { assertCortexAbsent } from "../../store/kubernetes/cortex.ts";
import { LeaseElection } from "../../store/kubernetes/election.ts";
import { KubernetesStore } from "../../store/kubernetes/store.ts";
import { createStaticLeadership } from "../../store/leadership.ts";
import type { Backend } from "./backend.ts";

interface KubernetesBackendOptions {
  /** Undefined means the credentials of the pod that Berth runs in. */
  readonly kubeconfig: string | undefined;
  /** The namespace of the Lease. Default: the namespace of the kubeconfig context, or of the pod. */
  readonly namespace: string | undefined;
  readonly settings: Settings;
  readonly isShadow: boolean;
  readonly log: Logger;
}

export function createKubernetesBackend(options: KubernetesBackendOptions): Backend {
  const { settings, isShadow, log } = options;
  const { client, namespace } = createKubeClient(options);
  const { hosts, holds, reconcile } = settings;
  const isReadOnly = isShadow || (hosts.source !== "openstack" && reconcile.manage.length === 0 && holds.hosts === 0);
  return {
    store: new KubernetesStore(client, log),
    // In shadow mode the replica is the leader, so that it mirrors hosts into its own memory.
    leadership: isReadOnly ? createStaticLeadership(isShadow) : new LeaseElection(client, namespace, log),
    refusalStore: isReadOnly
      ? undefined
      : new ConfigMapBlobStore(client, namespace, "berth-refusals", "refusals.jsonl.gz"),
    preflight: reconcile.manageIsDefault ? () => assertCortexAbsent(client, log) : undefined,
  };
}
