import { EventEmitter } from "node:events";
import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import type { Commitment, CommitmentSyncState } from "../domain/commitment.ts";
import { getCommitmentSetupError } from "../domain/commitment.ts";
import type { Host } from "../domain/host.ts";
import { type Hold, isMove, type Reservation, type Slot } from "../domain/reservation.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { Kind, Manifest } from "../manifests/kinds.ts";
import { KINDS } from "../manifests/kinds.ts";
import { serializeReservation, serializeStatus } from "../manifests/serialize-reservation.ts";
import { ConflictError, type Store, type StoreListener } from "../store/store.ts";
import type { Clock } from "../util/async/clock.ts";
import { createMergePatch } from "../util/merge-patch.ts";
import { differsOnlyInConditions, getAssumedSlot, getChangeSubject, type ReservationChange } from "./change.ts";

/** A create that timed out may still be stored later, but is assumed not to be after this many further releases. */
const MAX_RELEASED_HOLDS = 10_000;

interface ClusterCacheEvents {
  /** `isSynced` or the time since which the cache is stale has changed. */
  syncStateChanged: [];
  /** The store delivered a Hypervisor, or its deletion (`manifest` is undefined). The ledger is already updated. */
  hypervisor: [name: string, manifest: Manifest | undefined];
  /** The store delivered an assumed hold, or the deletion of any hold (`stored` is undefined). */
  hold: [name: string, stored: Hold | undefined];
  /** The store delivered a hold that this replica had already released. */
  releasedHoldStored: [name: string];
}

/** Keeps the ledger equal to the stored objects, overlaid with this replica's changes that are not stored yet. */
export class ClusterCache extends EventEmitter<ClusterCacheEvents> implements StoreListener {
  /** Whether all kinds have been listed at least once. */
  hasSynced = false;
  /** The monotonic time since which changes may have been missed. Undefined while the cache is current. */
  private staleSince: number | undefined;
  private readonly stored = new Map<string, Reservation>();
  /** Holds that this replica created, and that the store has not delivered yet. */
  private readonly assumedHolds = new Map<string, Hold>();
  /** New slots that are about to be written. They already block capacity. */
  private readonly assumedSlots = new Map<string, Slot>();
  /** Names of holds that no longer block capacity, although they may still be stored. */
  private readonly releasedHoldNames = new LRUCache<string, true>({ max: MAX_RELEASED_HOLDS });
  /**
   * Holds that another writer deleted. Each blocks capacity until the cached Hypervisor of its `targetHost` is at least
   * as recent as the deletion.
   */
  private readonly deletedHoldsAwaitingHostSync = new Map<string, Hold>();
  private readonly namesBeingDeleted = new Set<string>();
  readonly ledger: Ledger;
  readonly store: Store;
  private readonly clock: Clock;
  private readonly log: Logger;

  constructor(ledger: Ledger, store: Store, clock: Clock, log: Logger) {
    super();
    this.ledger = ledger;
    this.store = store;
    this.clock = clock;
    this.log = log;
    this.setMaxListeners(0);
  }

  get isSynced(): boolean {
    return this.hasSynced && this.staleSince === undefined;
  }

  /** For how long changes may have been missed. 0 while the cache is current. */
  get ageMs(): number {
    return this.staleSince === undefined ? 0 : this.clock.monotonic() - this.staleSince;
  }

  onChange(kind: Kind, name: string, manifest: Manifest | undefined): void {
    const object = manifest && KINDS[kind].parse(manifest);
    if (object?.parseError)
      this.log.warn({ resource: KINDS[kind].plural, name, problem: object.parseError }, "an object cannot be read");
    if (kind === "Reservation") return void this.setReservation(name, object as Reservation | undefined);
    if (kind === "Commitment") return void this.ledger.setCommitment(name, object as Commitment | undefined);
    this.ledger.setHost(name.toLowerCase(), object as Host | undefined);
    this.emit("hypervisor", name, manifest);
  }

  /**
   * Also replaces the slot that `writeChange` has assumed: `after` either results from that write, or makes it fail
   * with a conflict.
   */
  private setReservation(name: string, after: Reservation | undefined): void {
    const before = this.stored.get(name);
    if (after) this.stored.set(name, after);
    else this.stored.delete(name);
    if (!after && before?.type === "hold") this.retainDeletedHold(before);
    const wasAssumed = after !== undefined && this.assumedHolds.delete(name);
    this.updateLedger(name);
    if (after?.type !== "hold") {
      if (before?.type === "hold") this.emit("hold", name, undefined);
    } else if (wasAssumed) {
      this.emit("hold", name, after);
    } else if (!after.isDeleting && this.releasedHoldNames.has(name)) {
      this.emit("releasedHoldStored", name);
    }
  }

  onSynced(): void {
    for (const hold of this.deletedHoldsAwaitingHostSync.values()) this.removeDeletedHold(hold);
    this.hasSynced = true;
    this.staleSince = undefined;
    this.ledger.setStale(undefined);
    this.emit("syncStateChanged");
  }

  onStale(ageMs: number): void {
    if (this.staleSince !== undefined && ageMs <= this.ageMs) return;
    this.staleSince = this.clock.monotonic() - ageMs;
    this.ledger.setStale(this.clock.now() - ageMs);
    this.emit("syncStateChanged");
  }

