import { getUnknownCapacityReason } from "../domain/host.ts";
import type { ReservationState } from "../domain/reservation.ts";
import {
  getCondition,
  hasEnded,
  isBound,
  isConditionTrue,
  type Reservation,
  type Slot,
} from "../domain/reservation.ts";
import { isZero, ZERO_RESOURCES } from "../domain/resources.ts";
import { isOversubscribed } from "./host-usage.ts";
import type { Ledger } from "./ledger.ts";
import type { ReservationUsage } from "./reservation-usage.ts";
import type { SchedulingContext } from "./scheduling-context.ts";

/** Returns the state that reports and metrics show for `reservation`. */
export function getReservationState(reservation: Reservation, ledger: Ledger, now: number): ReservationState {
  if (reservation.type === "hold") {
    if (ledger.hasLanded(reservation)) return "landed";
    if (!ledger.isWaiting(reservation, now)) return "ended";
    return reservation.parseError || reservation.vm === undefined ? "invalid" : "waiting";
  }
  if (hasEnded(reservation, now)) return "ended";
  if (reservation.parseError || (reservation.type === "committed" && reservation.invalidReason)) return "invalid";
  if (getCondition(reservation, "Ready")?.reason === "Invalid") return "invalid";
  if (reservation.targetHost === undefined) return "unplaced";
  if (isConditionTrue(reservation, "Unbacked")) return "unbacked";
  return isBound(reservation) ? "ready" : "not_ready";
}

/** Returns why the slot's owner cannot rely on it, or `undefined` if it is backed. `usage` saves a lookup. */
export function getUnbackedReason(
  slot: Slot,
  { ledger, now }: SchedulingContext,
  usage?: ReservationUsage,
): string | undefined {
  const state = getReservationState(slot, ledger, now);
  if (state !== "ready")
    return getCondition(slot, state === "unbacked" ? "Unbacked" : "Ready")?.message || `it is ${state}`;
  const host = ledger.getHost(slot.targetHost);
  if (!host) return `${slot.targetHost} has no Hypervisor`;
  if (host.outage) return `${host.name} is out of service: ${host.outage.reason}`;
  if (!host.capacity) return `${host.name} ${getUnknownCapacityReason(host)}`;
  const lacksCapacity =
    isOversubscribed(ledger.getHostUsage(host.name, now)) &&
    !isZero((usage ?? ledger.getReservationUsage(slot, now))?.blocked ?? ZERO_RESOURCES);
  return lacksCapacity ? `${host.name} is oversubscribed` : undefined;
}
