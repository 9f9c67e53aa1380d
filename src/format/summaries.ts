// Summary texts that the plain-text reports and the web page share.

import { formatAmount } from "../api/amount.ts";
import type { CommitmentReport, DrainReport, MakeRoomReport } from "../api/job-schemas.ts";
import type { DecisionRecord, DrillReport, Explanation, HostReport } from "../api/schemas.ts";
import { formatCount, formatList } from "../util/text-format.ts";

export const formatVmQuery = ({
  size,
  flavor,
  project,
  resourceGroup,
}: Pick<Explanation, "size" | "flavor" | "project" | "resourceGroup">): string =>
  [
    flavor ? `${flavor} (${formatAmount(size)})` : formatAmount(size),
    project && `for project ${project}`,
    resourceGroup && `in resource group ${resourceGroup}`,
  ]
    .filter(Boolean)
    .join(" ");

export const formatHostWarning = ({ trouble, free }: HostReport): string =>
  trouble ?? (free.cpu < 0 || free.memory < 0 ? "oversubscribed" : "");

export const formatOutcome = ({ outcome, dryRun }: DecisionRecord): string => `${outcome}${dryRun ? " (dry run)" : ""}`;

export function formatDrillVerdict({
  verdict,
  unproven,
  placed,
  stranded,
  unknown,
}: Omit<DrillReport, "hosts" | "safe">): string {
  const strandedProtectedCount = stranded.filter((vm) => vm.protected).length;
  const placedProtectedCount = placed.filter((vm) => vm.protected).length;
  const totals = `${placed.length} placed, ${stranded.length} stranded, ${unknown.length} of unknown size`;
  if (verdict === "unsafe")
    return `NOT SAFE: ${formatCount(strandedProtectedCount, "protected VM")} would be stranded (${totals}).`;
  if (verdict === "unproven") return `NOT PROVEN: ${formatList(unproven, 3)} (${totals}).`;
  if (placedProtectedCount === 0) return `No VM here is known to be protected (${totals}).`;
  const recoverySummary = `${formatCount(placedProtectedCount, "protected VM")} would come back`;
  return stranded.length > 0
    ? `${formatCount(stranded.length, "unprotected VM")} would be stranded; ${recoverySummary} (${totals}).`
    : `Safe: ${recoverySummary} (${totals}).`;
}

export function formatDrainVerdict({
  hosts,
  possible,
  slots,
  migrations,
  blocked,
  unproven,
  atOnce,
}: DrainReport): string {
  if (possible)
    return `Possible: ${formatCount(migrations.length, "migration")}, and Berth moves ${formatCount(slots.length, "slot")}.`;
  if (blocked.length === 0) return `NOT PROVEN: ${formatList(unproven, 3)}.`;
  const alternative = atOnce?.length
    ? `${atOnce.length} of the ${hosts.length} hosts can go at once: ${formatList(atOnce, 20)}`
    : "No host of these can go now";
  return `NOT POSSIBLE: ${blocked.length} blocked. ${alternative}.`;
}

export function formatMakeRoomVerdict({ host, migrations, reason, unproven }: MakeRoomReport): string {
  const uncertaintyText = unproven.length > 0 ? ` NOT PROVEN: ${formatList(unproven, 3)}.` : "";
  if (host === null) return `No room can be made: ${reason}.${uncertaintyText}`;
  return migrations.length > 0
    ? `After ${formatCount(migrations.length, "migration")}, the VM fits on ${host}. Nothing keeps that room, so boot it soon.${uncertaintyText}`
    : `The VM fits on ${host} as it is.${uncertaintyText}`;
}

/** Quotes `text` as a single POSIX shell argument. */
export const quoteShellArgument = (text: string): string =>
  /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

/** From these microversions on, Nova validates the requested host with its scheduler, and therefore with Berth. */
export function formatMigrationCommand({ vm, to, live }: DrainReport["migrations"][number]): string {
  const targetArguments = `--host=${quoteShellArgument(to)} --wait -- ${quoteShellArgument(vm)}`;
  return live
    ? `openstack --os-compute-api-version 2.30 server migrate --live-migration ${targetArguments}`
    : `openstack --os-compute-api-version 2.56 server migrate ${targetArguments} && openstack server resize confirm -- ${quoteShellArgument(vm)}`;
}

export const COMPARISON_LABELS = {
  sameFirstHost: "the same first host",
  otherFirstHost: "another first host",
  refusedByBoth: "refused by both",
  refusedOnlyByBerth: "refused only by Berth",
  refusedOnlyByOther: "refused only by the other",
  intoReservedRoom: "placed in reserved room",
  notCompared: "not compared",
};

/** Whether no host was accepted and the capacity filter rejected some, so that migrations might help. */
export const lacksOnlyCapacity = ({ accepted, funnel }: Explanation): boolean =>
  accepted === 0 && funnel.some(({ filter, rejected }) => filter === "capacity" && rejected > 0);

/** Set on a report that was computed from a stale cache. Its value is the age of the cache in seconds. */
export const CACHE_AGE_HEADER = "x-berth-view-age";

export const formatCommitmentSize = ({ flavor, flavors, total, size }: CommitmentReport): string =>
  flavors && total ? `${flavors.join(", ")} (${formatAmount(total)} in all)` : (flavor ?? formatAmount(size));
