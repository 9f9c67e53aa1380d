import type { JSX } from "preact";
import type { VmReport } from "../../api/job-schemas.ts";
import { formatVmQuery } from "../../format/summaries.ts";
import { DecisionTable } from "../components/decision-table.tsx";
import { renderLink, renderLinks } from "../components/links.tsx";
import { Card, DescriptionList, PageTitle } from "../components/primitives.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { ReservationTable } from "../components/reservation-table.tsx";
import { useReport } from "../hooks/use-report.ts";
import type { Route } from "../route.ts";

export function VmView({ name }: Route): JSX.Element {
  const reportState = useReport<VmReport>({ path: `vms/${encodeURIComponent(name)}` }, "poll");
  return (
    <>
      <PageTitle text={`VM ${reportState.response?.report.id ?? name}`} />
      <ReportPanel state={reportState} notFoundMessage="No such VM">
        {({ host, alsoListedOn, status, project, flavor, size, slots, holds, decisions }) => (
          <>
            <Card title="The VM">
              <DescriptionList
                items={{
                  Host: renderLink("host", host) ?? "none lists it",
                  "Also listed on": renderLinks("host", alsoListedOn),
                  "Status in Nova": status,
                  Project: renderLink("project", project),
                  Size: size ? formatVmQuery({ size, flavor }) : "unknown",
                }}
              />
            </Card>
            <Card title="Slots and holds">
              <ReservationTable rows={[...slots, ...holds]} emptyMessage="It has no slot and no hold." />
            </Card>
            <Card title="Decisions">
              <DecisionTable rows={decisions} emptyMessage="Berth has no recent decision for it." />
            </Card>
          </>
        )}
      </ReportPanel>
    </>
  );
}
