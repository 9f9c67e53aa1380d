import { formatResourceAmount, formatResources } from "../../domain/format-resources.ts";
import { getUnknownCapacityReason } from "../../domain/host.ts";
import { isZero, MIB, maxResources, RESOURCE_NAMES, type Resources, ZERO_RESOURCES } from "../../domain/resources.ts";
import type { Candidate } from "../../ledger/candidate.ts";
import { getShortfall } from "../../ledger/fit.ts";
import { formatList } from "../../util/text-format.ts";
import type { Filter } from "../plugin-types.ts";

function explainShortfall({ host, usage, slot, limit }: Candidate, demand: Resources): string {
  if (host.parseError) return `its Hypervisor cannot be read: ${host.parseError}`;
  if (!host.capacity) return getUnknownCapacityReason(host);
  const available = maxResources(limit, ZERO_RESOURCES);
  const shortfall = getShortfall(available, demand) ?? ZERO_RESOURCES;
  const insufficientResources = RESOURCE_NAMES.filter((key) => shortfall[key] > 0);
  const formatAmounts = (size: Resources): string =>
    insufficientResources.map((key) => formatResourceAmount(size[key], key)).join(" and ");
  const blockers = usage.reservationUsages
    .filter((reservationUsage) => insufficientResources.some((key) => reservationUsage.blocked[key] > 0))
    .sort((a, b) => b.blocked.memory - a.blocked.memory);
  const blockerText = formatList(
    blockers,
    10,
    ({ reservation: { name, type }, blocked }) => `${name} (${type}: ${formatResources(blocked)})`,
  );
  // Rounding can hide a small difference.
  const availableText =
    formatAmounts(available) === formatAmounts(demand) ? `${formatAmounts(shortfall)} less` : formatAmounts(available);
  return [
    `needs ${formatAmounts(demand)}, has ${availableText}${slot ? ` with its slot ${slot.reservation.name}` : ""}`,
    `VMs use ${formatAmounts(usage.allocated)} of ${formatAmounts(usage.capacity)}`,
    ...(isZero(host.unexplainedUsage)
      ? []
      : [`only Placement counts ${formatResources(host.unexplainedUsage)} of that`]),
    ...(blockers.length > 0 ? [`blocked by ${blockerText}`] : []),
  ].join("; ");
}

export const capacityFilter: Filter = {
  name: "capacity",
  alsoAppliesTo: "forced create",
  prepare({ demand }) {
    const [cpu, memoryMib] = [demand.cpu, demand.memory / MIB];
    return {
      // Most hosts pass on the lower bounds alone, which avoids a CPU cache miss on `limit`.
      passes: (candidate) =>
        (cpu <= candidate.cpuLowerBound && memoryMib <= candidate.memoryLowerBound) ||
        !getShortfall(candidate.limit, demand),
      explain: (candidate) => explainShortfall(candidate, demand),
    };
  },
};
