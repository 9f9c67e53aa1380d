// Aggregations over all hosts, which the ledger computes lazily and caches.
import { getExclusiveTraits, type HostAttributes } from "../domain/host-attributes.ts";
import type { HostState } from "./host-state.ts";

/** Host names by zone. The key `undefined` has the names of all hosts. */
export type HostsByZone = ReadonlyMap<string | undefined, readonly string[]>;

export function groupHostsByZone(states: readonly HostState[]): HostsByZone {
  const allNames: string[] = [];
  const zones = new Map<string | undefined, string[]>([[undefined, allNames]]);
  for (const { name, host } of states) {
    if (!host) continue;
    const { zone } = host.attributes;
    allNames.push(name);
    if (zone !== undefined) zones.getOrInsertComputed(zone, () => []).push(name);
  }
  return zones;
}

/** A server group's members, in total and by reporting host. */
export interface GroupPlacement {
  readonly all: ReadonlySet<string>;
  readonly byHost: ReadonlyMap<string, ReadonlySet<string>>;
}

export function computeGroupPlacement(
  members: readonly string[],
  getReportingHosts: (vm: string) => readonly string[],
): GroupPlacement {
  const byHost = new Map<string, Set<string>>();
  for (const vm of members) {
    for (const host of getReportingHosts(vm)) byHost.getOrInsertComputed(host, () => new Set()).add(vm);
  }
  return { all: new Set(members), byHost };
}

export interface ZoneSummary {
  /** The number of the zone's known compute services, and of those whose state is `down`. */
  serviceCount: number;
  downServiceCount: number;
  readonly cells: Set<string>;
  hasExclusiveHosts: boolean;
}

/** The region-wide data that the evaluation of a single host depends on. */
export interface RegionSummary {
  /** The union of all hosts' traits. */
  readonly traits: ReadonlySet<string>;
  /** The union of the traits in all Hypervisors' specs. */
  readonly declaredTraits: ReadonlySet<string>;
  /** The union of all aggregates' metadata keys. */
  readonly metadataKeys: ReadonlySet<string>;
  readonly zones: ReadonlyMap<string | undefined, Readonly<ZoneSummary>>;
}

export function summarizeRegion(states: readonly HostState[]): RegionSummary {
  const [traits, declaredTraits, metadataKeys] = [new Set<string>(), new Set<string>(), new Set<string>()];
  const visitedAttributes = new Set<HostAttributes>();
  const zones = new Map<string | undefined, ZoneSummary>();
  for (const { host } of states) {
    if (!host) continue;
    const { attributes, service } = host;
    const zone = zones.getOrInsertComputed(attributes.zone, () => ({
      serviceCount: 0,
      downServiceCount: 0,
      cells: new Set(),
      hasExclusiveHosts: false,
    }));
    if (service) zone.serviceCount++;
    if (service?.state === "down") zone.downServiceCount++;
    if (visitedAttributes.has(attributes)) continue;
    visitedAttributes.add(attributes);
    for (const traitSet of [attributes.traits, attributes.placementTraits, attributes.nestedTraits])
      for (const trait of traitSet) traits.add(trait);
    for (const trait of attributes.declaredTraits) declaredTraits.add(trait);
    for (const key of attributes.metadata.keys()) metadataKeys.add(key);
    if (attributes.cell !== undefined) zone.cells.add(attributes.cell);
    zone.hasExclusiveHosts ||= getExclusiveTraits(attributes).length > 0;
  }
  return { traits, declaredTraits, metadataKeys, zones };
}

/** Whether so many compute services are down that a message queue failure is more likely than host failures. */
export function hasMassOutage(zone: string | undefined, { zones }: RegionSummary): boolean {
  const { serviceCount = 0, downServiceCount = 0 } = zones.get(zone) ?? {};
  return downServiceCount >= 3 && 3 * downServiceCount > serviceCount;
}
