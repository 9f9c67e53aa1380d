// Persists the most recent refusals in a `BlobStore`, so that they survive a restart of all replicas.

import { promisify } from "node:util";
import { gunzip, gzip } from "node:zlib";
import type { Logger } from "pino";
import type { BlobStore } from "../store/blob-store.ts";
import { ConflictError } from "../store/store.ts";
import { type Clock, waitWithTimeout } from "../util/async/clock.ts";
import { type CooperativeScheduler, forEachInTask, mapInTask } from "../util/async/cooperative-tasks.ts";
import { getErrorMessage } from "../util/errors.ts";
import { SECOND } from "../util/time.ts";
import { createHistoryEntry, type History, type HistoryEntry, MAX_REFUSALS } from "./history.ts";

const MAX_DECOMPRESSED_BYTES = 32 * 2 ** 20;
const FLUSH_DELAY_MS = 5 * SECOND;
const FAILURE_BACKOFF_MS = 30 * SECOND;
const MAX_WRITE_ATTEMPTS = 4;
const MIN_READ_INTERVAL_MS = 10 * SECOND;
/** How long `load`, and therefore a query for decisions, waits for the store. */
const LOAD_TIMEOUT_MS = SECOND;

interface RefusalArchiveDependencies {
  readonly history: History;
  readonly clock: Clock;
  readonly taskScheduler: CooperativeScheduler;
  readonly log: Logger;
}

const compressEntries = async (entries: readonly HistoryEntry[]): Promise<Buffer> =>
  promisify(gzip)(entries.map(({ json }) => json).join("\n"));

/** Neither `load` nor `flush` rejects. */
export class RefusalArchive {
  /** This replica's refusals that are not persisted yet. */
  private pendingEntries: HistoryEntry[] = [];
  /** The archive as it was last read or written, oldest entry first. */
  private snapshot: { readonly version: string | undefined; readonly entries: readonly HistoryEntry[] } = {
    version: undefined,
    entries: [],
  };
  private cancelFlushTimer: (() => void) | undefined;
  private lastWrite: Promise<void> = Promise.resolve();
  private lastRead: Promise<void> = Promise.resolve();
  private lastReadAt = -Infinity;
  private readonly store: BlobStore;
  private readonly deps: RefusalArchiveDependencies;

  constructor(store: BlobStore, deps: RefusalArchiveDependencies) {
    this.store = store;
    this.deps = deps;
    deps.history.onRefusal = (entry) => {
      if (this.pendingEntries.push(entry) > 2 * MAX_REFUSALS)
        this.pendingEntries = this.pendingEntries.slice(-MAX_REFUSALS);
      this.scheduleFlush(FLUSH_DELAY_MS);
    };
  }

  /** Adds the archived refusals to the history. */
  load(): Promise<void> {
    const { clock } = this.deps;
    if (clock.monotonic() - this.lastReadAt > MIN_READ_INTERVAL_MS) {
      this.lastReadAt = clock.monotonic();
      this.lastRead = this.readArchive().catch((error) => this.logFailure(error, "read"));
    }
    return waitWithTimeout(clock, LOAD_TIMEOUT_MS, this.lastRead);
  }

  /** Persists the pending refusals. */
  flush(): Promise<void> {
    this.cancelFlushTimer?.();
    this.cancelFlushTimer = undefined;
    this.lastWrite = this.lastWrite.then(() => this.writePendingEntries());
    return this.lastWrite;
  }

  private scheduleFlush(delayMs: number): void {
    this.cancelFlushTimer ??= this.deps.clock.setTimer(delayMs, () => void this.flush());
  }

  private async writePendingEntries(): Promise<void> {
    const batch = this.pendingEntries.splice(0);
    for (let attempt = 1; batch.length > 0; attempt++) {
      try {
        return await this.appendEntries(batch);
      } catch (error) {
        // A conflict means that another replica wrote between the read and the write.
        if (error instanceof ConflictError && attempt < MAX_WRITE_ATTEMPTS) continue;
        this.logFailure(error, "stored");
        this.pendingEntries = batch.concat(this.pendingEntries).slice(-MAX_REFUSALS);
        return this.scheduleFlush(FAILURE_BACKOFF_MS);
      }
    }
  }

  private async appendEntries(batch: readonly HistoryEntry[]): Promise<void> {
    await this.readArchive();
    const { version } = this.snapshot;
    const entriesById = new Map([...this.snapshot.entries, ...batch].map((entry) => [entry.id, entry]));
    let entries = [...entriesById.values()].sort((a, b) => a.id - b.id).slice(-MAX_REFUSALS);
    let data = await compressEntries(entries);
    while (data.length > this.store.maxBytes) {
      entries = entries.slice(Math.ceil(entries.length / 10));
      data = await compressEntries(entries);
    }
    this.snapshot = { version: await this.store.write(data, version), entries };
  }

  private async readArchive(): Promise<void> {
    const { history, taskScheduler } = this.deps;
    const { version, data } = await this.store.read();
    if (version === this.snapshot.version) return;
    // The next batch overwrites a corrupt archive. Failing the write instead would lose all later refusals too.
    const entries = await this.decompressEntries(data).catch((error) => {
      this.logFailure(error, "read");
      return [];
    });
    this.snapshot = { version, entries };
    const mergedEntries = [...entries, ...history.refusals.values()].sort((a, b) => a.id - b.id);
    await taskScheduler.run(forEachInTask(mergedEntries, (entry) => history.refusals.set(entry.id, entry)));
  }

  private async decompressEntries(data: Buffer | undefined): Promise<HistoryEntry[]> {
    if (!data) return [];
    const jsonLines = await promisify(gunzip)(data, { maxOutputLength: MAX_DECOMPRESSED_BYTES });
    const lines = jsonLines.toString().split("\n").filter(Boolean);
    return this.deps.taskScheduler.run(mapInTask(lines, (line) => createHistoryEntry(JSON.parse(line), line)));
  }

  private logFailure(error: unknown, verb: "read" | "stored"): void {
    this.deps.log.warn({ ...this.store.logFields, cause: getErrorMessage(error) }, `refusals could not be ${verb}`);
  }
}
