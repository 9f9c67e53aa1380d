// The failover planner's results, for reports and metrics.
import type { Resources } from "../../domain/resources.ts";

export const UNPROTECTED_REASONS = {
  affinity: "it is in an affinity group, and Nova evacuates no VM away from its group",
  "no-host": "too few other hosts in its zone suit it",
  "no-room": "the hosts that suit it have no room",
  "slot-unavailable": "its slot is in use, moving, or on a host that cannot back it",
  planned: "its slot is planned, and not stored yet",
} as const;

/** Why a VM is not protected. */
export type UnprotectedReason = keyof typeof UNPROTECTED_REASONS;

export interface Coverage {
  readonly zones: readonly {
    zone: string | undefined;
    vms: number;
    slots: number;
    reserved: Resources;
    /** The lower bound for `reserved`. */
    worstCaseDemand: Resources;
  }[];
  readonly unprotected: readonly { vm: string; host: string; flavor: string; reason: UnprotectedReason }[];
  /** The size of `ProtectedVms.unknownVms`. */
  readonly unknownVmCount: number;
}
