// The columns of the host table, with their renderers and comparators.

import type { ComponentChildren } from "preact";
import type { HostReport } from "../../api/schemas.ts";
import { RESOURCE_NAMES, type ResourceName } from "../../domain/resources.ts";
import { formatHostWarning } from "../../format/summaries.ts";
import { compareNatural, compareStrings } from "../../util/text-format.ts";
import { RESOURCE_LABELS } from "./format.ts";
import { renderBadge } from "./primitives.tsx";
import { formatBreakdown, UsageBar } from "./usage.tsx";

export interface HostColumn {
  /** The column's CSS class, and its value in the `sort` URL parameter. */
  readonly key: string;
  readonly title: string;
  readonly renderCell: (host: HostReport) => ComponentChildren;
  readonly compare: (a: HostReport, b: HostReport) => number;
  readonly isDescendingByDefault?: boolean;
}

const createNumericSort = (
  getValue: (host: HostReport) => number,
): Pick<HostColumn, "compare" | "isDescendingByDefault"> => ({
  compare: (a, b) => getValue(a) - getValue(b),
  isDescendingByDefault: true,
});

const createResourceColumns = (resource: ResourceName): HostColumn[] => [
  {
    key: resource,
    title: `${RESOURCE_LABELS[resource]} taken`,
    renderCell: (host) => <UsageBar hosts={[host]} resource={resource} />,
    ...createNumericSort(({ free, capacity }) =>
      capacity[resource] > 0 ? 1 - free[resource] / capacity[resource] : 0,
    ),
  },
  {
    key: `${resource}-free`,
    title: `${RESOURCE_LABELS[resource]} free`,
    renderCell: (host) => {
      const { free, capacity } = formatBreakdown(resource, host.capacity[resource], host.free[resource]);
      return (
        <span class={host.free[resource] < 0 ? "amount negative" : "amount"}>
          <span>{free}</span>
          <span class="muted"> of {capacity}</span>
        </span>
      );
    },
    ...createNumericSort(({ free }) => free[resource]),
  },
];

export const renderHostWarningBadge = (host: HostReport): ComponentChildren =>
  formatHostWarning(host) && renderBadge(host.trouble ? "warning" : "error", formatHostWarning(host));

export const HOST_COLUMNS: readonly HostColumn[] = [
  // The API returns the hosts sorted by name, and `toSorted` is stable.
  { key: "name", title: "Host", renderCell: ({ name }) => name, compare: () => 0 },
  {
    key: "zone",
    title: "Zone",
    renderCell: ({ zone }) => zone,
    compare: (a, b) => compareNatural(a.zone ?? "", b.zone ?? ""),
  },
  { key: "vms", title: "VMs", renderCell: ({ vmCount }) => vmCount, ...createNumericSort(({ vmCount }) => vmCount) },
  ...RESOURCE_NAMES.flatMap(createResourceColumns),
  {
    key: "note",
    title: "Note",
    renderCell: renderHostWarningBadge,
    compare: (a, b) => compareStrings(formatHostWarning(a), formatHostWarning(b)),
    isDescendingByDefault: true,
  },
];

/** `sortOrder` is a column's `key`, prefixed with "-" for descending order. */
export function sortHosts(hosts: readonly HostReport[], sortOrder: string): readonly HostReport[] {
  if (sortOrder === "-name") return hosts.toReversed();
  const sign = sortOrder.startsWith("-") ? -1 : 1;
  const column = HOST_COLUMNS.find(({ key }) => key === sortOrder.replace(/^-/, ""));
  return column ? hosts.toSorted((a, b) => sign * column.compare(a, b)) : hosts;
}
