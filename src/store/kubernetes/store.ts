import { randomUUID } from "node:crypto";
import { CoreV1Api, CustomObjectsApi } from "@kubernetes/client-node";
import type { Logger } from "pino";
import type { Kind, Manifest } from "../../manifests/kinds.ts";
import { createRecordByKind, KINDS, LIST_ORDER } from "../../manifests/kinds.ts";
import { getErrorMessage } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json.ts";
import type { ObjectReference } from "../store.ts";
import { ConflictError, type ObjectEvent, type Store, type StoreListener, WriteRejectedError } from "../store.ts";
import { hasStatus, type KubeClient } from "./client.ts";
import { WatchTimeoutError } from "./reflector.ts";
import { CUSTOM_RESOURCES, getResourceVersion } from "./resources.ts";
import { Synchronizer } from "./sync.ts";

/** Kubernetes accepts Events about cluster-scoped objects in this namespace only. */
const EVENTS_NAMESPACE = "default";
/** Further Events are dropped. */
const MAX_PENDING_EVENTS = 32;

type WriteRequest = (api: CustomObjectsApi) => Promise<Manifest>;

export class KubernetesStore implements Store {
  private synchronizers: Record<Kind, Synchronizer> | undefined;
  private pendingEventCount = 0;
  private readonly client: KubeClient;
  private readonly log: Logger;

  constructor(client: KubeClient, log: Logger) {
    this.client = client;
    this.log = log;
  }

  start(listener: StoreListener): void {
    const onChange: StoreListener["onChange"] = (...args) => listener.onChange(...args);
    const ledgerSynchronizer = new Synchronizer(this.client, LIST_ORDER, {
      onChange,
      onSynced: () => listener.onSynced(),
      onFailure: (error) => {
        const hint = hasStatus(error, 404) ? "; are the Hypervisor and Reservation CRDs installed?" : "";
        this.log.warn({ cause: getErrorMessage(error) + hint }, "the view is behind; listing again");
        listener.onStale(error instanceof WatchTimeoutError ? error.idleMs : 0);
        this.client.reconnect();
      },
    });
    // A failure of this one must neither make the cache stale nor close the other one's connections.
    const commitmentSynchronizer = new Synchronizer(this.client, ["Commitment"], {
      onChange,
      onSynced: () => listener.onCommitmentSyncState("synced"),
      onFailure: (error) =>
        listener.onCommitmentSyncState(
          hasStatus(error, 404) ? "not-installed" : hasStatus(error, 403) ? "forbidden" : "stale",
        ),
    });
    this.synchronizers = createRecordByKind((kind) =>
      kind === "Commitment" ? commitmentSynchronizer : ledgerSynchronizer,
    );
    void commitmentSynchronizer.run();
    void ledgerSynchronizer.run();
  }

  stop(): void {
    for (const synchronizer of Object.values(this.synchronizers ?? {})) synchronizer.stop();
    this.client.reconnect();
  }

  create(kind: Kind, body: JsonObject): Promise<string> {
    return this.writeAndWait(kind, (api) => api.createClusterCustomObject({ ...CUSTOM_RESOURCES[kind], body }), [409]);
  }

  patch(kind: Kind, name: string, version: string, patch: JsonObject, section: "spec" | "status"): Promise<string> {
    const body = { ...patch, metadata: { ...(patch.metadata as JsonObject), resourceVersion: version } };
    const parameters = { ...CUSTOM_RESOURCES[kind], name, body };
    const invoke: WriteRequest = (api) =>
      section === "status" ? api.patchClusterCustomObjectStatus(parameters) : api.patchClusterCustomObject(parameters);
    return this.writeAndWait(kind, invoke, [404, 409], version);
  }

  async remove(kind: Kind, name: string, resourceVersion?: string): Promise<boolean> {
    const synchronizer = this.getSynchronizer(kind);
    const reflector = synchronizer.getReflector(kind);
    const uid = reflector.getUid(name);
    const parameters = { ...CUSTOM_RESOURCES[kind], name, body: { preconditions: { resourceVersion } } };
    const response = await this.sendWrite((api) => api.deleteClusterCustomObject(parameters), [409]).catch((error) => {
      if (!hasStatus(error, 404)) throw error;
    });
    // If a finalizer keeps the object, the response is the updated object.
    if (response?.metadata.finalizers)
      await synchronizer.waitUntilDelivered(() => reflector.deliveredVersion >= getResourceVersion(response));
    else if (uid !== undefined) await synchronizer.waitUntilDelivered(() => reflector.getUid(name) !== uid);
    return response !== undefined;
  }

  refresh(kind: Kind, name: string): Promise<void> {
    return this.getSynchronizer(kind).refresh(kind, name);
  }

  recordEvent({ kind, name, uid }: ObjectReference, { reason, message, isWarning }: ObjectEvent): void {
    if (this.pendingEventCount >= MAX_PENDING_EVENTS) return;
    this.pendingEventCount++;
    const now = new Date();
    const body = {
      metadata: { name: `berth.${randomUUID()}` },
      involvedObject: { apiVersion: KINDS[kind].apiVersion, kind, name, uid },
      source: { component: "berth" },
      type: isWarning ? "Warning" : "Normal",
      reason,
      message,
      count: 1,
      firstTimestamp: now,
      lastTimestamp: now,
    };
    this.client
      .request(CoreV1Api, (api) => api.createNamespacedEvent({ namespace: EVENTS_NAMESPACE, body }))
      .catch((error) => this.log.warn({ name, cause: getErrorMessage(error) }, "an Event was not stored"))
      .finally(() => this.pendingEventCount--);
  }

  private getSynchronizer(kind: Kind): Synchronizer {
    if (!this.synchronizers) throw new Error("KubernetesStore.start must be called before the store is used");
    return this.synchronizers[kind];
  }

  /**
   * Resolves to the new version once the listener has received the write. `baseVersion` is the precondition of a patch,
   * and also the version in the response if the patch changes nothing.
   */
  private async writeAndWait(
    kind: Kind,
    invoke: WriteRequest,
    conflictStatuses: number[],
    baseVersion?: string,
  ): Promise<string> {
    const synchronizer = this.getSynchronizer(kind);
    const [reflector, { watchSignal }] = [synchronizer.getReflector(kind), synchronizer];
    const deliveredBeforeWrite = reflector.deliveredVersion;
    const manifest = await this.sendWrite(invoke, conflictStatuses);
    const version = getResourceVersion(manifest);
    if (version <= deliveredBeforeWrite && version !== Number(baseVersion)) {
      await synchronizer.relist(
        new Error(
          `a ${kind} write returned resourceVersion ${version}, but ${deliveredBeforeWrite} was already delivered; etcd may have been restored`,
        ),
      );
    } else if (!KINDS[kind].isOrdered && watchSignal && !watchSignal.aborted) {
      // Waiting for a lagging watch would cause a relist, during which Nova's requests wait.
      reflector.deliverAhead(manifest.metadata.name, version, manifest);
    } else {
      await synchronizer.waitUntilDelivered(() => reflector.deliveredVersion >= version);
    }
    return String(version);
  }

  private sendWrite(invoke: WriteRequest, conflictStatuses: number[]): Promise<Manifest> {
    return this.client.request(CustomObjectsApi, invoke).catch((error) => {
      if (hasStatus(error, ...conflictStatuses)) throw new ConflictError(getErrorMessage(error));
      throw hasStatus(error, 400, 403, 413, 422) ? new WriteRejectedError(getErrorMessage(error)) : error;
    });
  }
}
