import type { JSX } from "preact";
import { formatAmount } from "../../api/amount.ts";
import type { DrillReport } from "../../api/schemas.ts";
import { formatDrillVerdict } from "../../format/summaries.ts";
import { formatList } from "../../util/text-format.ts";
import { renderLink } from "./links.tsx";
import { Banner, Hint, renderBadge, type Tone } from "./primitives.tsx";
import { type Column, Table } from "./table.tsx";

const OUTCOME_TONES = { stranded: "error", unknown: "warning", placed: "success" } as const;

interface DrillRow extends Partial<DrillReport["placed"][number] & DrillReport["stranded"][number]> {
  readonly vm: string;
  readonly outcome: keyof typeof OUTCOME_TONES;
}

const COLUMNS: readonly Column<DrillRow>[] = [
  { title: "VM", renderCell: ({ vm }) => renderLink("vm", vm) },
  { title: "Would be", renderCell: ({ outcome }) => renderBadge(OUTCOME_TONES[outcome], outcome) },
  { title: "Protected", renderCell: (vm) => vm.protected !== undefined && (vm.protected ? "yes" : "no") },
  { title: "Project", renderCell: ({ project }) => renderLink("project", project) },
  { title: "Size", kind: "number", renderCell: ({ size }) => size && formatAmount(size) },
  { title: "From", renderCell: ({ from }) => renderLink("host", from) },
  { title: "To", renderCell: ({ host }) => renderLink("host", host) },
  {
    title: "Slot or reason",
    kind: "text",
    renderCell: ({ slot, reason }) => renderLink("reservation", slot) ?? reason,
  },
];

function getDrillTone({ verdict, placed, stranded }: DrillReport): Tone {
  if (verdict === "unsafe") return "error";
  if (verdict === "unproven" || stranded.length > 0) return "warning";
  return placed.some((vm) => vm.protected) ? "success" : "neutral";
}

export function DrillResult({ report }: { report: DrillReport }): JSX.Element {
  const rows: DrillRow[] = [
    ...report.stranded.map((vm): DrillRow => ({ ...vm, outcome: "stranded" })),
    ...report.unknown.map((vm): DrillRow => ({ vm, outcome: "unknown", reason: "Berth cannot know its size" })),
    ...report.placed.map((vm): DrillRow => ({ ...vm, outcome: "placed" })),
  ];
  return (
    <>
      <div role="status">
        <Banner tone={getDrillTone(report)}>{formatDrillVerdict(report)}</Banner>
      </div>
      <Hint>If {formatList(report.hosts)} had failed then:</Hint>
      <Table
        key={report.hosts.join()}
        rows={rows}
        columns={COLUMNS}
        getRowKey={({ vm }) => vm}
        emptyMessage="No VM would have to move."
        pageSize={15}
      />
    </>
  );
}
