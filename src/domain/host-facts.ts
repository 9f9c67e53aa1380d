import { STANDARD_RESOURCE_CLASSES } from "./flavors.ts";
import type { Host, ProviderFacts } from "./host.ts";
import { type AggregateMetadata, internHostAttributes } from "./host-attributes.ts";
import { mergeServiceOutage, type ServiceState } from "./outage.ts";
import { type Resources, ZERO_RESOURCES } from "./resources.ts";

/** The data about a host that comes from OpenStack. For an absent field, the Hypervisor's data applies. */
export interface HostFacts {
  readonly provider?: ProviderFacts;
  readonly service?: ServiceState;
  /** The metadata of each of the host's aggregates. */
  readonly metadata?: readonly AggregateMetadata[];
  /** The cell that Berth's Nova plugin has reported. */
  readonly cell?: string;
  readonly unexplainedUsage?: Resources;
}

/** Normalizes the amount of each standard class to 1, so that hosts of different sizes can share `HostAttributes`. */
const getResourceClassLimits = ({ maxUnits }: ProviderFacts): Record<string, number> =>
  Object.fromEntries(
    Object.entries(maxUnits)
      .sort()
      .map(([name, maxUnit]) => [
        name,
        STANDARD_RESOURCE_CLASSES.includes(name) ? 1 : Math.min(maxUnit, Number.MAX_SAFE_INTEGER),
      ]),
  );

export function applyHostFacts(
  host: Host,
  { provider, service, metadata, cell, unexplainedUsage = ZERO_RESOURCES }: HostFacts,
): Host {
  const attributes = internHostAttributes({
    ...host.attributes.inputs,
    cell: host.attributes.cell ?? cell,
    novaMetadata: metadata,
    placementTraits: provider?.traits,
    nestedTraits: provider?.nestedTraits,
    maxUnitsByClass: provider && getResourceClassLimits(provider),
  });
  // The leader writes the service state of a mirrored host into its Hypervisor, so that all replicas agree on it.
  const serviceFields = host.isMirrored ? {} : { service, outage: mergeServiceOutage(host.outage, service) };
  return { ...host, ...serviceFields, attributes, provider, unexplainedUsage };
}
