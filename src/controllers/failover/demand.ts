import {
  addResources,
  RESOURCE_NAMES,
  type ResourceName,
  type Resources,
  ZERO_RESOURCES,
} from "../../domain/resources.ts";
import type { ProtectedVm } from "./protected-vms.ts";

interface HostAmount {
  readonly host: string;
  readonly amount: number;
}

type VmDemand = Pick<ProtectedVm, "size" | "failureCount"> & { readonly host: { readonly name: string } };

const sumFirstAmounts = (entries: readonly HostAmount[], count: number): number =>
  entries.reduce((sum, { amount }, index) => (index < count ? sum + amount : sum), 0);

/** The slot size that a set of VMs requires: the maximum that any `failureCount` of their hosts can evacuate to it. */
export class FailoverDemand {
  private failureCount = 0;
  private readonly demandByHost = new Map<string, Resources>();
  /** Per resource, the `maxFailures` hosts with the highest demand, in descending order. */
  private readonly topHosts: Record<ResourceName, HostAmount[]> = { cpu: [], memory: [] };
  private readonly maxFailures: number;

  /** `maxFailures` must be at least the `failureCount` of every VM that is added. */
  constructor(maxFailures: number) {
    this.maxFailures = maxFailures;
  }

  get worstCase(): Resources {
    const { topHosts, failureCount } = this;
    return { cpu: sumFirstAmounts(topHosts.cpu, failureCount), memory: sumFirstAmounts(topHosts.memory, failureCount) };
  }

  getDemandFromHost(host: string): Resources {
    return this.demandByHost.get(host) ?? ZERO_RESOURCES;
  }

  getWorstCaseWith(vm: VmDemand): Resources {
    const getWorstCaseAmount = (resourceName: ResourceName): number =>
      sumFirstAmounts(this.getTopHostsWith(vm, resourceName), Math.max(this.failureCount, vm.failureCount));
    return { cpu: getWorstCaseAmount("cpu"), memory: getWorstCaseAmount("memory") };
  }

  add(vm: VmDemand): void {
    for (const resourceName of RESOURCE_NAMES)
      this.topHosts[resourceName] = this.getTopHostsWith(vm, resourceName).slice(0, this.maxFailures);
    this.demandByHost.set(vm.host.name, addResources(this.getDemandFromHost(vm.host.name), vm.size));
    this.failureCount = Math.max(this.failureCount, vm.failureCount);
  }

  private getTopHostsWith({ host: { name }, size }: VmDemand, resourceName: ResourceName): HostAmount[] {
    const entries = this.topHosts[resourceName].filter(({ host }) => host !== name);
    entries.push({ host: name, amount: this.getDemandFromHost(name)[resourceName] + size[resourceName] });
    return entries.sort((a, b) => b.amount - a.amount);
  }
}
