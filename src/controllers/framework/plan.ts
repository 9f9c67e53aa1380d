// Types and helpers for plans. A plan is a function of the cache and the current time; computing it does no I/O.
import { isDeepStrictEqual } from "node:util";
import type { ReservationChange } from "../../cache/change.ts";
import type { Commitment } from "../../domain/commitment.ts";
import type { Lookups, ServerCache } from "../../domain/openstack-cache.ts";
import type { Reservation } from "../../domain/reservation.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import type { ObjectEvent } from "../../store/store.ts";

export interface ReconcileContext extends SchedulingContext {
  /** `lookups` and `servers` are undefined without OpenStack credentials. */
  readonly lookups: Lookups | undefined;
  readonly servers: ServerCache | undefined;
  /** Whether the first poll of OpenStack is incomplete, so that host attributes may still change. */
  readonly isOpenStackUnread: boolean;
  /**
   * Whether responses to Nova are waiting for their holds to be stored. Informational writes should then be deferred.
   */
  readonly hasPendingHoldWrites: boolean;
  /**
   * Returns the time since which `fact` has been true, such as a VM being missing. A controller must call it in each
   * reconcile in which `fact` is true. A reconcile of the same key that does not call it resets the time.
   */
  getFirstSeenTime(fact: string): number;
}

export const HOLD_OUTCOMES = ["landed", "fell_back", "expired", "gone", "failed"] as const;
export type HoldOutcome = (typeof HOLD_OUTCOMES)[number];

export interface ReservationWrite extends ReservationChange {
  readonly events?: readonly ObjectEvent[];
  /** Why the hold that this write deletes has ended. */
  readonly outcome?: HoldOutcome;
  /** Whether to write the slot without validating the capacity of its host. */
  readonly skipsValidation?: boolean;
  /** The earlier writes that must have succeeded. Default: all of them. */
  readonly dependsOn?: readonly ReservationWrite[];
}

/** Creates a Commitment, or updates its status. */
export interface CommitmentWrite {
  readonly before: Commitment | undefined;
  readonly after: Commitment;
  readonly event?: ObjectEvent;
}

/** Whether a change of `host` requires another reconcile. */
export type WakeCondition = (host: string, context: SchedulingContext) => boolean;

export interface Plan {
  /** Written in order. */
  readonly writes: readonly ReservationWrite[];
  /** The writes are valid only if `host` reports `vm`. Its Hypervisor is read again before they are applied. */
  readonly requiredListing?: { readonly vm: string; readonly host: string };
  /**
   * The writes are valid only while the Commitment has `version`, or does not exist if that is undefined. It is read
   * again before they are applied.
   */
  readonly requiredCommitment?: { readonly name: string; readonly version: string | undefined };
  /** Whether `writes` are independent, so that they are applied concurrently. All new slots block capacity at once. */
  readonly isBulk?: boolean;
  /** Applied after `writes`. */
  readonly commitmentWrite?: CommitmentWrite;
  /** Whether to reconcile again as soon as the plan has been applied. */
  readonly hasNextStep?: boolean;
  /** When to reconcile again, even without an event. */
  readonly requeueAt?: number;
  readonly wakeConditions?: readonly WakeCondition[];
}

export const EMPTY_PLAN: Plan = { writes: [] };

/** Concatenates the writes and wake conditions of `plans`, and takes the earliest `requeueAt`. */
export function combinePlans(plans: readonly Plan[]): Plan {
  return {
    writes: plans.flatMap(({ writes }) => writes),
    requeueAt: Math.min(...plans.map(({ requeueAt = Infinity }) => requeueAt)),
    wakeConditions: plans.flatMap(({ wakeConditions }) => wakeConditions ?? []),
  };
}

/** Returns copies of `writes` that are applied even if an earlier write fails. */
export const markIndependent = (writes: readonly ReservationWrite[]): ReservationWrite[] =>
  writes.map((write) => ({ ...write, dependsOn: [] }));

/** Returns no write if `before` equals `after`, so that a converged object is not written again. */
export const planUpdate = (before: Reservation, after: Reservation, ...events: ObjectEvent[]): ReservationWrite[] =>
  isDeepStrictEqual(before, after) ? [] : [{ before, after, events }];
