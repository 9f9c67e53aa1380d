import { LRUCache } from "lru-cache";

/** The metadata of a Nova host aggregate. */
export type AggregateMetadata = Readonly<Record<string, string>>;

/** The values from which `HostAttributes` are derived. */
export interface HostAttributeInputs {
  readonly zone: string | undefined;
  readonly cell: string | undefined;
  /** In the spelling of Nova's scheduler: `QEMU`, `CH`. */
  readonly hypervisorType: string | undefined;
  readonly cpuArch: string | undefined;
  readonly statusTraits: readonly string[];
  readonly declaredTraits: readonly string[];
  readonly aggregates: readonly string[];
  readonly allowedProjects: readonly string[];
  readonly capabilities: readonly string[];
  /** The metadata of the aggregates that the Hypervisor lists. */
  readonly hypervisorMetadata: readonly AggregateMetadata[];
  /** The metadata of the aggregates that Nova's API lists. */
  readonly novaMetadata?: readonly AggregateMetadata[];
  readonly placementTraits?: readonly string[];
  readonly nestedTraits?: readonly string[];
  /** The maximum amount per VM of each of the host's resource classes in Placement. It is 1 for a standard class. */
  readonly maxUnitsByClass?: Readonly<Record<string, number>>;
}

/** The attributes that determine which VMs a host suits. Hosts with equal attributes usually share one object. */
export interface HostAttributes
  extends Pick<HostAttributeInputs, "zone" | "cell" | "hypervisorType" | "cpuArch" | "maxUnitsByClass"> {
  /**
   * The traits in the Hypervisor's spec and status. The status is a copy from Placement, and often stale or missing.
   */
  readonly traits: ReadonlySet<string>;
  /** The traits in the Hypervisor's spec. */
  readonly declaredTraits: ReadonlySet<string>;
  /** The traits in Placement. Falls back to `traits` until Placement has been read. */
  readonly placementTraits: ReadonlySet<string>;
  /** The traits of the host's child resource providers, such as GPUs. */
  readonly nestedTraits: ReadonlySet<string>;
  readonly aggregates: ReadonlySet<string>;
  readonly allowedProjects: ReadonlySet<string>;
  /** The projects that `filter_tenant_id*` names in `hypervisorMetadata`. */
  readonly hypervisorTenants: ReadonlySet<string>;
  /** The same, in `hypervisorMetadata` and `novaMetadata`. */
  readonly allTenants: ReadonlySet<string>;
  /** The values of each metadata key, over all of the host's aggregates. */
  readonly metadata: ReadonlyMap<string, readonly string[]>;
  /** The traits that a VM must require, because an aggregate is isolated by `trait:NAME=required`. */
  readonly isolationTraits: readonly string[];
  /** The CPU modes, features and devices that a VM may depend on, each prefixed with its kind. */
  readonly capabilities: ReadonlySet<string>;
  readonly inputs: HostAttributeInputs;
}

/** Splits comma-separated values, as Nova does. */
function mergeAggregateMetadata(aggregates: readonly AggregateMetadata[]): Map<string, string[]> {
  const valuesByKey = new Map<string, string[]>();
  for (const [key, valueList] of aggregates.flatMap((metadata) => Object.entries(metadata))) {
    const values = valueList.split(",").map((value) => value.trim());
    valuesByKey.set(key, [...new Set([...(valuesByKey.get(key) ?? []), ...values])]);
  }
  return valuesByKey;
}

const getTenantIds = (metadata: HostAttributes["metadata"]): Set<string> =>
  new Set([...metadata].flatMap(([key, ids]) => (key.startsWith("filter_tenant_id") ? ids.filter(Boolean) : [])));

function createHostAttributes(inputs: HostAttributeInputs): HostAttributes {
  const { zone, cell, hypervisorType, cpuArch, maxUnitsByClass, hypervisorMetadata, novaMetadata = [] } = inputs;
  const traits = new Set([...inputs.statusTraits, ...inputs.declaredTraits]);
  const metadata = mergeAggregateMetadata([...hypervisorMetadata, ...novaMetadata]);
  const isolationEntries = [...metadata].filter(
    ([key, values]) => key.startsWith("trait:") && values.includes("required"),
  );
  return {
    zone,
    cell,
    hypervisorType,
    cpuArch,
    maxUnitsByClass,
    traits,
    declaredTraits: new Set(inputs.declaredTraits),
    placementTraits: inputs.placementTraits ? new Set(inputs.placementTraits) : traits,
    nestedTraits: new Set(inputs.nestedTraits),
    aggregates: new Set(inputs.aggregates),
    allowedProjects: new Set(inputs.allowedProjects),
    hypervisorTenants: getTenantIds(mergeAggregateMetadata(hypervisorMetadata)),
    allTenants: getTenantIds(metadata),
    metadata,
    isolationTraits: isolationEntries.map(([key]) => key.slice("trait:".length)),
    capabilities: new Set(inputs.capabilities),
    inputs,
  };
}

const attributesCache = new LRUCache<string, HostAttributes>({
  maxSize: 2 ** 25,
  sizeCalculation: (_, key) => key.length,
});

export function internHostAttributes(inputs: HostAttributeInputs): HostAttributes {
  const key = JSON.stringify(inputs);
  const attributes = attributesCache.get(key) ?? createHostAttributes(inputs);
  attributesCache.set(key, attributes);
  return attributes;
}

/** Returns the traits that restrict a host to certain VMs. A general-purpose host has none. */
export function getExclusiveTraits({ traits, placementTraits, isolationTraits }: HostAttributes): string[] {
  const exclusiveTraits = [...traits, ...placementTraits].filter((trait) => /^CUSTOM_.*EXCLUSIVE/.test(trait));
  return [...new Set([...exclusiveTraits, ...isolationTraits])].sort();
}
