import type { ResourceName } from "../../domain/resources.ts";
import { formatCount, roundToDigits } from "../../util/text-format.ts";

export const RESOURCE_LABELS: Readonly<Record<ResourceName, string>> = { cpu: "CPU", memory: "Memory" };

const NUMBER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });

export const formatNumber = (value: number): string => NUMBER_FORMAT.format(value);

export const formatGroupedCount = (count: number, noun: string): string =>
  formatCount(count, noun).replace(/^\d+/, formatNumber(count));

export const formatPercent = (amount: number, total: number): string =>
  `${total > 0 ? roundToDigits((100 * amount) / total, 2) : 0}%`;

/** Uses UTC, to match the timestamps in the logs. */
export const formatTime = (time: Date): string => `${time.toISOString().slice(11, 19)} UTC`;
