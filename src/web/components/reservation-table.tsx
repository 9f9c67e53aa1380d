import type { JSX } from "preact";
import { formatAmount } from "../../api/amount.ts";
import type { ReservationReport } from "../../api/schemas.ts";
import { renderLink } from "./links.tsx";
import { renderBadge, type Tone } from "./primitives.tsx";
import { type Column, Table } from "./table.tsx";
import { renderSwatch } from "./usage.tsx";

export const STATE_TONES: Readonly<Record<ReservationReport["state"], Tone>> = {
  ready: "success",
  landed: "success",
  waiting: "neutral",
  ended: "neutral",
  not_ready: "warning",
  unplaced: "warning",
  unbacked: "error",
  invalid: "error",
};

const COLUMNS: readonly Column<ReservationReport>[] = [
  { title: "Name", renderCell: ({ name }) => renderLink("reservation", name) },
  { title: "Type", renderCell: ({ type }) => [renderSwatch(type === "hold" ? "held" : type), type] },
  { title: "State", renderCell: ({ state }) => renderBadge(STATE_TONES[state], state) },
  { title: "Host", renderCell: ({ host }) => renderLink("host", host) },
  { title: "Size", kind: "number", renderCell: ({ size }) => formatAmount(size) },
  { title: "Blocks now", kind: "number", renderCell: ({ blocked }) => <strong>{formatAmount(blocked)}</strong> },
  {
    title: "Why",
    kind: "text",
    renderCell: ({ why: reason, resourceGroup, endTime }) =>
      [reason, resourceGroup && `resource group ${resourceGroup}`, endTime && `ends ${endTime}`]
        .filter(Boolean)
        .join("; "),
  },
];

interface ReservationTableProps {
  readonly rows: readonly ReservationReport[];
  readonly emptyMessage: string;
  readonly hidesHostColumn?: boolean;
}

export const ReservationTable = ({ rows, emptyMessage, hidesHostColumn }: ReservationTableProps): JSX.Element => (
  <Table
    rows={rows}
    columns={COLUMNS.filter(({ title }) => !hidesHostColumn || title !== "Host")}
    getRowKey={({ name }) => name}
    emptyMessage={emptyMessage}
    pageSize={50}
  />
);
