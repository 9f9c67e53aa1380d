import type { Condition } from "./reservation.ts";
import type { Resources } from "./resources.ts";

export const MAX_SLOTS = 10_000;

/** `count` slots, each of the size of one of Nova's flavors. */
export interface FlavorShape {
  readonly type: "flavor";
  readonly count: number;
  readonly flavor: string;
}

/** `count` slots of an explicit size. It needs no OpenStack credentials. */
export interface ResourcesShape {
  readonly type: "resources";
  readonly count: number;
  readonly size: Resources;
  readonly resourceGroup: string;
}

/** An amount that every flavor matching one of `flavorPatterns` may use. */
export interface PoolShape {
  readonly type: "pool";
  /** Sorted, and without duplicates. */
  readonly flavorPatterns: readonly string[];
  readonly total: Resources;
}

export type CommitmentShape = FlavorShape | ResourcesShape | PoolShape;

export interface CommitmentSpec {
  /** An ID, a name or `DOMAIN/NAME`. */
  readonly project: string;
  readonly zone: string;
  readonly domainId: string | undefined;
  readonly shape: CommitmentShape;
  readonly start: number | undefined;
  readonly end: number | undefined;
  readonly maxPerHost: number | undefined;
}

export interface ResolvedProject {
  /** The text that was resolved. A project may be renamed later, and then keeps its commitments. */
  readonly input: string;
  readonly id: string;
  /** Undefined if Keystone could not confirm the project, so that `input` was taken as its ID. */
  readonly name: string | undefined;
}

export const COMMITMENT_STATES = ["pending", "scheduled", "active", "degraded", "ended"] as const;
export type CommitmentState = (typeof COMMITMENT_STATES)[number];

export interface CommitmentStatus {
  /** The last generation for which the controller had no slot left to write. */
  readonly observedGeneration: number | undefined;
  /** The last generation that fitted. It is stored before any of that generation's new slots gives credit. */
  readonly admittedGeneration: number | undefined;
  readonly state: string | undefined;
  readonly booked: number | undefined;
  readonly backed: number | undefined;
  readonly used: number | undefined;
  readonly project: ResolvedProject | undefined;
  readonly conditions: readonly Condition[];
}

export const EMPTY_COMMITMENT_STATUS: CommitmentStatus = {
  observedGeneration: undefined,
  admittedGeneration: undefined,
  state: undefined,
  booked: undefined,
  backed: undefined,
  used: undefined,
  project: undefined,
  conditions: [],
};

export interface Commitment {
  readonly name: string;
  /** The `uid` and `resourceVersion`; undefined until it is stored. */
  readonly uid: string | undefined;
  readonly version: string | undefined;
  readonly generation: number;
  /** Deleted, but kept by another controller's finalizer. */
  readonly isDeleting: boolean;
  /** Undefined exactly if there is a `parseError`. */
  readonly spec: CommitmentSpec | undefined;
  readonly parseError: string | undefined;
  readonly status: CommitmentStatus;
}

export const createCommitment = (name: string, spec: CommitmentSpec): Commitment => ({
  name,
  uid: undefined,
  version: undefined,
  generation: 1,
  isDeleting: false,
  spec,
  parseError: undefined,
  status: EMPTY_COMMITMENT_STATUS,
});

/** The name is a label value on each slot, and the prefix of the slot's name. */
export const isCommitmentName = (name: string): boolean => /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(name);

/** Whether the controller has nothing left to write for the current spec. */
export const isObserved = ({ generation, status }: Commitment): boolean => status.observedGeneration === generation;

export const isAdmitted = ({ generation, status }: Commitment): boolean => status.admittedGeneration === generation;

/**
 * Commitments are watched separately, because scheduling does not need them. They are `forbidden` or `not-installed` if
 * the upgrade to a release with Commitments is incomplete.
 */
export type CommitmentSyncState = "unlisted" | "synced" | "stale" | "not-installed" | "forbidden";

/** Returns why Commitments cannot be read until an operator acts, and how to correct that. */
export function getCommitmentSetupError(state: CommitmentSyncState): string | undefined {
  if (state === "not-installed")
    return "the Commitment CRD is not installed; run kubectl apply -f deploy/crds/commitments.yaml";
  return state === "forbidden"
    ? "Berth may not list and watch commitments.berth.cloud; run helm upgrade with this release's chart, which grants that"
    : undefined;
}

export const hasExpired = (spec: CommitmentSpec | undefined, now: number): boolean =>
  spec?.end !== undefined && spec.end <= now;
