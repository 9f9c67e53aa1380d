import { MemoryStore } from "#berth/store/memory/store.ts";

/** Models the API server: a `MemoryStore` with any number of watchers. */
export class SharedStore extends MemoryStore {
  watchers = new Set();

  constructor(now) {
    super([], now);
    const onChange = (...change) => {
      for (const watcher of this.watchers) watcher(...change);
    };
    this.start({ onChange, onSynced() {}, onCommitmentSyncState() {} });
  }
}
