import type { Slot } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import { addResources } from "../../domain/resources.ts";
import { canFit } from "../../ledger/fit.ts";
import type { ReservationUsage } from "../../ledger/reservation-usage.ts";
import { forkContext, type SchedulingContext } from "../../ledger/scheduling-context.ts";
import { filterInTask, type Task } from "../../util/async/cooperative-tasks.ts";
import { EMPTY_MAP } from "../../util/collections/maps.ts";
import {
  markIndependent,
  type Plan,
  planUpdate,
  type ReconcileContext,
  type ReservationWrite,
  type WakeCondition,
} from "../framework/plan.ts";
import { getInUseDeadline } from "../slot/in-use.ts";
import { bindSlot, createHostFitCondition, findHost } from "../slot/select-host.ts";
import { buildMoveRequest } from "../slot/slot-request.ts";

/** Accumulates the repair plan of one host. */
export class RepairBuilder {
  readonly writes: ReservationWrite[] = [];
  private readonly wakeConditions: WakeCondition[] = [];
  private requeueAt = Infinity;
  /** A fork of `context` with the changes planned so far. It is created lazily, because most repairs change nothing. */
  private forkedContext: SchedulingContext | undefined;
  private readonly context: ReconcileContext;

  constructor(context: ReconcileContext) {
    this.context = context;
  }

  get plan(): Plan {
    return { writes: markIndependent(this.writes), requeueAt: this.requeueAt, wakeConditions: this.wakeConditions };
  }

  /**
   * Returns the slots that are not in use, and requeues the host for the earliest time at which another may be idle.
   */
  filterIdleSlots(reservationUsages: readonly ReservationUsage<Slot>[]): Task<ReservationUsage<Slot>[]> {
    return filterInTask(reservationUsages, (reservationUsage) => {
      const inUseDeadline = getInUseDeadline(reservationUsage, this.context);
      this.requeueAt = Math.min(this.requeueAt, inUseDeadline ?? Infinity);
      return inUseDeadline === undefined;
    });
  }

  /** Returns the slot bound to another host. If no host fits, adds a wake condition and returns undefined. */
  *findNewPlacement({ reservation: slot, blocked, inherited }: ReservationUsage<Slot>): Task<Slot | undefined> {
    const demand = slot.type === "failover" ? slot.size : addResources(blocked, inherited);
    const slotRequest = yield* buildMoveRequest(slot, demand, this.context);
    const host = yield* findHost(slotRequest, this.forkedContext ?? this.context);
    if (host === undefined) return void this.wakeConditions.push(createHostFitCondition(slotRequest));
    const refilledSlot = slot.type === "failover" ? { ...slot, evacuees: EMPTY_MAP } : slot;
    return bindSlot(refilledSlot, host, this.context.now, slotRequest);
  }

  *moveSlot(reservationUsage: ReservationUsage<Slot>, cause: string): Task<boolean> {
    const after = yield* this.findNewPlacement(reservationUsage);
    if (after) this.changeSlot(reservationUsage.reservation, after, "Moved", `Moved to ${after.targetHost}: ${cause}.`);
    return after !== undefined;
  }

  changeSlot(before: Slot, after: Slot, reason: string, message: string): void {
    this.forkedContext ??= forkContext(this.context);
    this.forkedContext.ledger.setReservation(after.name, after);
    this.writes.push(...planUpdate(before, after, { reason, message }));
  }

  hasCapacity(host: string, demand: Resources): boolean {
    const { ledger, now } = this.forkedContext ?? this.context;
    return canFit(ledger.getHostUsage(host, now), demand);
  }
}
