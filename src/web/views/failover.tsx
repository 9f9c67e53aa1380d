import type { JSX } from "preact";
import { formatAmount } from "../../api/amount.ts";
import type { DrillReport, FailoverReport } from "../../api/schemas.ts";
import { DrillResult } from "../components/drill.tsx";
import { formatGroupedCount } from "../components/format.ts";
import { buildHostsRequest, HostsForm } from "../components/hosts-form.tsx";
import { renderLink } from "../components/links.tsx";
import { Banner, Card, Hint, PageTitle } from "../components/primitives.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { type Column, createCountColumn, Table } from "../components/table.tsx";
import { useReport } from "../hooks/use-report.ts";
import type { Route } from "../route.ts";

const ZONE_COLUMNS: readonly Column<FailoverReport["zones"][number]>[] = [
  { title: "Zone", renderCell: ({ zone }) => zone ?? "no zone" },
  createCountColumn("VMs to protect", ({ vms }) => vms),
  createCountColumn("Slots", ({ slots }) => slots),
  { title: "Reserved", kind: "number", renderCell: ({ reserved }) => formatAmount(reserved) },
  { title: "Worst failure", kind: "number", renderCell: ({ least: worstFailure }) => formatAmount(worstFailure) },
];

const UNPROTECTED_COLUMNS: readonly Column<FailoverReport["unprotected"][number]>[] = [
  { title: "VM", renderCell: ({ vm }) => renderLink("vm", vm) },
  { title: "Host", renderCell: ({ host }) => renderLink("host", host) },
  { title: "Flavor", renderCell: ({ flavor }) => flavor },
  { title: "Reason", kind: "text", renderCell: ({ reason }) => reason },
];

function FailoverSummary({
  report: { idle: idleReason, zones, unprotected, unknown: unknownVmCount },
}: {
  report: FailoverReport;
}): JSX.Element {
  if (idleReason) return <Banner tone="neutral">The planner is not running: {idleReason}.</Banner>;
  return (
    <>
      {unknownVmCount > 0 && (
        <Banner tone="warning">Nova's API has told nothing of {formatGroupedCount(unknownVmCount, "VM")}.</Banner>
      )}
      <Card title="What the planner reserves">
        <Hint>No plan can reserve less than the worst failure would evacuate.</Hint>
        <Table
          rows={zones}
          columns={ZONE_COLUMNS}
          getRowKey={({ zone }) => zone ?? ""}
          emptyMessage="No zone has a VM to protect."
        />
      </Card>
      <Card title="Unprotected VMs">
        <Table
          rows={unprotected}
          columns={UNPROTECTED_COLUMNS}
          getRowKey={({ vm }) => vm}
          emptyMessage="The planner knows of no VM that lacks its slot."
        />
      </Card>
    </>
  );
}

export function FailoverView(route: Route): JSX.Element {
  const request = buildHostsRequest("drill", route.params);
  const drillState = useReport<DrillReport>(request, "throttled");
  return (
    <>
      <PageTitle text="Failover" />
      <Card title="Drill">
        <HostsForm route={route} label="Hosts that fail together" submitLabel="Run the drill" />
        {request ? (
          <ReportPanel state={drillState} showsTimestamp>
            {(report) => <DrillResult report={report} />}
          </ReportPanel>
        ) : (
          <Hint>Says where their VMs would go if they failed now. It changes nothing.</Hint>
        )}
      </Card>
      <ReportPanel state={useReport<FailoverReport>({ path: "failover" }, "poll")}>
        {(report) => <FailoverSummary report={report} />}
      </ReportPanel>
    </>
  );
}
