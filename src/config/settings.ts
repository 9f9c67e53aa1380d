import { type ExtraSpecs, PACKING_PIPELINE, type Pipeline, SPREADING_PIPELINE } from "../domain/request.ts";
import { type Resources, ZERO_RESOURCES } from "../domain/resources.ts";
import { MINUTE } from "../util/time.ts";

export const MANAGED_AREAS = ["holds", "slots", "failover", "repair"] as const;
export type ManagedArea = (typeof MANAGED_AREAS)[number];

/** The writer of the Hypervisors: an agent on each host, or Berth's leader, which mirrors OpenStack's APIs. */
export const HOST_SOURCES = ["hypervisors", "openstack"] as const;
export type HostSource = (typeof HOST_SOURCES)[number];

/** Each of the first five multipliers is large enough to outweigh all that follow it. */
const BASE_MULTIPLIERS = {
  ownHold: 1_000_000,
  failoverSlot: 100_000,
  softGroup: 10_000,
  committedSlot: 100,
  slotFollows: 10,
  novaWeight: 1,
  smallHost: 1,
  memoryBalance: 0,
  memoryPacking: 0,
};

export type Multipliers = Readonly<typeof BASE_MULTIPLIERS>;

/** The decoded configuration file, with defaults applied. Durations are in milliseconds. */
export interface Settings {
  readonly hosts: { readonly source: HostSource; readonly headroom: Resources };
  readonly holds: { readonly ttl: number; readonly hosts: number };
  readonly reconcile: {
    readonly manage: readonly ManagedArea[];
    /** True if the file does not set `manage`, so no operator has chosen the areas that Berth manages. */
    readonly manageIsDefault: boolean;
    readonly allocationGrace: number;
    readonly missingGrace: number;
    readonly repairGrace: number;
  };
  readonly failover: { readonly flavors: Readonly<Record<string, number>>; readonly adopt: boolean };
  readonly pipelines: Readonly<Record<Pipeline, Multipliers>>;
  readonly resourceGroups: ReadonlyMap<string, ExtraSpecs>;
  readonly domains: { readonly names: ReadonlyMap<string, string>; readonly externalPrefixes: readonly string[] };
  readonly history: { readonly size: number };
}

export const DEFAULT_SETTINGS: Settings = {
  hosts: { source: "hypervisors", headroom: ZERO_RESOURCES },
  holds: { ttl: 15 * MINUTE, hosts: 1 },
  reconcile: {
    manage: MANAGED_AREAS,
    manageIsDefault: true,
    allocationGrace: 15 * MINUTE,
    missingGrace: MINUTE,
    repairGrace: 3 * MINUTE,
  },
  failover: { flavors: {}, adopt: false },
  pipelines: {
    [SPREADING_PIPELINE]: { ...BASE_MULTIPLIERS, memoryBalance: 2 },
    // Nova's weighers spread VMs, so `novaWeight` is lower in the packing pipeline.
    [PACKING_PIPELINE]: { ...BASE_MULTIPLIERS, novaWeight: 0.1, memoryPacking: 2 },
  },
  resourceGroups: new Map(),
  domains: { names: new Map(), externalPrefixes: ["iaas-"] },
  history: { size: 16 * 2 ** 20 },
};
