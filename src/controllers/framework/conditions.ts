import type { Condition, Reservation } from "../../domain/reservation.ts";
import { getCondition } from "../../domain/reservation.ts";
import { toTimestamp } from "../../util/time.ts";

interface HasConditions {
  readonly conditions: readonly Condition[];
}

export function withCondition<R extends HasConditions>(
  reservation: R,
  desired: { type: string; status: "True" | "False" | "Unknown"; reason: string; message: string },
  now: number,
): R {
  const existing = getCondition(reservation, desired.type);
  // A changed `message` alone causes no write, except for reason "Invalid", whose message names the field to correct.
  const hasSameReason =
    existing?.reason === desired.reason && (desired.reason !== "Invalid" || existing.message === desired.message);
  if (existing?.status === desired.status && hasSameReason) return reservation;
  const lastTransitionTime = (existing?.status === desired.status && existing.lastTransitionTime) || toTimestamp(now);
  return {
    ...reservation,
    conditions: [...withoutCondition(reservation, desired.type).conditions, { ...desired, lastTransitionTime }],
  };
}

export const withoutCondition = <R extends HasConditions>(reservation: R, type: string): R =>
  getCondition(reservation, type)
    ? { ...reservation, conditions: reservation.conditions.filter((condition) => condition.type !== type) }
    : reservation;

export const markNotReady = <R extends Reservation>(reservation: R, reason: string, message: string, now: number): R =>
  withCondition(reservation, { type: "Ready", status: "False", reason, message }, now);

export const markUnbacked = <R extends Reservation>(reservation: R, reason: string, message: string, now: number): R =>
  withCondition(reservation, { type: "Unbacked", status: "True", reason, message }, now);
