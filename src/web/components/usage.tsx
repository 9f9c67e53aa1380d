// Computes and draws the usage of one resource across a list of hosts.
import type { ComponentChildren, JSX } from "preact";
import type { HostReport } from "../../api/schemas.ts";
import { RESOURCE_NAMES, type ResourceName } from "../../domain/resources.ts";
import { formatMemoryBreakdown, type MemoryBreakdown } from "../../format/memory-breakdown.ts";
import { formatNumber, formatPercent, RESOURCE_LABELS } from "./format.ts";
import { Hint } from "./primitives.tsx";

const USED_CATEGORIES = ["running", "committed", "failover", "held"] as const;
const USAGE_CATEGORIES = [...USED_CATEGORIES, "free"] as const;
type UsageCategory = (typeof USAGE_CATEGORIES)[number];

const CATEGORY_DESCRIPTIONS: Readonly<Record<UsageCategory, string>> = {
  running: "Allocated to the VMs on the host",
  committed: "Kept in slots for a project, and not used yet",
  failover: "Kept in slots for evacuations",
  held: "Promised to VMs that are on their way",
  free: "What is left. It is negative on an oversubscribed host",
};

/**
 * The categories sum to `capacity + over`, because one host's deficit (`over`) does not reduce another host's `free`.
 * The category names and `over` are also CSS classes, and appear in the bar's label.
 */
type UsageTotals = Record<UsageCategory | "capacity" | "over" | "unusable", number>;

function sumUsage(hosts: readonly HostReport[], resource: ResourceName): UsageTotals {
  const usage = { running: 0, committed: 0, failover: 0, held: 0, free: 0, capacity: 0, over: 0, unusable: 0 };
  for (const { allocated, blockedBy, free, capacity, trouble: fault } of hosts) {
    usage.running += allocated[resource];
    usage.committed += blockedBy.committed[resource];
    usage.failover += blockedBy.failover[resource];
    usage.held += blockedBy.hold[resource];
    usage.capacity += capacity[resource];
    usage.free += Math.max(0, free[resource]);
    usage.over += Math.max(0, -free[resource]);
    if (fault) usage.unusable += Math.max(0, free[resource]);
  }
  return usage;
}

/** Formats the amounts with rounding that preserves their sum. */
export const formatBreakdown = (
  resource: ResourceName,
  capacity: number,
  free: number,
  used: number[] = [],
): MemoryBreakdown =>
  resource === "memory"
    ? formatMemoryBreakdown(capacity, free, used)
    : { capacity: formatNumber(capacity), free: formatNumber(free), used: used.map(formatNumber) };

/** A stacked bar. Each segment is a CSS class and an amount, which is drawn as a fraction of `total`. */
export const StackedBar = ({
  segments,
  total,
  label,
}: {
  segments: [className: string, amount: number][];
  total: number;
  label?: string;
}): JSX.Element => (
  <div class="bar" role="img" aria-label={label} title={label} aria-hidden={label ? undefined : true}>
    {segments.map(
      ([className, amount]) =>
        amount > 0 && <span key={className} class={className} style={{ width: formatPercent(amount, total) }} />,
    )}
  </div>
);

export function UsageBar({ hosts, resource }: { hosts: readonly HostReport[]; resource: ResourceName }): JSX.Element {
  const usage = sumUsage(hosts, resource);
  const visibleCategories = ([...USAGE_CATEGORIES, "over"] as const).filter((category) => usage[category] > 0);
  const amounts = visibleCategories.map(
    (category) => `${category} ${formatBreakdown(resource, usage.capacity, usage[category]).free}`,
  );
  return (
    <StackedBar
      segments={visibleCategories.map((category) => [
        category === "free" && usage.unusable === usage.free ? "unusable" : category,
        usage[category],
      ])}
      total={usage.capacity + usage.over}
      label={`${RESOURCE_LABELS[resource]}: ${amounts.join(", ") || "none"}`}
    />
  );
}

export const renderSwatch = (category: UsageCategory | "over" | "unusable"): ComponentChildren => (
  <span class={`swatch ${category}`} />
);

function ResourceTotalCard({ hosts, resource }: { hosts: readonly HostReport[]; resource: ResourceName }): JSX.Element {
  const usage = sumUsage(hosts, resource);
  const { capacity, free, used } = formatBreakdown(
    resource,
    usage.capacity,
    usage.free - usage.over,
    USED_CATEGORIES.map((category) => usage[category]),
  );
  const unit = resource === "cpu" ? " cores" : "";
  const formatWithUnit = (amount: number): string => formatBreakdown(resource, usage.capacity, amount).free + unit;
  return (
    <section class="card total" aria-label={RESOURCE_LABELS[resource]}>
      <h2>
        {RESOURCE_LABELS[resource]}
        <span class="muted">{capacity + unit}</span>
      </h2>
      <UsageBar hosts={hosts} resource={resource} />
      <dl class="legend">
        {USAGE_CATEGORIES.map((category, index) => (
          <div key={category} title={CATEGORY_DESCRIPTIONS[category]}>
            <dt>
              {renderSwatch(category)}
              {category}
            </dt>
            <dd>{used[index] ?? free}</dd>
          </div>
        ))}
      </dl>
      {usage.over + usage.unusable > 0 && (
        <div class="actions">
          {usage.over > 0 && (
            <Hint>
              {renderSwatch("over")}Oversubscribed by {formatWithUnit(usage.over)}
            </Hint>
          )}
          {usage.unusable > 0 && (
            <Hint>
              {renderSwatch("unusable")}Free, but on a host in trouble: {formatWithUnit(usage.unusable)}
            </Hint>
          )}
        </div>
      )}
    </section>
  );
}

/** One card per resource. The cards are also the legend for the other bars. */
export const ResourceTotals = ({ hosts }: { hosts: readonly HostReport[] }): JSX.Element => (
  <div class="two-columns">
    {RESOURCE_NAMES.map((resource) => (
      <ResourceTotalCard key={resource} hosts={hosts} resource={resource} />
    ))}
  </div>
);
