import type { BlobStore } from "../../store/blob-store.ts";
import type { Leadership } from "../../store/leadership.ts";
import type { Store } from "../../store/store.ts";

/** A replica's storage and leader election. */
export interface Backend {
  readonly store: Store;
  readonly leadership: Leadership;
  /** Persists the most recent refusals across restarts. */
  readonly refusalStore?: BlobStore;
  /** Runs before anything is read or written. If it rejects, the replica does not start. */
  preflight?(): Promise<void>;
}