  onCommitmentSyncState(state: CommitmentSyncState): void {
    if (state === this.ledger.commitmentSyncState) return;
    const cause = getCommitmentSetupError(state);
    if (cause) this.log.error({ cause }, "commitments cannot be changed, and their slots do not end");
    this.ledger.setCommitmentSyncState(state);
  }

  getStored(name: string): Reservation | undefined {
    return this.stored.get(name);
  }

  getAssumedHold(name: string): Hold | undefined {
    return this.assumedHolds.get(name);
  }

  get assumedHoldCount(): number {
    return this.assumedHolds.size;
  }

  /** Makes `hold` block capacity immediately. It remains assumed until the store delivers it. */
  assumeHold(hold: Hold): void {
    this.assumedHolds.set(hold.name, hold);
    this.updateLedger(hold.name);
  }

  /** Makes `slot` block capacity before it is stored. Passing undefined removes the assumed slot. */
  assumeSlot(name: string, slot: Slot | undefined): void {
    if (slot) this.assumedSlots.set(name, slot);
    else this.assumedSlots.delete(name);
    this.updateLedger(name);
  }

  /** Removes the hold from the ledger, even if it is still stored. The caller must delete it from the store. */
  releaseHold(name: string): void {
    this.assumedHolds.delete(name);
    this.releasedHoldNames.set(name, true);
    this.updateLedger(name);
  }

  /** Whether the hold was released and is not among the stored reservations. */
  isReleasedAndUnstored(name: string): boolean {
    return this.releasedHoldNames.has(name) && !this.stored.has(name);
  }

  /** Deletes a reservation and logs `reason`. All of Berth's deletions must use this method. */
  async deleteReservation(name: string, reason: string, version?: string): Promise<void> {
    const { type = "hold", targetHost: host } = this.stored.get(name) ?? {};
    this.namesBeingDeleted.add(name);
    try {
      if (await this.store.remove("Reservation", name, version))
        this.log.info({ reservation: name, type, host, why: reason }, "deleted");
    } finally {
      this.namesBeingDeleted.delete(name);
    }
  }

  /**
   * Patches the fields that differ, first in `spec` and then, unless `scope` is "spec", in `status`. Resolves to the
   * new version once the ledger has it. Capacity that the change needs is blocked synchronously.
   */
  async writeChange(change: ReservationChange, scope: "spec" | "all" = "all"): Promise<string | undefined> {
    const { name } = getChangeSubject(change);
    const { before, after } = change;
    if (this.stored.get(name) !== before) {
      const [expected, found] = [before, this.stored.get(name)].map((reservation) => reservation?.version ?? "none");
      throw new ConflictError(
        `reservation "${name}" was modified concurrently: expected version ${expected}, found ${found}`,
      );
    }
    if (!after) return void (await this.deleteReservation(name, change.reason ?? "", before?.version));
    const assumedSlot = getAssumedSlot(change);
    if (assumedSlot) this.ledger.setReservation(name, assumedSlot);
    try {
      let version = before
        ? (before.version ?? "")
        : await this.store.create("Reservation", serializeReservation(after));
      const specPatch =
        before &&
        !differsOnlyInConditions(before, after) &&
        createMergePatch(serializeReservation(before), serializeReservation(after));
      if (specPatch) version = await this.store.patch("Reservation", name, version, specPatch, "spec");
      const statusPatch =
        scope === "all" && createMergePatch(before ? serializeStatus(before) : {}, serializeStatus(after));
      return statusPatch
        ? await this.store.patch("Reservation", name, version, { status: statusPatch }, "status")
        : version;
    } finally {
      if (assumedSlot) this.updateLedger(name);
    }
  }

  /**
   * Keeps a hold that another writer deleted in the ledger until its host has been read again. That writer may have
   * seen the VM arrive, while this replica's Hypervisor watch lags. A move is kept even if it appears to have landed,
   * because the host's entry for the VM may date from an earlier period on that host.
   */
  private retainDeletedHold(hold: Hold): void {
    const { name, targetHost } = hold;
    if (targetHost === undefined || this.namesBeingDeleted.has(name) || this.releasedHoldNames.has(name)) return;
    if (this.ledger.hasLanded(hold) && !isMove(hold)) return;
    const deletedHold = { ...hold, end: undefined, isDeleting: true };
    this.deletedHoldsAwaitingHostSync.set(name, deletedHold);
    // A stale cache lists all Hypervisors before it is synced again, and `onSynced` then removes the hold.
    if (this.isSynced)
      this.store.refresh("Hypervisor", targetHost).then(
        () => this.removeDeletedHold(deletedHold),
        () => {},
      );
  }

  private removeDeletedHold(hold: Hold): void {
    if (this.deletedHoldsAwaitingHostSync.get(hold.name) !== hold) return;
    this.deletedHoldsAwaitingHostSync.delete(hold.name);
    this.updateLedger(hold.name);
  }

  private updateLedger(name: string): void {
    const reservation =
      this.assumedHolds.get(name) ??
      this.stored.get(name) ??
      this.assumedSlots.get(name) ??
      this.deletedHoldsAwaitingHostSync.get(name);
    this.ledger.setReservation(
      name,
      reservation?.type === "hold" && this.releasedHoldNames.has(name) ? undefined : reservation,
    );
  }
}
