import { toQuantities } from "../domain/quantity.ts";
import type { Amendment, Booking, FailoverSlot, Reservation, SlotAllocation } from "../domain/reservation.ts";
import type { JsonObject } from "../util/json.ts";
import { toOptionalTimestamp, toTimestamp } from "../util/time.ts";
import {
  ANNOTATIONS,
  COMMITMENT_LABEL,
  PLANNED_LABEL,
  RESERVATION,
  STORED_TYPES,
  TYPE_LABEL,
} from "./manifest-keys.ts";

const serializeAllocations = (allocations: ReadonlyMap<string, SlotAllocation>): JsonObject =>
  Object.fromEntries(
    [...allocations].map(([vm, { size, createdAt }]) => [
      vm,
      { creationTimestamp: toTimestamp(createdAt), resources: toQuantities(size) },
    ]),
  );

function serializeVmFlavors(allocations: ReadonlyMap<string, SlotAllocation>): string | undefined {
  const entries = [...allocations].flatMap(([vm, { vmFlavor }]) =>
    vmFlavor ? [[vm, { flavor: vmFlavor.flavor, resourceGroup: vmFlavor.resourceGroup }]] : [],
  );
  return entries.length > 0 ? JSON.stringify(Object.fromEntries(entries)) : undefined;
}

const serializeStaleHosts = (staleHostsByVm: ReadonlyMap<string, readonly string[]>): string | undefined =>
  staleHostsByVm.size > 0 ? JSON.stringify(Object.fromEntries(staleHostsByVm)) : undefined;

const serializeUncheckedGrowth = (previousState: FailoverSlot["uncheckedGrowth"]): string | undefined =>
  previousState &&
  JSON.stringify({
    resources: toQuantities(previousState.size),
    evacuees: serializeAllocations(previousState.evacuees),
  });

const serializeBooking = (booking: Booking | undefined): string | undefined =>
  booking && JSON.stringify({ id: booking.id, firstSlot: booking.firstSlot });

const serializeAmendment = (amendment: Amendment | undefined): string | undefined =>
  amendment &&
  JSON.stringify({
    count: amendment.count,
    startTime: toOptionalTimestamp(amendment.start),
    endTime: toOptionalTimestamp(amendment.end),
  });

function serializeTypeSpecificFields(reservation: Reservation): { annotations: JsonObject; section: JsonObject } {
  const { resourceGroup } = reservation;
  switch (reservation.type) {
    case "committed":
      return {
        annotations: {
          [ANNOTATIONS.chosenHost]: reservation.chosenHost,
          [ANNOTATIONS.staleHostsByVm]: serializeStaleHosts(reservation.staleHostsByVm),
          [ANNOTATIONS.commitmentUid]: reservation.commitmentUid,
          [ANNOTATIONS.flavorPatterns]:
            reservation.flavorPatterns && JSON.stringify({ patterns: reservation.flavorPatterns }),
          [ANNOTATIONS.maxPerHost]: reservation.maxPerHost?.toString(),
          [ANNOTATIONS.vmFlavors]: serializeVmFlavors(reservation.allocations),
          [ANNOTATIONS.booking]: serializeBooking(reservation.booking),
          [ANNOTATIONS.amendment]: serializeAmendment(reservation.amendment),
          [ANNOTATIONS.misplacedVms]: reservation.misplacedVms.join() || undefined,
        },
        section: {
          resourceGroup,
          projectID: reservation.project,
          domainID: reservation.domainId,
          resourceName: reservation.flavor,
          parentGeneration: reservation.parentGeneration,
          allocations: serializeAllocations(reservation.allocations),
        },
      };
    case "failover":
      return {
        annotations: {
          [ANNOTATIONS.chosenHost]: reservation.chosenHost,
          [ANNOTATIONS.staleHostsByVm]: serializeStaleHosts(reservation.staleHostsByVm),
          [ANNOTATIONS.evacuees]:
            reservation.evacuees.size > 0 ? JSON.stringify(serializeAllocations(reservation.evacuees)) : undefined,
          [ANNOTATIONS.uncheckedGrowth]: serializeUncheckedGrowth(reservation.uncheckedGrowth),
        },
        section: { resourceGroup },
      };
    case "hold":
      return {
        annotations: {
          [ANNOTATIONS.slot]: reservation.slot,
          [ANNOTATIONS.resourceGroup]: resourceGroup,
          [ANNOTATIONS.flavor]: reservation.flavor,
          [ANNOTATIONS.serverGroup]: reservation.serverGroup,
          [ANNOTATIONS.batch]: reservation.batch,
          [ANNOTATIONS.sourceHosts]: reservation.sourceHosts.join() || undefined,
          [ANNOTATIONS.requestedAt]:
            reservation.requestedAt === undefined ? undefined : new Date(reservation.requestedAt).toISOString(),
        },
        section: {
          vmID: reservation.vm,
          projectID: reservation.project,
          userID: reservation.user,
          intent: reservation.intent,
        },
      };
  }
}

/** Serializes every field that Berth models, except for `status`. */
export function serializeReservation(reservation: Reservation): JsonObject {
  const storedType = STORED_TYPES[reservation.type];
  const { annotations, section } = serializeTypeSpecificFields(reservation);
  const isPlanned = reservation.type === "failover" && reservation.isPlanned;
  return {
    apiVersion: RESERVATION.apiVersion,
    kind: RESERVATION.kind,
    metadata: {
      name: reservation.name,
      labels: {
        [TYPE_LABEL]: storedType.label,
        [PLANNED_LABEL]: isPlanned ? "true" : undefined,
        [COMMITMENT_LABEL]: reservation.type === "committed" ? reservation.commitment : undefined,
      },
      annotations,
    },
    spec: {
      type: storedType.type,
      schedulingDomain: "nova",
      availabilityZone: reservation.zone,
      targetHost: reservation.targetHost,
      resources: toQuantities(reservation.size),
      startTime: toOptionalTimestamp(reservation.start),
      endTime: toOptionalTimestamp(reservation.end),
      [storedType.section]: section,
    },
  };
}

export function serializeStatus(reservation: Reservation): JsonObject {
  const status: JsonObject = { host: reservation.statusHost, conditions: reservation.conditions };
  if (reservation.type === "committed") {
    status.committedResourceReservation = {
      allocations: Object.fromEntries(reservation.observedVmHosts),
      observedParentGeneration: reservation.observedGeneration,
    };
  } else if (reservation.type === "failover") {
    status.failoverReservation = {
      allocations: Object.fromEntries(reservation.protectedVmHosts),
      lastChanged: toOptionalTimestamp(reservation.changedAt),
      acknowledgedAt: toOptionalTimestamp(reservation.acknowledgedAt),
    };
  }
  return status;
}
