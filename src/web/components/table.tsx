import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { useStableRows } from "../hooks/use-stable-rows.ts";
import { formatNumber } from "./format.ts";
import { Hint } from "./primitives.tsx";

export interface Column<Row> {
  readonly title: string;
  readonly renderCell: (row: Row) => ComponentChildren;
  /** A `text` column wraps and takes the remaining width. */
  readonly kind?: "number" | "text";
}

interface TableProps<Row> {
  readonly rows: readonly Row[];
  readonly columns: readonly Column<Row>[];
  readonly getRowKey: (row: Row) => string;
  readonly emptyMessage: string;
  readonly pageSize?: number;
}

export const createCountColumn = <Row,>(title: string, getCount: (row: Row) => number): Column<Row> => ({
  title,
  kind: "number",
  renderCell: (row) => formatNumber(getCount(row)),
});

/** A paginated table. Changing its `key` resets it to the first page. */
export function Table<Row>({
  rows: latestRows,
  columns,
  getRowKey,
  emptyMessage,
  pageSize = 25,
}: TableProps<Row>): JSX.Element {
  const { rows, ...pointerHandlers } = useStableRows(latestRows, getRowKey);
  const [requestedPageIndex, setRequestedPageIndex] = useState(0);
  if (rows.length === 0) return <Hint>{emptyMessage}</Hint>;
  const lastPageIndex = Math.ceil(rows.length / pageSize) - 1;
  const pageIndex = Math.min(requestedPageIndex, lastPageIndex);
  const pageRows = rows.slice(pageIndex * pageSize, (pageIndex + 1) * pageSize);
  // Uses `aria-disabled`, because a button with `disabled` would lose the focus.
  const renderPageButton = (text: string, targetIndex: number): ComponentChildren => (
    <button type="button" aria-disabled={targetIndex === pageIndex} onClick={() => setRequestedPageIndex(targetIndex)}>
      {text}
    </button>
  );
  return (
    <div>
      <div class="scroll-container">
        <table>
          <thead>
            <tr>
              {columns.map(({ title, kind }) => (
                <th key={title} scope="col" class={kind}>
                  {title}
                </th>
              ))}
            </tr>
          </thead>
          <tbody {...pointerHandlers}>
            {pageRows.map((row) => (
              <tr key={getRowKey(row)} data-key={getRowKey(row)}>
                {columns.map(({ title, renderCell, kind }) => (
                  <td key={title} class={kind} data-title={title}>
                    {renderCell(row)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {lastPageIndex > 0 && (
        <div class="pager">
          <span class="muted">
            {formatNumber(pageIndex * pageSize + 1)}–{formatNumber(pageIndex * pageSize + pageRows.length)} of{" "}
            {formatNumber(rows.length)}
          </span>
          {renderPageButton("Previous", Math.max(pageIndex - 1, 0))}
          {renderPageButton("Next", Math.min(pageIndex + 1, lastPageIndex))}
        </div>
      )}
    </div>
  );
}
