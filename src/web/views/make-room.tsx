import type { JSX } from "preact";
import { formatAmount } from "../../api/amount.ts";
import type { CapacityTotals } from "../../api/schemas.ts";
import { MakeRoomResult } from "../components/migrations.tsx";
import { Card, Hint } from "../components/primitives.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { type Column, createCountColumn, Table } from "../components/table.tsx";
import { buildVmQueryBody, VmForm, VmPageTitle } from "../components/vm-form.tsx";
import { useReport } from "../hooks/use-report.ts";
import type { Route } from "../route.ts";

type ZoneTotalsRow = CapacityTotals["zones"][number];

const createAmountColumn = (
  title: string,
  field: "capacity" | "failover" | "free" | "stranded",
): Column<ZoneTotalsRow> => ({
  title,
  kind: "number",
  renderCell: (zone) => formatAmount(zone[field]),
});

const COLUMNS: readonly Column<ZoneTotalsRow>[] = [
  { title: "Zone", renderCell: ({ zone }) => zone ?? "no zone" },
  createCountColumn("Hosts in service", ({ hosts }) => hosts),
  createAmountColumn("Capacity", "capacity"),
  createAmountColumn("Kept for failover", "failover"),
  createAmountColumn("Free", "free"),
  createAmountColumn("Of that stranded", "stranded"),
];

const ZoneTotalsCard = (): JSX.Element => (
  <Card title="Room in each zone">
    <Hint>Stranded room is free on a host that has run out of the other resource.</Hint>
    <ReportPanel state={useReport<CapacityTotals>({ path: "capacity" }, "throttled")}>
      {({ zones }) => (
        <Table rows={zones} columns={COLUMNS} getRowKey={({ zone }) => zone ?? ""} emptyMessage="There is no host." />
      )}
    </ReportPanel>
  </Card>
);

export function MakeRoomView(route: Route): JSX.Element {
  const body = buildVmQueryBody(route.params);
  return (
    <>
      <VmPageTitle text="Make room" route={route} />
      <VmForm route={route} submitLabel="Find migrations" />
      {body ? (
        <MakeRoomResult body={body} />
      ) : (
        <Hint>For a VM that fits nowhere, Berth finds few migrations after which it does. Asking changes nothing.</Hint>
      )}
      <ZoneTotalsCard />
    </>
  );
}
