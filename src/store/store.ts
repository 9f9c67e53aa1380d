import type { CommitmentSyncState } from "../domain/commitment.ts";
import type { Kind, Manifest } from "../manifests/kinds.ts";
import type { JsonObject } from "../util/json.ts";

/**
 * Receives every change. While the store is synced, objects of an ordered kind arrive in the order in which they were
 * stored, which is the same for all replicas. The other kinds may be ahead or behind.
 */
export interface StoreListener {
  /** `manifest` is undefined for a deletion. The listener must not modify it. */
  onChange(kind: Kind, name: string, manifest: Manifest | undefined): void;
  /** The kinds of `LIST_ORDER` have been listed, in that order: for the first time, or after a watch failed. */
  onSynced(): void;
  /** Changes of the last `ageMs` may be missing, and so may later ones until `onSynced` is called. */
  onStale(ageMs: number): void;
  /** The equivalent of `onSynced` and `onStale` for Commitments. */
  onCommitmentSyncState(state: CommitmentSyncState): void;
}

/** A Kubernetes Event about an object, as `kubectl describe` shows it. */
export interface ObjectEvent {
  readonly reason: string;
  readonly message: string;
  readonly isWarning?: boolean;
}

/** A write's precondition failed: the object has another version, already exists, or was deleted. */
export class ConflictError extends Error {}

/** The store rejected the write, for example as forbidden or invalid. Retrying it unchanged will not help. */
export class WriteRejectedError extends Error {}

export interface ObjectReference {
  readonly kind: Kind;
  readonly name: string;
  readonly uid: string | undefined;
}

/**
 * Stores manifests with compare-and-swap. When a write resolves, the listener has received it, and for an ordered kind
 * also every object of that kind that was stored before it.
 */
export interface Store {
  start(listener: StoreListener): void;
  stop(): void;
  /** Resolves to the new version. The manifest's status is not stored. */
  create(kind: Kind, manifest: JsonObject): Promise<string>;
  /** Applies a merge patch to `version` of the object, and resolves to the new version. */
  patch(kind: Kind, name: string, version: string, patch: JsonObject, section: "spec" | "status"): Promise<string>;
  /** Deletes `version` of the object, or any version if it is undefined. Resolves to false if there was no object. */
  remove(kind: Kind, name: string, version?: string): Promise<boolean>;
  /**
   * Resolves when the listener has the current or a later state of an object of an unordered kind. It rejects only if
   * the store becomes stale.
   */
  refresh(kind: Kind, name: string): Promise<void>;
  /** Best effort: it never throws, and returns before the Event is stored. */
  recordEvent(subject: ObjectReference, event: ObjectEvent): void;
}
