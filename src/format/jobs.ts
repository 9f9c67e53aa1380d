import { formatAmount } from "../api/amount.ts";
import type {
  ComparisonReport,
  DrainReport,
  MakeRoomReport,
  SearchReport,
  StatusReport,
  VmReport,
} from "../api/job-schemas.ts";
import type { CapacityTotals } from "../api/schemas.ts";
import type { ResourceName } from "../domain/resources.ts";
import { mapInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { formatBytes, formatCount, formatList } from "../util/text-format.ts";
import { formatDecisions } from "./decisions.ts";
import { getReservationColumns } from "./hosts.ts";
import {
  COMPARISON_LABELS,
  formatDrainVerdict,
  formatMakeRoomVerdict,
  formatMigrationCommand,
  formatVmQuery,
} from "./summaries.ts";
import { formatMessage, formatTable, joinLines, joinSections } from "./table.ts";

export function* formatDrain(report: DrainReport): Task<string> {
  const { possible, slots, migrations, blocked } = report;
  if (blocked.length > 0)
    return joinSections(
      yield* formatTable(blocked, {
        BLOCKED: (row) => row.vm ?? row.slot,
        ON: (row) => row.host,
        REASON: (row) => row.reason,
      }),
      joinLines(formatDrainVerdict(report)),
    );
  return joinSections(
    slots.length > 0 &&
      (yield* formatTable(slots, {
        "SLOT THAT BERTH MOVES": (row) => row.name,
        FROM: (row) => row.from,
        TO: (row) => row.to,
      })),
    possible && migrations.length > 0 && joinLines("Put the hosts into maintenance, and then run these in order:"),
    possible && (yield* mapInTask(migrations, (migration) => joinLines(formatMigrationCommand(migration)))).join(""),
    joinLines(formatDrainVerdict(report)),
  );
}

export function* formatMakeRoom(report: MakeRoomReport): Task<string> {
  return joinSections(
    joinLines(`Making room for ${formatVmQuery(report)}`, ...(report.notes ?? []).map((note) => `Note: ${note}`)),
    (yield* mapInTask(report.migrations, (migration) => joinLines(formatMigrationCommand(migration)))).join(""),
    joinLines(formatMakeRoomVerdict(report)),
  );
}

export function formatStatus({ ok, problems }: StatusReport): Task<string> {
  return ok
    ? formatMessage("Nothing is wrong.")
    : formatTable(problems, { PROBLEM: (row) => row.kind, "WHAT, AND WHAT TO DO": (row) => row.message });
}

export function* formatVm(report: VmReport): Task<string> {
  const { id, host, alsoListedOn, status, project, flavor, size, slots, holds, decisions } = report;
  const reservations = [...slots, ...holds];
  return joinSections(
    joinLines(
      `VM:      ${id}${status ? ` (${status})` : ""}`,
      `Host:    ${host ?? "none lists it"}${alsoListedOn.length > 0 ? `; also listed on ${formatList(alsoListedOn)}` : ""}`,
      size && `Size:    ${formatVmQuery({ size, flavor, project })}`,
    ),
    reservations.length > 0
      ? yield* formatTable(reservations, getReservationColumns(true))
      : joinLines("It has no slot and no hold."),
    decisions.length > 0 && (yield* formatDecisions({ decisions })),
  );
}

export function* formatComparison(report: ComparisonReport): Task<string> {
  const labels = Object.entries(COMPARISON_LABELS) as [keyof typeof COMPARISON_LABELS, string][];
  return joinSections(
    joinLines(`${formatCount(report.calls, "call")} compared since ${report.since}`),
    yield* formatTable(labels, { RESULT: ([, label]) => label, ">CALLS": ([key]) => report[key] }),
    report.examples.length > 0 &&
      (yield* formatTable(report.examples, {
        EXAMPLE: (row) => COMPARISON_LABELS[row.kind],
        VM: (row) => row.vm,
        ">SIZE": (row) => formatAmount(row.size),
        BERTH: (row) => row.berth,
        OTHER: (row) => row.other,
        REASON: (row) => row.reason,
      })),
  );
}

export function* formatTotals({ zones }: CapacityTotals): Task<string> {
  const sections: string[] = [];
  for (const zone of zones) {
    const { capacity, allocated, committed, failover, held, free, stranded } = zone;
    const rows = Object.entries({
      capacity,
      running: allocated,
      committed,
      failover,
      held,
      free,
      "of that stranded": stranded,
    });
    const header = joinLines(
      `${zone.zone ?? "No zone"}: ${formatCount(zone.hosts, "host")} in service, ${zone.outOfService} not`,
    );
    const formatPercentage = (amount: number, resource: ResourceName): string =>
      `${Math.round((100 * amount) / capacity[resource] || 0)}%`;
    const table = yield* formatTable(rows, {
      "": ([name]) => name,
      ">CPU": ([, { cpu }]) => cpu,
      ">OF ALL CPU": ([, { cpu }]) => formatPercentage(cpu, "cpu"),
      ">MEMORY": ([, { memory }]) => formatBytes(memory),
      ">OF ALL MEMORY": ([, { memory }]) => formatPercentage(memory, "memory"),
    });
    sections.push(header + table);
  }
  return joinSections(
    ...sections,
    joinLines("Stranded room is free on a host that has run out of the other resource."),
  );
}

export function* formatSearch({ matches, hasMore }: SearchReport): Task<string> {
  if (matches.length === 0) return joinLines("Nothing has that in its name.");
  const table = yield* formatTable(matches, {
    KIND: (row) => row.kind,
    NAME: (row) => row.name,
    ABOUT: (row) => row.about,
  });
  return table + joinLines(hasMore && "There are more. Give more of the name.");
}
