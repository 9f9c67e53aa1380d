import type { Settings } from "../../config/settings.ts";
import type { Host } from "../../domain/host.ts";
import type { Hold, Slot } from "../../domain/reservation.ts";
import { getHostNames, isOwnedSlot } from "../../domain/reservation.ts";
import type { Ledger } from "../../ledger/ledger.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import type { Plan, ReconcileContext } from "./plan.ts";

/** A change that may need reconciling. `EventSource` derives these from the ledger's and OpenStack's changes. */
export type ControllerEvent =
  /** A Hypervisor was added, changed or removed. */
  | {
      readonly type: "host";
      readonly name: string;
      readonly before: Host | undefined;
      readonly after: Host | undefined;
    }
  /** The free capacity of a host may have changed. `slot` is the cause, if a slot is. */
  | { readonly type: "capacity"; readonly host: string; readonly slot?: Slot }
  /** The hosts, holds or slots that list a VM have changed. */
  | { readonly type: "vm"; readonly id: string }
  /** Nova's API has reported a change of a server. */
  | { readonly type: "server"; readonly id: string }
  /** OpenStack has been polled. Its readiness or authorization may have changed. */
  | { readonly type: "openstack-polled" }
  | { readonly type: "hold-stored"; readonly hold: Hold }
  /** A hold no longer blocks what it did: it was deleted, or its host or size has changed. */
  | { readonly type: "hold-released"; readonly hold: Hold }
  /** A change of a slot causes one event for its new version, and one for its old version. */
  | { readonly type: "slot"; readonly slot: Slot }
  /** A Commitment was added, changed or removed, or all were listed again. */
  | { readonly type: "commitment"; readonly name: string }
  /** An event has been sent for each existing object. */
  | { readonly type: "resynced" };

/** Maps events to keys, and computes an idempotent plan for one key. It does no I/O. */
export interface Controller {
  /** Public: the `kind` label of `berth_reconciles_total`. */
  readonly name: string;
  /** Whether one run covers the whole region. Such a controller is delayed, so that one run handles many events. */
  readonly isBatched?: boolean;
  /** Whether only one of its keys is reconciled at a time, because their plans would compete for the same capacity. */
  readonly isSerial?: boolean;
  /** How long to collect further events before a key is reconciled. `event` is undefined for a wake condition. */
  getDebounceMs?(event: ControllerEvent | undefined): number;
  isEnabled(settings: Settings): boolean;
  /** Returns the keys to enqueue. It must use the ledger's indexes, so that its cost is that of the changed object. */
  mapEvent(event: ControllerEvent, ledger: Ledger): Iterable<string>;
  reconcile(key: string, context: ReconcileContext): Task<Plan>;
  /** Discards the results of earlier runs. It is called when reconciling starts or stops. */
  reset?(): void;
}

export const NO_KEYS: readonly string[] = [];

const BULK_WRITE_DEBOUNCE_MS = 250;

/**
 * The `getDebounceMs` of a controller that reads all slots of a host. A change of a commitment may write thousands of
 * them, and a run after each write would take quadratic time.
 */
export const debounceCommitmentWrites = (event: ControllerEvent | undefined): number =>
  event?.type === "capacity" && event.slot && isOwnedSlot(event.slot) && getHostNames(event.slot).length === 1
    ? BULK_WRITE_DEBOUNCE_MS
    : 0;
