import type { JSX } from "preact";
import type { DrainReport } from "../../api/job-schemas.ts";
import { formatDrainVerdict } from "../../format/summaries.ts";
import { buildHostsRequest, HostsForm } from "../components/hosts-form.tsx";
import { renderLink } from "../components/links.tsx";
import { createMoveColumns, MigrationList } from "../components/migrations.tsx";
import { Banner, Card, Hint, PageTitle } from "../components/primitives.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { type Column, Table } from "../components/table.tsx";
import { useReport } from "../hooks/use-report.ts";
import { buildHash, type Route } from "../route.ts";

const BLOCKED_COLUMNS: readonly Column<DrainReport["blocked"][number]>[] = [
  { title: "VM or slot", renderCell: ({ vm, slot }) => renderLink("vm", vm) ?? renderLink("reservation", slot) },
  { title: "On", renderCell: ({ host }) => renderLink("host", host) },
  { title: "Reason", kind: "text", renderCell: ({ reason }) => reason },
];

const SLOT_COLUMNS: readonly Column<DrainReport["slots"][number]>[] = [
  { title: "Slot", renderCell: ({ name }) => renderLink("reservation", name) },
  ...createMoveColumns(),
];

function DrainResult({ report }: { report: DrainReport }): JSX.Element {
  const { possible: isPossible, blocked, slots, migrations, atOnce: drainableHosts = [] } = report;
  return (
    <>
      <Banner tone={isPossible ? "success" : blocked.length > 0 ? "error" : "warning"}>
        {formatDrainVerdict(report)}{" "}
        {drainableHosts.length > 0 && (
          <a href={buildHash("drain", "", { hosts: drainableHosts.join() })}>Plan for those</a>
        )}
      </Banner>
      {blocked.length > 0 && (
        <Card title="Blocked">
          <Table
            rows={blocked}
            columns={BLOCKED_COLUMNS}
            getRowKey={({ vm, slot, reason }) => `${vm} ${slot} ${reason}`}
            emptyMessage=""
          />
        </Card>
      )}
      {isPossible && (
        <MigrationList
          migrations={migrations}
          instructions="Put the hosts into maintenance, and then run these in order:"
        />
      )}
      {isPossible && (
        <Card title="Slots that Berth moves by itself">
          <Table
            rows={slots}
            columns={SLOT_COLUMNS}
            getRowKey={({ name }) => name}
            emptyMessage="No slot has to move."
          />
        </Card>
      )}
    </>
  );
}

export function DrainView(route: Route): JSX.Element {
  const request = buildHostsRequest("drain", route.params);
  const reportState = useReport<DrainReport>(request, "once");
  return (
    <>
      <PageTitle text="Drain hosts" />
      <div class="card">
        <HostsForm route={route} label="Hosts to empty" submitLabel="Plan the drain" />
      </div>
      {request ? (
        <ReportPanel state={reportState} showsTimestamp>
          {(report) => <DrainResult key={request.body} report={report} />}
        </ReportPanel>
      ) : (
        <Hint>
          Says whether they can go into maintenance with no VM, slot or protection lost, and how. It changes nothing.
        </Hint>
      )}
    </>
  );
}
