import { formatAmount } from "../api/amount.ts";
import type { CapacityReport, DecisionList, Explanation, HostVerdict } from "../api/schemas.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { formatCount } from "../util/text-format.ts";
import { formatOutcome, formatVmQuery, lacksOnlyCapacity } from "./summaries.ts";
import { formatTable, joinLines, joinSections } from "./table.ts";

const formatWeigherScores = ({ parts = {}, reason }: HostVerdict): string =>
  reason ??
  Object.entries(parts)
    .flatMap(([name, value]) => (value === 0 ? [] : `${name} ${value}`))
    .join(", ");

/** Shows at most `maxRows` accepted and `maxRows` rejected hosts. */
export function* formatExplanation(explanation: Explanation, maxRows = Infinity): Task<string> {
  const { intent, why: reason, zone, offered, funnel, hosts } = explanation;
  const acceptedRows = hosts.filter(({ rejectedBy }) => !rejectedBy).slice(0, maxRows);
  const rejectedRows = hosts.filter(({ rejectedBy }) => rejectedBy).slice(0, maxRows);
  const formatOmittedCount = (rowCount: number, totalCount: number): string =>
    joinLines(rowCount < totalCount && `... and ${totalCount - rowCount} more`);
  return joinSections(
    joinLines(
      `VM:      ${formatVmQuery(explanation)}${zone ? `, zone ${zone}` : ""}`,
      `Intent:  ${intent}, since ${reason}`,
      `Filters: ${[`${offered} offered`, ...funnel.map(({ filter, left }) => `${filter} ${left}`)].join(" > ")}`,
      `Answer:  ${explanation.accepted > 0 ? formatCount(explanation.accepted, "host") : "no host"}${lacksOnlyCapacity(explanation) ? "; 'berth make-room' looks for migrations that make room" : ""}`,
      ...(explanation.notes ?? []).map((note) => `Note:    ${note}`),
    ),
    acceptedRows.length > 0 &&
      (yield* formatTable(acceptedRows, {
        ACCEPTED: (row) => row.host,
        ">SCORE": (row) => row.score,
        SLOT: (row) => row.slot,
        PARTS: formatWeigherScores,
      })) + formatOmittedCount(acceptedRows.length, explanation.accepted),
    rejectedRows.length > 0 &&
      (yield* formatTable(rejectedRows, {
        REJECTED: (row) => row.host,
        BY: (row) => row.rejectedBy,
        REASON: (row) => row.reason,
      })) + formatOmittedCount(rejectedRows.length, offered - explanation.accepted),
  );
}

export function formatDecisions({ decisions }: DecisionList): Task<string> {
  return formatTable(decisions, {
    TIME: (row) => row.time,
    VM: (row) => row.vm,
    INTENT: (row) => row.intent,
    ">SIZE": (row) => formatAmount(row.size),
    OUTCOME: formatOutcome,
    HOST: (row) => (row.outcome === "refused" ? undefined : row.hosts[0]?.host),
    ">FIT": (row) => `${row.accepted}/${row.offered}`,
    SLOT: (row) => row.hosts[0]?.slot,
  });
}

export function* formatVmDecisions({ decisions }: DecisionList): Task<string> {
  const sections: string[] = [];
  for (const record of decisions) {
    const header = joinLines(
      `${record.time}  ${record.vm}  ${formatOutcome(record)}`,
      record.holds.length > 0 && `Hold:    ${record.holds.join(", ")}`,
      record.slotNotOffered && `Note:    Nova did not offer the host of its slot ${record.slotNotOffered}`,
    );
    sections.push(header + (yield* formatExplanation(record)));
  }
  return joinSections(...sections);
}

export function* formatCapacity(report: CapacityReport): Task<string> {
  return joinSections(
    joinLines(`How many more fit: ${formatVmQuery(report)}`, ...(report.notes ?? []).map((note) => `Note: ${note}`)),
    yield* formatTable(report.zones, {
      ZONE: (row) => row.zone,
      ">SUITABLE HOSTS": (row) => row.hosts,
      ">FOR A STRANGER": (row) => row.stranger,
      ...(report.project && { ">FOR THE PROJECT": (row) => row.project }),
    }),
  );
}
