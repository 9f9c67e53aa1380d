// The read-only query commands. Each resolves to false if the exit code is to be `EXIT_NEGATIVE`.

import type * as Reports from "../api/schemas.ts";
import { formatCapacity, formatDecisions, formatExplanation, formatVmDecisions } from "../format/decisions.ts";
import { formatDrill, formatDrills, formatFailover } from "../format/failover.ts";
import { formatHost, formatHosts, formatReservations } from "../format/hosts.ts";
import { formatTotals } from "../format/jobs.ts";
import { parseJsonBody } from "../http/json-body.ts";
import { runToCompletion, type Task } from "../util/async/cooperative-tasks.ts";
import { ClientError } from "../util/errors.ts";
import { readText } from "../util/files.ts";
import { quoteValue } from "../util/text-format.ts";
import { type ApiClient, createApiClient, type SourceFlags } from "./connect.ts";

/** Every flag that is not named here is sent as a request field of the same name. */
export type QueryFlags = SourceFlags & { readonly output: string; readonly top?: string } & Readonly<
    Record<string, string | undefined>
  >;

/** A drill of all hosts is split into this many requests, so that the command can report its progress. */
const DRILL_BATCH_COUNT = 10;

/** Omits the flags that configure the client. `--status` is sent as `state`, because `--state` names a snapshot. */
export function getRequestFields(flags: QueryFlags): Record<string, string> {
  const { url, state, config, tokenFile, output, top, status, ...fields } = flags;
  return { ...fields, ...(status && { state: status }) } as Record<string, string>;
}

export function printReport<T>(report: T, { output }: QueryFlags, formatReport: (report: T) => Task<string>): void {
  process.stdout.write(
    output === "json" ? `${JSON.stringify(report, null, 2)}\n` : runToCompletion(formatReport(report)),
  );
}

export async function fetchAndPrintReport<T>(
  path: string,
  flags: QueryFlags,
  formatReport: (report: T) => Task<string>,
): Promise<T> {
  const apiClient = await createApiClient(flags);
  const report = await apiClient<T>(`${path}?${new URLSearchParams(getRequestFields(flags))}`);
  printReport(report, flags, formatReport);
  return report;
}

/** Reads the request body from `file`, or builds it from `flags`. */
export function buildVmQueryBody(file: string | undefined, flags: QueryFlags): unknown {
  const { hosts, ...fields } = getRequestFields(flags);
  if (file === undefined) return { ...fields, hosts: hosts?.split(",").map((name) => name.trim()) };
  if (hosts || Object.keys(fields).length > 0)
    throw new ClientError(
      `specify either a request file (${quoteValue(file)}) or flags that describe the VM, not both`,
    );
  return parseJsonBody(Buffer.from(readText(file)), file);
}

export async function runExplainCommand(file: string | undefined, flags: QueryFlags): Promise<boolean> {
  if (!/^\d+$/.test(flags.top ?? ""))
    throw new ClientError(`--top must be a non-negative integer, not ${quoteValue(flags.top)}`);
  const body = buildVmQueryBody(file, flags);
  const apiClient = await createApiClient(flags);
  const report = await apiClient<Reports.Explanation>("/scheduler/explain", body);
  printReport(report, flags, (explanation) => formatExplanation(explanation, Number(flags.top) || Infinity));
  return report.accepted > 0;
}

export async function runHostsCommand(name: string | undefined, flags: QueryFlags): Promise<boolean> {
  if (name !== undefined) await fetchAndPrintReport(`/hosts/${encodeURIComponent(name)}`, flags, formatHost);
  else await fetchAndPrintReport("/hosts", { ...flags, blocks: String(flags.output === "json") }, formatHosts);
  return true;
}

export async function runReservationsCommand(flags: QueryFlags): Promise<boolean> {
  await fetchAndPrintReport("/reservations", flags, formatReservations);
  return true;
}

export async function runCapacityCommand(file: string | undefined, flags: QueryFlags): Promise<boolean> {
  if (file === undefined && Object.keys(getRequestFields(flags)).every((field) => field === "zone")) {
    await fetchAndPrintReport("/capacity", flags, formatTotals);
    return true;
  }
  const body = buildVmQueryBody(file, flags);
  const apiClient = await createApiClient(flags);
  const report = await apiClient<Reports.CapacityReport>("/capacity", body);
  printReport(report, flags, formatCapacity);
  return report.zones.some(({ stranger, project = stranger }) => project > 0);
}

export async function runDecisionsCommand(vm: string | undefined, flags: QueryFlags): Promise<boolean> {
  if (vm === undefined) await fetchAndPrintReport("/decisions", flags, formatDecisions);
  else await fetchAndPrintReport(`/decisions/${encodeURIComponent(vm)}`, flags, formatVmDecisions);
  return true;
}

export async function runFailoverCommand(flags: QueryFlags): Promise<boolean> {
  const { idle, unprotected } = await fetchAndPrintReport<Reports.FailoverReport>("/failover", flags, formatFailover);
  return !idle && unprotected.length === 0;
}

/** Drills each host that has VMs separately, and reports the progress on standard error. */
async function drillAllHosts(apiClient: ApiClient): Promise<Reports.DrillList> {
  const { hosts } = await apiClient<Reports.HostList>("/hosts?blocks=false");
  const hostNames = hosts.filter(({ vmCount }) => vmCount > 0).map(({ name }) => name);
  const batchSize = Math.ceil(hostNames.length / DRILL_BATCH_COUNT);
  const drills: Reports.DrillReport[] = [];
  while (drills.length < hostNames.length) {
    const batch = hostNames.slice(drills.length, drills.length + batchSize);
    drills.push(...(await apiClient<Reports.DrillList>("/drill/each", { hosts: batch })).drills);
    const lineEnding = process.stderr.isTTY && drills.length < hostNames.length ? "\r" : "\n";
    process.stderr.write(`Drilling: ${drills.length} of ${hostNames.length} hosts that have VMs${lineEnding}`);
  }
  return { drills };
}

export async function runDrillCommand(hosts: string[], flags: QueryFlags): Promise<boolean> {
  const { selector, by } = flags;
  const apiClient = await createApiClient(flags);
  if (by === undefined && (hosts.length > 0 || selector !== undefined)) {
    const report = await apiClient<Reports.DrillReport>("/drill", { hosts, selector });
    printReport(report, flags, formatDrill);
    return report.safe;
  }
  const report =
    by === undefined
      ? await drillAllHosts(apiClient)
      : await apiClient<Reports.DrillList>("/drill/each", { hosts, selector, by });
  printReport(report, flags, formatDrills);
  return report.drills.every(({ safe }) => safe);
}
