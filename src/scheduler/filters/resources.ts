import { getCpuClasses, getExtraResourceClasses } from "../../domain/flavors.ts";
import { formatResourceAmount } from "../../domain/format-resources.ts";
import { getMaxVmSize, type Host } from "../../domain/host.ts";
import type { HostAttributes } from "../../domain/host-attributes.ts";
import { fitsWithin, isZero, MIB, type Resources } from "../../domain/resources.ts";
import type { Filter } from "../plugin-types.ts";

/** Overcommit lets VMs share a host's cores and memory, but a single VM cannot exceed the physical amounts. */
export const realSizeFilter: Filter = {
  name: "real-size",
  duplicatesNovaFilter: true,
  prepare({ vmSize, extraSpecs }) {
    if (isZero(vmSize)) return undefined;
    const cpuClasses = getCpuClasses(extraSpecs);
    const getVmSizeLimit = (host: Host): Resources => getMaxVmSize(host, cpuClasses);
    return {
      // A VM that exceeds the host's total capacity passes here, because `capacityFilter` gives a more detailed reason.
      passes: (candidate) =>
        (vmSize.cpu <= candidate.realCpuLowerBound && vmSize.memory / MIB <= candidate.realMemoryLowerBound) ||
        fitsWithin(vmSize, getVmSizeLimit(candidate.host)) ||
        !fitsWithin(vmSize, candidate.usage.capacity),
      explain({ host }) {
        const key = vmSize.cpu > getVmSizeLimit(host).cpu ? "cpu" : "memory";
        return `needs ${formatResourceAmount(vmSize[key], key)}; one VM can have ${formatResourceAmount(getVmSizeLimit(host)[key], key)} here, whatever the overcommit`;
      },
    };
  },
};

export const resourceClassesFilter: Filter = {
  name: "resource-classes",
  dependsOnlyOnAttributes: true,
  duplicatesNovaFilter: true,
  prepare({ extraSpecs }) {
    const requirements = [
      ...getCpuClasses(extraSpecs).map((name) => [name, 1] as const),
      ...getExtraResourceClasses(extraSpecs),
    ];
    const findUnmetRequirement = ({ maxUnitsByClass }: HostAttributes): (typeof requirements)[number] | undefined =>
      maxUnitsByClass && requirements.find(([name, amount]) => (maxUnitsByClass[name] ?? 0) < amount);
    return {
      passes: ({ attributes }) => !findUnmetRequirement(attributes),
      explain({ attributes }) {
        const [name = "", amount] = findUnmetRequirement(attributes) ?? [];
        const maxUnit = attributes.maxUnitsByClass?.[name];
        return maxUnit
          ? `needs ${amount} ${name}; Placement gives one VM ${maxUnit} here`
          : `Placement has no ${name} here`;
      },
    };
  },
};
