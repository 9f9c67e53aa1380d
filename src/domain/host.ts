import { isDeepStrictEqual } from "node:util";
import type { HostAttributes } from "./host-attributes.ts";
import { isSameOutage, type Outage, type ServiceState } from "./outage.ts";
import { createResources, isSameResources, minResources, type Resources } from "./resources.ts";

/** A parsed Hypervisor. In the ledger, its `HostFacts` are applied too. */
export interface Host {
  /** Lowercase, like every host name in Berth. */
  readonly name: string;
  /** The UUID of Nova's compute node, which is also its provider in Placement. */
  readonly providerId: string | undefined;
  readonly labels: Readonly<Record<string, string>>;
  readonly attributes: HostAttributes;
  /** Includes overcommit. If it is `undefined`, the capacity is unknown: the host accepts no VM and keeps its slots. */
  readonly capacity: Resources | undefined;
  /** Excludes overcommit. An unreported resource is `Infinity`. */
  readonly realCapacity: Resources;
  readonly allocated: Resources;
  /** The reported VMs, and whether each is active. */
  readonly vms: ReadonlyMap<string, boolean>;
  /** Whether the host's agent has reported. If not, the absence of a VM from `vms` is not significant. */
  readonly hasReported: boolean;
  readonly outage: Outage | undefined;
  /** True for `maintenance: ha`: the host is declared dead, and its status is no longer updated. */
  readonly isDeclaredDead: boolean;
  /** The first error from parsing the manifest. If it is set, `capacity` is `undefined`. */
  readonly parseError: string | undefined;
  /** Whether Berth's leader writes the Hypervisor from OpenStack's APIs. */
  readonly isMirrored: boolean;
  readonly service: ServiceState | undefined;
  readonly provider: ProviderFacts | undefined;
  /** Usage in Placement that neither `allocated` nor a hold accounts for. */
  readonly unexplainedUsage: Resources;
}

/** The data of a host's resource provider in Placement. */
export interface ProviderFacts {
  /** The allocatable amount: the total minus the reserved amount, with overcommit. No limit is `Infinity`. */
  readonly limit: Resources;
  /** The maximum amount per VM of each resource class of the provider or its child providers. */
  readonly maxUnits: Readonly<Record<string, number>>;
  /** `traits` and `nestedTraits` are sorted. */
  readonly traits: readonly string[] | undefined;
  readonly nestedTraits: readonly string[];
}

/** Only for a host whose `capacity` is `undefined`. */
export const getUnknownCapacityReason = ({ vms }: Host): string =>
  vms.size > 0 ? "lists VMs, and reports no capacity or no allocation" : "reports no capacity";

export const isSameAvailability = (a: Host | undefined, b: Host | undefined): boolean =>
  isSameOutage(a?.outage, b?.outage) &&
  a?.isDeclaredDead === b?.isDeclaredDead &&
  a?.hasReported === b?.hasReported &&
  !a?.capacity === !b?.capacity;

/** Returns the VMs that were added, removed, started or stopped between two reports. */
export function getChangedVms(before: Pick<Host, "vms"> | undefined, after: Pick<Host, "vms"> | undefined): string[] {
  const changedVms: string[] = [];
  for (const [vm, isActive] of after?.vms ?? []) if (before?.vms.get(vm) !== isActive) changedVms.push(vm);
  for (const vm of before?.vms.keys() ?? []) if (!after?.vms.has(vm)) changedVms.push(vm);
  return changedVms;
}

export const isSameHost = (a: Host, b: Host): boolean =>
  a.attributes === b.attributes &&
  a.parseError === b.parseError &&
  a.providerId === b.providerId &&
  isSameAvailability(a, b) &&
  isSameResources(a.capacity, b.capacity) &&
  isSameResources(a.realCapacity, b.realCapacity) &&
  isSameResources(a.allocated, b.allocated) &&
  isSameResources(a.unexplainedUsage, b.unexplainedUsage) &&
  isDeepStrictEqual(a.labels, b.labels) &&
  a.service?.state === b.service?.state &&
  a.provider === b.provider &&
  getChangedVms(a, b).length === 0;

/** Returns the maximum size of one VM on the host, if its CPUs belong to `cpuClasses`. */
export function getMaxVmSize({ realCapacity, provider }: Host, cpuClasses: readonly string[]): Resources {
  if (!provider) return realCapacity;
  const coreCount = cpuClasses.reduce((total, name) => total + (provider.maxUnits[name] ?? Infinity), 0);
  return minResources(realCapacity, createResources(coreCount, provider.maxUnits.MEMORY_MB ?? Infinity));
}
