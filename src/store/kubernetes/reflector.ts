import { CustomObjectsApi } from "@kubernetes/client-node";
import type { Manifest } from "../../manifests/kinds.ts";
import { createTimeout, TimeoutError } from "../../util/async/timeout.ts";
import { SECOND } from "../../util/time.ts";
import { ApiError, type KubeClient } from "./client.ts";
import { type CustomResource, getResourceVersion } from "./resources.ts";

interface ListPage {
  readonly items: readonly Manifest[];
  readonly metadata: { readonly resourceVersion: string; readonly continue?: string };
}

/** `manifest` is undefined for a deletion. */
type ObjectChangeHandler = (name: string, manifest: Manifest | undefined) => void;

/** Small enough that parsing one page does not block the event loop for long. */
const PAGE_SIZE = 100;
/** The API server closes each watch after this time. */
const SERVER_WATCH_TIMEOUT_MS = 20 * SECOND;
/** A watch that is still open after this time has a stalled connection. */
const CLIENT_WATCH_TIMEOUT_MS = SERVER_WATCH_TIMEOUT_MS + 5 * SECOND;

export class WatchTimeoutError extends Error {
  /** The time since the watch's last event, or since its start if it had none. */
  readonly idleMs: number;

  constructor(plural: string, idleMs: number) {
    super(`the watch of ${plural} went silent: no event for ${Math.round(idleMs / SECOND)} s`);
    this.idleMs = idleMs;
  }
}

/** Lists and watches one custom resource, and delivers each object state to `onChange`. */
export class Reflector {
  /** All changes up to this resource version have been delivered. */
  deliveredVersion = 0;
  private readonly uidsByName = new Map<string, unknown>();
  /** By name, the resource version at which an object was delivered ahead of the watch. */
  private readonly readAheadVersions = new Map<string, number>();
  private readonly client: KubeClient;
  private readonly resource: CustomResource;
  private readonly onChange: ObjectChangeHandler;

  constructor(client: KubeClient, resource: CustomResource, onChange: ObjectChangeHandler) {
    this.client = client;
    this.resource = resource;
    this.onChange = onChange;
  }

  /** Undefined if the object has not been delivered, or its deletion has. */
  getUid(name: string): unknown {
    return this.uidsByName.get(name);
  }

  /** The list replaces all delivered state regardless of resource versions, since etcd may have been restored. */
  async list(signal: AbortSignal): Promise<void> {
    const missingNames = new Set(this.uidsByName.keys());
    let page: ListPage | undefined;
    do {
      page = await this.fetchPage({ limit: PAGE_SIZE, _continue: page?.metadata.continue }, signal);
      for (const item of page.items) {
        missingNames.delete(item.metadata.name);
        this.deliver(item.metadata.name, item);
      }
    } while (page.metadata.continue);
    for (const name of missingNames) this.deliver(name, undefined);
    this.deliveredVersion = getResourceVersion(page);
    this.readAheadVersions.clear();
  }

  /**
   * Fetches and delivers one object, unless the watch has passed that version meanwhile. It lists with a field
   * selector, so that it needs no `get` permission.
   */
  async refresh(name: string, signal: AbortSignal): Promise<void> {
    const page = await this.fetchPage({ fieldSelector: `metadata.name=${name.replace(/[\\,=]/g, "\\$&")}` }, signal);
    this.deliverAhead(name, getResourceVersion(page), page.items[0]);
  }

  /** Delivers the state that an object had at `version`, unless that or a later state has been delivered. */
  deliverAhead(name: string, version: number, manifest: Manifest | undefined): void {
    if (version <= Math.max(this.deliveredVersion, this.readAheadVersions.get(name) ?? 0)) return;
    this.readAheadVersions.set(name, version);
    this.deliver(name, manifest);
  }

  /** Watches from `deliveredVersion`, and calls `onProgress` after each event. It ends only by rejecting. */
  async watch(signal: AbortSignal, onProgress: () => void): Promise<never> {
    const { group, version, plural } = this.resource;
    for (;;) {
      const startedAt = performance.now();
      let lastEventAt = startedAt;
      using timeout = createTimeout(CLIENT_WATCH_TIMEOUT_MS, signal);
      const query = {
        allowWatchBookmarks: true,
        timeoutSeconds: SERVER_WATCH_TIMEOUT_MS / SECOND,
        resourceVersion: this.deliveredVersion,
      };
      try {
        signal.throwIfAborted();
        await this.client.watch(`/apis/${group}/${version}/${plural}`, query, timeout.signal, (type, object) => {
          this.handleEvent(type, object as Manifest);
          lastEventAt = performance.now();
          onProgress();
        });
      } catch (error) {
        throw timeout.signal.reason instanceof TimeoutError
          ? new WatchTimeoutError(plural, performance.now() - lastEventAt)
          : error;
      }
      // An API server closes watches early when it shuts down, and when its watch cache resets, as after an etcd
      // restore.
      const durationMs = performance.now() - startedAt;
      if (durationMs < SERVER_WATCH_TIMEOUT_MS - SECOND)
        throw new Error(
          `the watch of ${plural} ended early, after ${Math.round(durationMs / SECOND)} of ${query.timeoutSeconds} s`,
        );
    }
  }

  private handleEvent(type: string, object: Manifest): void {
    if (type === "ERROR") throw new ApiError(Number(object.code ?? 500), String(object.message ?? "the watch failed"));
    const version = getResourceVersion(object);
    if (type === "BOOKMARK") {
      this.deliveredVersion = Math.max(this.deliveredVersion, version);
      return;
    }
    if (version < this.deliveredVersion)
      throw new Error(
        `the watch of ${this.resource.plural} delivered resourceVersion ${version} after ${this.deliveredVersion}`,
      );
    const { name } = object.metadata;
    this.deliveredVersion = version;
    if (version <= (this.readAheadVersions.get(name) ?? 0)) return;
    this.readAheadVersions.delete(name);
    this.deliver(name, type === "DELETED" ? undefined : object);
  }

  private deliver(name: string, manifest: Manifest | undefined): void {
    if (manifest) this.uidsByName.set(name, manifest.metadata.uid);
    else this.uidsByName.delete(name);
    this.onChange(name, manifest);
  }

  private async fetchPage(query: object, signal: AbortSignal): Promise<ListPage> {
    const parameters = { ...this.resource, ...query };
    const page = await this.client.requestWithRetries(
      CustomObjectsApi,
      (api) => api.listClusterCustomObject(parameters),
      signal,
    );
    signal.throwIfAborted();
    return page as ListPage;
  }
}
