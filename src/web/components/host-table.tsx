// A virtualized table: all rows have the same height, and only those near the viewport are rendered. The active row's
// link is the only tab stop, and is rendered at any scroll position so that it never loses the focus.
import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { HostReport } from "../../api/schemas.ts";
import { formatHostWarning } from "../../format/summaries.ts";
import { useStableRows } from "../hooks/use-stable-rows.ts";
import { buildHash, updateRouteParams } from "../route.ts";
import { HOST_COLUMNS, type HostColumn } from "./host-columns.tsx";

/** The number of rows rendered beyond each edge of the viewport, so that scrolling shows no gap. */
const OVERSCAN_ROW_COUNT = 10;
/** A longer name wraps. It is never truncated, because host names often differ only in their suffix. */
const MAX_NAME_LINE_LENGTH = 26;
const MAX_SHORT_NAME_LENGTH = 12;

/** Module-level, so that back navigation restores the active row after the table was unmounted. */
let lastActiveHostName: string | undefined;

function SortableHeader({
  column: { key, title, isDescendingByDefault },
  sortOrder,
}: {
  column: HostColumn;
  sortOrder: string;
}): JSX.Element {
  const [initialOrder, reversedOrder] = isDescendingByDefault ? [`-${key}`, key] : [key, `-${key}`];
  const nextOrder = sortOrder === initialOrder ? reversedOrder : initialOrder;
  return (
    <th
      scope="col"
      class={key}
      aria-sort={sortOrder === key ? "ascending" : sortOrder === `-${key}` ? "descending" : undefined}
    >
      <button type="button" onClick={() => updateRouteParams({ sort: nextOrder === "name" ? undefined : nextOrder })}>
        {title}
      </button>
    </th>
  );
}

interface HostTableProps {
  readonly hosts: readonly HostReport[];
  readonly sortOrder: string;
  /** Identifies the filter and sort order; see `useStableRows`. */
  readonly queryKey: string;
}

export function HostTable({ hosts, sortOrder, queryKey }: HostTableProps): JSX.Element {
  const { rows, ...pointerHandlers } = useStableRows(hosts, ({ name }) => name, queryKey);
  const bodyRef = useRef<HTMLTableSectionElement>(null);
  const [range, setRange] = useState({ startIndex: 0, rowCount: 4 * OVERSCAN_ROW_COUNT });
  const [activeRow, setActiveRow] = useState({ name: lastActiveHostName, shouldFocus: false });
  const activeIndex = Math.max(
    0,
    rows.findIndex(({ name }) => name === activeRow.name),
  );
  const getRowHeight = (): number => (bodyRef.current?.offsetHeight ?? 0) / rows.length || Infinity;

  useLayoutEffect(() => {
    const updateRange = (): void => {
      const scrollOffset = -(bodyRef.current?.getBoundingClientRect().top ?? 0);
      const startIndex = Math.max(0, Math.floor(scrollOffset / getRowHeight()) - OVERSCAN_ROW_COUNT);
      const rowCount = Math.ceil(innerHeight / getRowHeight()) + 2 * OVERSCAN_ROW_COUNT;
      setRange((previous) =>
        previous.startIndex === startIndex && previous.rowCount === rowCount ? previous : { startIndex, rowCount },
      );
    };
    const abortController = new AbortController();
    for (const type of ["scroll", "resize"]) addEventListener(type, updateRange, { signal: abortController.signal });
    updateRange();
    return () => abortController.abort();
  }, [rows.length]);

  useLayoutEffect(() => {
    lastActiveHostName = activeRow.name;
    const link = activeRow.shouldFocus ? bodyRef.current?.querySelector<HTMLElement>('a[tabindex="0"]') : undefined;
    link?.focus({ preventScroll: true });
    link?.closest("tr")?.scrollIntoView({ block: "nearest" });
  }, [activeRow]);

  function onKeyDown(event: KeyboardEvent): void {
    const rowsPerPage = Math.max(1, Math.floor((0.8 * innerHeight) / getRowHeight()));
    const indexDelta = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: rowsPerPage,
      PageUp: -rowsPerPage,
      End: Infinity,
      Home: -Infinity,
    }[event.key];
    if (indexDelta === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    setActiveRow({
      name: rows[Math.max(0, Math.min(activeIndex + indexDelta, rows.length - 1))]?.name,
      shouldFocus: true,
    });
  }

  const renderHostLink = (name: string, index: number): ComponentChildren => (
    <a
      href={buildHash("hosts", name)}
      tabIndex={index === activeIndex ? 0 : -1}
      onFocus={() => name !== activeRow.name && setActiveRow({ name, shouldFocus: false })}
      onKeyDown={onKeyDown}
    >
      {name}
    </a>
  );
  // `aria-rowindex` is 1-based, and the header is row 1.
  const renderRow = (host: HostReport, index: number): ComponentChildren => (
    <tr
      key={host.name}
      data-key={host.name}
      aria-rowindex={index + 2}
      style={{ top: `calc(var(--row-height) * ${index})` }}
    >
      {HOST_COLUMNS.map(({ key, renderCell }) => (
        <td key={key} class={key} title={key === "note" ? formatHostWarning(host) : undefined}>
          {key === "name" ? renderHostLink(host.name, index) : renderCell(host)}
        </td>
      ))}
    </tr>
  );

  const renderedIndexes = [
    ...new Set([activeIndex, ...Array.from({ length: range.rowCount }, (_, offset) => range.startIndex + offset)]),
  ].sort((a, b) => a - b);
  const maxNameLength = rows.reduce((maxLength, { name }) => Math.max(maxLength, name.length), 1);
  const nameLineCount = Math.ceil(maxNameLength / MAX_NAME_LINE_LENGTH);
  return (
    <table
      class={maxNameLength > MAX_SHORT_NAME_LENGTH ? "hosts long-names" : "hosts"}
      style={{ "--name-line-count": nameLineCount, "--name-line-length": Math.ceil(maxNameLength / nameLineCount) }}
      aria-label="Hosts"
      aria-rowcount={rows.length + 1}
    >
      <thead>
        <tr>
          {HOST_COLUMNS.map((column) => (
            <SortableHeader key={column.key} column={column} sortOrder={sortOrder} />
          ))}
        </tr>
      </thead>
      <tbody ref={bodyRef} style={{ height: `calc(var(--row-height) * ${rows.length})` }} {...pointerHandlers}>
        {renderedIndexes.flatMap((index) => (rows[index] ? [renderRow(rows[index], index)] : []))}
      </tbody>
    </table>
  );
}
