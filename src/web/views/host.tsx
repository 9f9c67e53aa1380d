import type { ComponentChildren, JSX } from "preact";
import { formatAmount } from "../../api/amount.ts";
import type { HostReport } from "../../api/schemas.ts";
import { formatGroupedCount } from "../components/format.ts";
import { renderHostWarningBadge } from "../components/host-columns.tsx";
import { renderLink, renderLinks } from "../components/links.tsx";
import { Card, Hint, PageTitle, renderBadge } from "../components/primitives.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { ReservationTable } from "../components/reservation-table.tsx";
import { type Column, Table } from "../components/table.tsx";
import { ResourceTotals } from "../components/usage.tsx";
import { useReport } from "../hooks/use-report.ts";
import { buildHash, type Route } from "../route.ts";

type VmRow = NonNullable<HostReport["vms"]>[number];

function renderVmState({ active, evacuatedTo }: VmRow): ComponentChildren {
  if (evacuatedTo) return renderBadge("neutral", `evacuated to ${evacuatedTo}`);
  return active ? "active" : renderBadge("neutral", "not active");
}

const VM_COLUMNS: readonly Column<VmRow>[] = [
  { title: "VM", renderCell: ({ id }) => renderLink("vm", id) },
  { title: "State", renderCell: renderVmState },
  { title: "Flavor", renderCell: ({ flavor }) => flavor },
  { title: "Size", kind: "number", renderCell: ({ size }) => (size ? formatAmount(size) : "unknown") },
  { title: "Project", renderCell: ({ project }) => renderLink("project", project) },
  { title: "Slots", kind: "text", renderCell: ({ slots }) => renderLinks("reservation", slots) },
];

export function HostView({ name }: Route): JSX.Element {
  const reportState = useReport<HostReport>({ path: `hosts/${encodeURIComponent(name)}` }, "poll");
  const host = reportState.response?.report;
  return (
    <>
      <PageTitle text={name}>
        {host && (
          <>
            <span class="muted">{`${host.zone ?? "no zone"}, ${formatGroupedCount(host.vmCount, "VM")}`}</span>
            {renderHostWarningBadge(host)}
            <div class="actions">
              <a href={buildHash("explain", "", { host: name })}>Would a VM land here?</a>
              <a href={buildHash("decisions", "", { host: name })}>Its decisions</a>
              <a href={buildHash("failover", "", { hosts: name })}>What if it fails?</a>
              <a href={buildHash("drain", "", { hosts: name })}>Can it be drained?</a>
            </div>
          </>
        )}
      </PageTitle>
      <ReportPanel state={reportState} notFoundMessage="No such host">
        {(host) => (
          <>
            <ResourceTotals hosts={[host]} />
            {host.unexplained && (
              <Hint>Only Placement counts {formatAmount(host.unexplained)} of what is running.</Hint>
            )}
            <Card title="Reservations">
              <ReservationTable
                rows={host.blocks ?? []}
                emptyMessage="No reservation blocks anything here."
                hidesHostColumn
              />
            </Card>
            <Card title="VMs">
              <Table
                rows={host.vms ?? []}
                columns={VM_COLUMNS}
                getRowKey={({ id }) => id}
                emptyMessage="No VM."
                pageSize={50}
              />
            </Card>
          </>
        )}
      </ReportPanel>
    </>
  );
}
