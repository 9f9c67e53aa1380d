import type { ComponentChildren, JSX } from "preact";
import { formatAmount } from "../../api/amount.ts";
import type { DecisionRecord } from "../../api/schemas.ts";
import { formatOutcome } from "../../format/summaries.ts";
import { buildHash } from "../route.ts";
import { formatNumber } from "./format.ts";
import { renderLink } from "./links.tsx";
import { renderBadge, renderCode, type Tone } from "./primitives.tsx";
import { type Column, Table } from "./table.tsx";

export const OUTCOME_TONES: Readonly<Record<DecisionRecord["outcome"], Tone>> = {
  placed: "success",
  refused: "error",
  foreign: "neutral",
};

export const renderOutcomeBadge = (record: DecisionRecord): ComponentChildren =>
  renderBadge(OUTCOME_TONES[record.outcome], formatOutcome(record));

export const renderTime = ({ time }: { time: string }): ComponentChildren => (
  <time dateTime={time}>{time.slice(0, 19).replace("T", " ")}</time>
);

/** Describes the decision's result for `hostName`, which is why the decision matches the host filter. */
function describeHostResult(hostName: string, { hosts }: DecisionRecord): string {
  const index = hosts.findIndex(({ host }) => host === hostName.toLowerCase());
  const { rejectedBy, reason } = hosts[index] ?? {};
  if (rejectedBy) return `a near miss, rejected by ${rejectedBy}: ${reason}`;
  return reason ?? (index === 0 ? "the first choice" : `fitted, and ranked ${index + 1}`);
}

const createColumns = (host: string | undefined): Column<DecisionRecord>[] => [
  { title: "Time (UTC)", renderCell: renderTime },
  {
    title: "VM",
    renderCell: ({ vm, id }) => <a href={buildHash("decisions", vm, { id: String(id), host })}>{renderCode(vm)}</a>,
  },
  { title: "Outcome", renderCell: renderOutcomeBadge },
  { title: "Host", renderCell: ({ outcome, hosts }) => outcome !== "refused" && renderLink("host", hosts[0]?.host) },
  {
    title: "Fit",
    kind: "number",
    renderCell: (record) => `${formatNumber(record.accepted)} of ${formatNumber(record.offered)}`,
  },
  { title: "Intent", renderCell: ({ intent }) => intent },
  { title: "Size", kind: "number", renderCell: ({ size }) => formatAmount(size) },
  host
    ? { title: `${host} was`, kind: "text", renderCell: (record) => describeHostResult(host, record) }
    : { title: "Project", kind: "text", renderCell: ({ project }) => renderLink("project", project) },
];

interface DecisionTableProps {
  readonly rows: readonly DecisionRecord[];
  readonly emptyMessage: string;
  /** The host by which `rows` were filtered. */
  readonly host?: string;
}

export const DecisionTable = ({ rows, emptyMessage, host }: DecisionTableProps): JSX.Element => (
  <Table
    rows={rows}
    columns={createColumns(host)}
    getRowKey={({ id }) => String(id)}
    emptyMessage={emptyMessage}
    pageSize={50}
  />
);
