// The writes that turn the stored failover slots into the planned ones.
import { isDeepStrictEqual } from "node:util";
import { formatResources } from "../../domain/format-resources.ts";
import { buildHashedName } from "../../domain/object-names.ts";
import { createFailoverSlot, type Reservation } from "../../domain/reservation.ts";
import { isSameResources } from "../../domain/resources.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { EMPTY_MAP } from "../../util/collections/maps.ts";
import { formatCount } from "../../util/text-format.ts";
import { planUpdate, type ReservationWrite } from "../framework/plan.ts";
import { bindSlot } from "../slot/select-host.ts";
import type { PlannedSlot } from "./planned-slot.ts";
import type { ZonePlan } from "./zone-plan.ts";

/** Returns a name that is neither in the ledger nor in `allocatedNames`, and adds it to `allocatedNames`. */
function allocateSlotName(host: string, { ledger }: SchedulingContext, allocatedNames: Set<string>): string {
  for (let sequenceNumber = 1; ; sequenceNumber++) {
    const name = buildHashedName("failover", host, String(sequenceNumber));
    if (ledger.getReservation(name) || allocatedNames.has(name)) continue;
    allocatedNames.add(name);
    return name;
  }
}

function planSlotChange(
  slot: PlannedSlot,
  zone: string | undefined,
  context: SchedulingContext,
  allocatedNames: Set<string>,
): ReservationWrite[] {
  const { now } = context;
  const { host, stored, protectedVmHosts, finalSize: size, mode } = slot;
  const summary = `${formatResources(size)} on ${host} for ${formatCount(protectedVmHosts.size, "VM")}`;
  if (!stored) {
    const newSlot = bindSlot(
      createFailoverSlot(allocateSlotName(host, context, allocatedNames), zone, host, size, now),
      host,
      now,
    );
    const after = { ...newSlot, protectedVmHosts, changedAt: now, acknowledgedAt: now };
    return [{ before: undefined, after, events: [{ reason: "Placed", message: `Reserved ${summary}.` }] }];
  }
  if (!slot.isOwned || mode === "read-only") return [];
  if (protectedVmHosts.size === 0 && mode !== "grow-only") {
    return [
      {
        before: stored,
        after: undefined,
        reason: "no VM needs it any more",
        events: [{ reason: "Released", message: "No VM needs it any more." }],
      },
    ];
  }
  const changedAt = isDeepStrictEqual(protectedVmHosts, stored.protectedVmHosts) ? stored.changedAt : now;
  const isAcknowledged = stored.acknowledgedAt !== undefined && stored.acknowledgedAt >= (changedAt ?? 0);
  const acknowledgedAt = isAcknowledged || mode === "lost" ? stored.acknowledgedAt : now;
  // A mutable slot's size was planned from what its host backs, so its evacuees are ordinary VMs from now on.
  const evacuees = mode === "mutable" ? EMPTY_MAP : stored.evacuees;
  const events = isSameResources(size, stored.size) ? [] : [{ reason: "Resized", message: `Now reserves ${summary}.` }];
  return planUpdate(stored, { ...stored, size, protectedVmHosts, evacuees, changedAt, acknowledgedAt }, ...events);
}

/** The VMs that `reservation` protects and `otherReservation` does not. */
function subtractProtectedVms(
  reservation: Reservation | undefined,
  otherReservation: Reservation | undefined,
): string[] {
  const excludedVms = otherReservation?.type === "failover" ? otherReservation.protectedVmHosts : EMPTY_MAP;
  return reservation?.type === "failover"
    ? [...reservation.protectedVmHosts.keys()].filter((vm) => !excludedVms.has(vm))
    : [];
}

/**
 * A VM is added to its new slot before it is removed from its old slot, and stays in the old slot if the addition
 * fails. The writes are otherwise independent, so a rejected write delays no other slot.
 */
export function* planSlotWrites(plans: readonly ZonePlan[], context: SchedulingContext): Task<ReservationWrite[]> {
  const allocatedNames = new Set<string>();
  const changes: { write: ReservationWrite; addedVms: string[]; removedVms: string[] }[] = [];
  for (const { zone, slots } of plans) {
    for (const slot of slots) {
      for (const write of planSlotChange(slot, zone.name, context, allocatedNames)) {
        changes.push({
          write,
          addedVms: subtractProtectedVms(write.after, write.before),
          removedVms: subtractProtectedVms(write.before, write.after),
        });
      }
      yield;
    }
  }
  // Writes that only add VMs come first, then those that add and remove VMs, then all others.
  const getWritePhase = ({ addedVms, removedVms }: (typeof changes)[number]): number =>
    addedVms.length > 0 ? Math.sign(removedVms.length) : 2;
  const addingWritesByVm = new Map<string, ReservationWrite[]>();
  const writes: ReservationWrite[] = [];
  for (const { write, addedVms, removedVms } of changes.sort((a, b) => getWritePhase(a) - getWritePhase(b))) {
    const orderedWrite = {
      ...write,
      dependsOn: [...new Set(removedVms.flatMap((vm) => addingWritesByVm.get(vm) ?? []))],
    };
    for (const vm of addedVms) addingWritesByVm.getOrInsert(vm, []).push(orderedWrite);
    writes.push(orderedWrite);
    yield;
  }
  return writes;
}
