// The commands for operational tasks. Each resolves to false if the exit code is to be `EXIT_NEGATIVE`.

import type * as Jobs from "../api/job-schemas.ts";
import { formatComparison, formatDrain, formatMakeRoom, formatSearch, formatStatus, formatVm } from "../format/jobs.ts";
import { createApiClient } from "./connect.ts";
import { buildVmQueryBody, fetchAndPrintReport, printReport, type QueryFlags } from "./query-commands.ts";

export async function runDrainCommand(hosts: string[], flags: QueryFlags): Promise<boolean> {
  const apiClient = await createApiClient(flags);
  const report = await apiClient<Jobs.DrainReport>("/drain", { hosts, selector: flags.selector });
  printReport(report, flags, formatDrain);
  return report.possible;
}

export async function runMakeRoomCommand(file: string | undefined, flags: QueryFlags): Promise<boolean> {
  const apiClient = await createApiClient(flags);
  const report = await apiClient<Jobs.MakeRoomReport>("/make-room", buildVmQueryBody(file, flags));
  printReport(report, flags, formatMakeRoom);
  return report.host !== null && report.unproven.length === 0;
}

export async function runStatusCommand(flags: QueryFlags): Promise<boolean> {
  const { ok } = await fetchAndPrintReport("/status", flags, formatStatus);
  return ok;
}

export async function runVmCommand(id: string, flags: QueryFlags): Promise<boolean> {
  await fetchAndPrintReport(`/vms/${encodeURIComponent(id)}`, flags, formatVm);
  return true;
}

export async function runCompareCommand(flags: QueryFlags): Promise<boolean> {
  await fetchAndPrintReport("/comparison", flags, formatComparison);
  return true;
}

export async function runSearchCommand(searchText: string, flags: QueryFlags): Promise<boolean> {
  const { matches } = await fetchAndPrintReport("/search", { ...flags, q: searchText }, formatSearch);
  return matches.length > 0;
}
