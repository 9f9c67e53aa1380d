import { isDeepStrictEqual } from "node:util";
import type { Kind, Manifest } from "../../manifests/kinds.ts";
import { ALL_KINDS, createRecordByKind } from "../../manifests/kinds.ts";
import type { JsonObject } from "../../util/json.ts";
import { applyMergePatch } from "../../util/merge-patch.ts";
import { toTimestamp } from "../../util/time.ts";
import type { Store, StoreListener } from "../store.ts";
import { ConflictError } from "../store.ts";

/** The in-memory store. It follows the API server's rules for versions and status, and persists nothing. */
export class MemoryStore implements Store {
  private readonly manifests = createRecordByKind(() => new Map<string, Manifest>());
  private readonly now: () => number;
  private listener: StoreListener | undefined;
  private revision = 0;

  constructor(manifests: Iterable<Manifest>, now: () => number) {
    this.now = now;
    for (const manifest of manifests) this.put(manifest);
  }

  start(listener: StoreListener): void {
    this.listener = listener;
    for (const kind of ALL_KINDS)
      for (const [name, manifest] of this.manifests[kind]) listener.onChange(kind, name, manifest);
    listener.onCommitmentSyncState("synced");
    listener.onSynced();
  }

  stop(): void {
    this.listener = undefined;
  }

  list(kind: Kind): ReadonlyMap<string, Manifest> {
    return this.manifests[kind];
  }

  /**
   * Stores a manifest with its status and without a version check, as another writer would. Returns the new version.
   */
  put(manifest: Manifest): string {
    const kind = manifest.kind as Kind;
    const resourceVersion = String(++this.revision);
    const creationTimestamp = manifest.metadata.creationTimestamp ?? toTimestamp(this.now());
    // Berth reads `uid` and `generation` only from a Commitment.
    const identity = kind === "Commitment" && this.getCommitmentIdentity(manifest);
    const stored = { ...manifest, metadata: { ...manifest.metadata, resourceVersion, creationTimestamp, ...identity } };
    this.manifests[kind].set(stored.metadata.name, stored);
    this.listener?.onChange(kind, stored.metadata.name, stored);
    return resourceVersion;
  }

  async create(kind: Kind, manifest: JsonObject): Promise<string> {
    const { name } = (manifest as Manifest).metadata;
    if (this.manifests[kind].has(name)) throw new ConflictError(`${kind} ${name} already exists`);
    return this.put({ ...(manifest as Manifest), status: undefined });
  }

  async patch(
    kind: Kind,
    name: string,
    version: string,
    patch: JsonObject,
    section: "spec" | "status",
  ): Promise<string> {
    const stored = this.getAtVersion(kind, name, version);
    return this.put(
      applyMergePatch(
        stored,
        section === "status" ? { status: patch.status } : { ...patch, status: undefined },
      ) as Manifest,
    );
  }

  async remove(kind: Kind, name: string, version?: string): Promise<boolean> {
    if (!this.manifests[kind].has(name)) return false;
    if (version !== undefined) this.getAtVersion(kind, name, version);
    this.manifests[kind].delete(name);
    this.listener?.onChange(kind, name, undefined);
    return true;
  }

  /** The listener receives every change synchronously, so it is never behind. */
  async refresh(): Promise<void> {}

  /** Events are not stored. Their writers log them too. */
  recordEvent(): void {}

  private getCommitmentIdentity(manifest: Manifest): JsonObject {
    const previous = this.manifests.Commitment.get(manifest.metadata.name) ?? manifest;
    const { uid = `commitment-${this.revision}`, generation = 1 } = previous.metadata;
    return { uid, generation: Number(generation) + Number(!isDeepStrictEqual(previous.spec, manifest.spec)) };
  }

  private getAtVersion(kind: Kind, name: string, version: string): Manifest {
    const stored = this.manifests[kind].get(name);
    const storedVersion = stored?.metadata.resourceVersion;
    if (!stored || storedVersion !== version)
      throw new ConflictError(
        `${kind} ${name} was modified concurrently: expected version ${version}, found ${storedVersion ?? "none"}`,
      );
    return stored;
  }
}
