import type { JSX } from "preact";
import type { StatusProblem } from "../../api/job-schemas.ts";
import { renderLink } from "./links.tsx";
import { renderBadge } from "./primitives.tsx";
import { type Column, Table } from "./table.tsx";

const WARNING_KINDS: readonly StatusProblem["kind"][] = ["unplaced_slot", "invalid_slot", "unknown_host"];

const COLUMNS: readonly Column<StatusProblem>[] = [
  {
    title: "Problem",
    renderCell: ({ kind }) =>
      renderBadge(WARNING_KINDS.includes(kind) ? "warning" : "error", kind.replaceAll("_", " ")),
  },
  { title: "What, and what to do", kind: "text", renderCell: ({ message }) => message },
  {
    title: "See",
    renderCell: ({ kind, host, slot, vms = [] }) =>
      renderLink("reservation", slot) ??
      renderLink("host", host) ??
      (kind === "unprotected_vm" &&
        (vms.length === 1 ? renderLink("vm", vms[0]?.id) : <a href="#/failover">Failover</a>)),
  },
];

export const ProblemTable = ({ problems }: { problems: readonly StatusProblem[] }): JSX.Element => (
  <Table
    rows={problems}
    columns={COLUMNS}
    getRowKey={({ kind, host, slot, message }) => `${kind} ${slot ?? host ?? message}`}
    emptyMessage=""
    pageSize={50}
  />
);
