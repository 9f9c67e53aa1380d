import { formatAmount } from "../api/amount.ts";
import type { DrillList, DrillReport, FailoverReport } from "../api/schemas.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { formatCount, formatList } from "../util/text-format.ts";
import { formatDrillVerdict } from "./summaries.ts";
import { formatTable, joinLines, joinSections } from "./table.ts";

const formatBoolean = (value: boolean): string => (value ? "yes" : "no");

const formatStrandedVms = (rows: DrillReport["stranded"]): Task<string> =>
  formatTable(rows, {
    STRANDED: (row) => row.vm,
    FROM: (row) => row.from,
    PROJECT: (row) => row.project,
    ">SIZE": (row) => formatAmount(row.size),
    PROTECTED: (row) => formatBoolean(row.protected),
    REASON: (row) => row.reason,
  });

export function* formatDrill(report: DrillReport): Task<string> {
  const { placed, stranded, unknown } = report;
  return joinSections(
    stranded.length > 0 && (yield* formatStrandedVms(stranded)),
    placed.length > 0 &&
      (yield* formatTable(placed, {
        PLACED: (row) => row.vm,
        FROM: (row) => row.from,
        PROJECT: (row) => row.project,
        ">SIZE": (row) => formatAmount(row.size),
        PROTECTED: (row) => formatBoolean(row.protected),
        ON: (row) => row.host,
        SLOT: (row) => row.slot,
      })),
    joinLines(unknown.length > 0 && `Unknown size: ${formatList(unknown)}`, formatDrillVerdict(report)),
  );
}

export function* formatDrills({ drills }: DrillList): Task<string> {
  const problemDrills = drills.filter(({ safe, stranded }) => !safe || stranded.length > 0);
  const stranded = drills.flatMap((drill) => drill.stranded);
  const strandedProtectedVms = stranded.filter((vm) => vm.protected);
  const combinedReport = {
    verdict:
      (["unsafe", "unproven"] as const).find((candidate) => drills.some(({ verdict }) => verdict === candidate)) ??
      ("safe" as const),
    unproven: [...new Set(drills.flatMap(({ unproven }) => unproven))],
    placed: drills.flatMap(({ placed }) => placed),
    stranded,
    unknown: drills.flatMap(({ unknown }) => unknown),
  };
  const isPerHost = drills.every(({ hosts }) => hosts.length === 1);
  return joinSections(
    problemDrills.length > 0 &&
      (yield* formatTable(problemDrills, {
        "IF THIS FAILS": (row) => formatList(row.hosts),
        "PROTECTED VMS": (row) => row.verdict,
        ">PLACED": (row) => row.placed.length,
        ">STRANDED": (row) => row.stranded.length,
        ">UNKNOWN": (row) => row.unknown.length,
      })),
    strandedProtectedVms.length > 0 && (yield* formatStrandedVms(strandedProtectedVms)),
    joinLines(
      `Drilled ${formatCount(drills.length, isPerHost ? "host" : "group")}, one at a time.`,
      formatDrillVerdict(combinedReport),
    ),
  );
}

export function* formatFailover({ idle, zones, unprotected, unknown }: FailoverReport): Task<string> {
  if (idle) return joinLines(`The planner is not running: ${idle}.`);
  return joinSections(
    yield* formatTable(zones, {
      ZONE: (row) => row.zone,
      ">VMS TO PROTECT": (row) => row.vms,
      ">SLOTS": (row) => row.slots,
      ">RESERVED": (row) => formatAmount(row.reserved),
      ">WORST FAILURE": (row) => formatAmount(row.least),
    }),
    unprotected.length > 0 &&
      (yield* formatTable(unprotected, {
        UNPROTECTED: (row) => row.vm,
        HOST: (row) => row.host,
        FLAVOR: (row) => row.flavor,
        REASON: (row) => row.reason,
      })),
    joinLines(unknown > 0 && `Nova's API has told nothing of ${formatCount(unknown, "VM")}.`),
  );
}
