import type { Host } from "../../domain/host.ts";
import { getChangedVms, isSameAvailability } from "../../domain/host.ts";
import type { Server } from "../../domain/openstack-cache.ts";
import type { Hold, Reservation, Slot } from "../../domain/reservation.ts";
import { getHostNames, getSlotAllocations } from "../../domain/reservation.ts";
import { isSameResources } from "../../domain/resources.ts";
import type { Ledger, LedgerObserver } from "../../ledger/ledger.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { forEachInTask } from "../../util/async/cooperative-tasks.ts";
import type { ControllerEvent } from "./controller.ts";

/** Translates changes of the ledger and of Nova's servers into the events that controllers receive. */
export class EventSource implements LedgerObserver {
  private readonly ledger: Ledger;
  private readonly emit: (event: ControllerEvent) => void;

  constructor(ledger: Ledger, emit: (event: ControllerEvent) => void) {
    this.ledger = ledger;
    this.emit = emit;
  }

  /** Emits an event for each existing object. */
  *resync(): Task<void> {
    yield* forEachInTask(this.ledger.getReservations(), (reservation) =>
      this.emit(
        reservation.type === "hold" ? { type: "hold-stored", hold: reservation } : { type: "slot", slot: reservation },
      ),
    );
    yield* forEachInTask(this.ledger.getHostStates(), ({ name }) => this.emit({ type: "capacity", host: name }));
    yield* forEachInTask(this.ledger.getCommitmentNames(), (name) => this.onCommitmentChange(name));
    this.emit({ type: "resynced" });
  }

  onCommitmentChange(name: string): void {
    this.emit({ type: "commitment", name });
  }

  onHostChange(name: string, before: Host | undefined, after: Host | undefined): void {
    const vmIds = isSameAvailability(before, after)
      ? getChangedVms(before, after)
      : new Set([...(before?.vms.keys() ?? []), ...(after?.vms.keys() ?? [])]);
    for (const id of vmIds) this.emit({ type: "vm", id });
    this.emit({ type: "host", name, before, after });
    this.emit({ type: "capacity", host: name });
  }

  onReservationChange(before: Reservation | undefined, after: Reservation | undefined): void {
    // An assumed hold has no `version`. This method is called again when the hold is stored.
    if (after?.type === "hold" && after.version !== undefined) this.emit({ type: "hold-stored", hold: after });
    else if (after && after.type !== "hold") this.emitSlot(after);
    if (before?.type === "hold") {
      if (after?.type !== "hold" || after.targetHost !== before.targetHost || !isSameResources(after.size, before.size))
        this.emitHoldReleased(before);
    } else if (before) {
      this.emitSlot(before);
      const remainingVms = after && after.type !== "hold" ? getSlotAllocations(after) : undefined;
      for (const id of getSlotAllocations(before).keys()) if (!remainingVms?.has(id)) this.emit({ type: "vm", id });
    }
  }

  onServersChange(servers: readonly Server[]): void {
    for (const { id } of servers) this.emit({ type: "server", id });
    this.emit({ type: "openstack-polled" });
  }

  private emitSlot(slot: Slot): void {
    this.emit({ type: "slot", slot });
    for (const host of getHostNames(slot)) this.emit({ type: "capacity", host, slot });
  }

  private emitHoldReleased(hold: Hold): void {
    this.emit({ type: "hold-released", hold });
    if (hold.vm) this.emit({ type: "vm", id: hold.vm });
    for (const host of getHostNames(hold)) this.emit({ type: "capacity", host });
  }
}
