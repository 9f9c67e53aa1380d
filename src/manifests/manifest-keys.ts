// The kinds, labels and annotations of stored objects. Later releases must continue to read all of them.
import type { ReservationType } from "../domain/reservation.ts";

export const RESERVATION = { apiVersion: "cortex.cloud/v1alpha1", kind: "Reservation" } as const;

export const COMMITMENT = { apiVersion: "berth.cloud/v1alpha1", kind: "Commitment" } as const;

export const TYPE_LABEL = "reservations.cortex.cloud/type";
export const PLANNED_LABEL = "berth/planned";
export const COMMITMENT_LABEL = "berth/commitment";

export const STORED_TYPES: Record<ReservationType, { type: string; label: string; section: string }> = {
  committed: {
    type: "CommittedResourceReservation",
    label: "committed-resource",
    section: "committedResourceReservation",
  },
  failover: { type: "FailoverReservation", label: "failover", section: "failoverReservation" },
  hold: { type: "InFlightReservation", label: "in-flight", section: "inFlightReservation" },
};

export const ANNOTATIONS = {
  slot: "berth/slot",
  resourceGroup: "berth/resource-group",
  serverGroup: "berth/server-group",
  batch: "berth/batch",
  sourceHosts: "berth/sources",
  requestedAt: "berth/asked-at",
  chosenHost: "berth/chosen-host",
  staleHostsByVm: "berth/frozen-listings",
  misplacedVms: "berth/misplaced",
  evacuees: "berth/evacuees",
  flavor: "berth/flavor",
  vmFlavors: "berth/vm-flavors",
  commitmentUid: "berth/commitment-uid",
  flavorPatterns: "berth/flavors",
  maxPerHost: "berth/max-per-host",
  booking: "berth/booking",
  amendment: "berth/amendment",
  uncheckedGrowth: "berth/unchecked-growth",
} as const;

export const HYPERVISOR = { apiVersion: "kvm.cloud.sap/v1", kind: "Hypervisor" } as const;

export const ZONE_LABEL = "topology.kubernetes.io/zone";

export const CELL_LABEL = "berth/cell";

/** Marks the Hypervisors that Berth has created. Berth updates and deletes only these. */
export const MIRRORED_LABEL = "berth/mirrored";
