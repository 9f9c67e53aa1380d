import { useState } from "preact/hooks";

interface StableRows<Row> {
  readonly rows: readonly Row[];
  /** Event handlers for the element that contains the rows. */
  readonly onPointerMove: (event: PointerEvent) => void;
  readonly onPointerLeave: () => void;
}

/**
 * Freezes the order of `latestRows` while the mouse is over the list, so that a poll cannot move a row just before a
 * click. The content of each row is still updated. `queryKey` identifies the filter and sort order; a change to it
 * discards the frozen order.
 */
export function useStableRows<Row>(
  latestRows: readonly Row[],
  getRowKey: (row: Row) => string,
  queryKey = "",
): StableRows<Row> {
  const [snapshot, setSnapshot] = useState<{ queryKey: string; rows: readonly Row[] }>();
  const snapshotRows = snapshot?.queryKey === queryKey ? snapshot.rows : undefined;
  const latestRowsByKey = snapshotRows && new Map(latestRows.map((row) => [getRowKey(row), row]));
  return {
    rows: snapshotRows?.map((row) => latestRowsByKey?.get(getRowKey(row)) ?? row) ?? latestRows,
    onPointerMove: ({ pointerType }) => {
      if (pointerType === "mouse" && !snapshotRows) setSnapshot({ queryKey, rows: latestRows });
    },
    onPointerLeave: () => setSnapshot(undefined),
  };
}
