import type { Reservation } from "../domain/reservation.ts";
import { fitsWithin, maxResources } from "../domain/resources.ts";

/** The stored (`before`) and desired (`after`) version of a reservation. Either is undefined for a create or delete. */
export interface ReservationChange {
  readonly before: Reservation | undefined;
  readonly after: Reservation | undefined;
  /** The reason for a deletion, for the log. */
  readonly reason?: string;
}

export const getChangeSubject = ({ before, after }: ReservationChange): Reservation => (after ?? before) as Reservation;

/**
 * The slot to put in the ledger while the change is being written. It blocks both the old and the new capacity. Returns
 * undefined if the change needs no additional capacity.
 */
export function getAssumedSlot({ before, after }: ReservationChange): Reservation | undefined {
  if (!after || after.type === "hold") return undefined;
  if (!before) return { ...after, statusHost: undefined };
  const size = maxResources(before.size, after.size);
  // During a rollback, `statusHost` is already blocked. Assuming it as `targetHost` would make the slot look bound, and
  // give credit before the rollback is stored.
  const targetHost = after.targetHost === before.statusHost ? before.targetHost : after.targetHost;
  if (before.type === "failover" && after.type === "failover" && after.uncheckedGrowth) {
    return { ...before, targetHost, size, evacuees: after.evacuees, uncheckedGrowth: after.uncheckedGrowth };
  }
  if (targetHost === before.targetHost && fitsWithin(after.size, before.size)) return undefined;
  // Include the VMs that the slot adopts during placement, so that the next slot does not adopt them too.
  const adoptedFields = after.type === "committed" &&
    before.targetHost === undefined && { allocations: after.allocations };
  return { ...before, ...adoptedFields, targetHost, size };
}

/**
 * Detects the most frequent change (every hold gets one), so that it needs no serialization and diff of two manifests.
 */
export const differsOnlyInConditions = (a: Reservation, b: Reservation): boolean =>
  (Object.keys(b) as (keyof Reservation)[]).every((key) => key === "conditions" || a[key] === b[key]);
