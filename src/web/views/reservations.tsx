import type { JSX } from "preact";
import type { ReservationList } from "../../api/schemas.ts";
import { Form, InputField, SelectField, SubmitButton } from "../components/form.tsx";
import { formatGroupedCount } from "../components/format.ts";
import { PageTitle } from "../components/primitives.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { ReservationTable, STATE_TONES } from "../components/reservation-table.tsx";
import { useReport } from "../hooks/use-report.ts";
import { buildHash, buildQueryString, navigateTo, pickParams, type Route } from "../route.ts";

const FILTER_PARAMS = ["name", "project", "commitment", "host", "type", "state"];

export function ReservationsView({ params }: Route): JSX.Element {
  const filter = pickParams(params, FILTER_PARAMS);
  const reportState = useReport<ReservationList>({ path: `reservations${buildQueryString(filter)}` }, "poll");
  const reservationCount = reportState.response?.report.reservations.length;
  return (
    <>
      <PageTitle text="Reservations">
        <span class="muted">
          {reservationCount !== undefined &&
            `${formatGroupedCount(reservationCount, "reservation")}; any without a host come first`}
        </span>
        <div class="actions">
          {filter.project && (
            <a href={buildHash("decisions", "", { project: filter.project })}>The project's decisions</a>
          )}
          {filter.commitment && <a href={buildHash("commitments", "", { name: filter.commitment })}>The commitment</a>}
        </div>
      </PageTitle>
      <div class="card">
        <Form values={filter} onSubmit={(values) => navigateTo(buildHash("reservations", "", values))}>
          <InputField label="Name" name="name" placeholder="any" />
          <InputField label="Project" name="project" placeholder="any" />
          <InputField label="Commitment" name="commitment" placeholder="any" />
          <InputField label="Host" name="host" placeholder="any" />
          <SelectField label="Type" name="type" emptyLabel="any" options={["committed", "failover", "hold"]} />
          <SelectField label="State" name="state" emptyLabel="any" options={Object.keys(STATE_TONES)} />
          <SubmitButton>Filter</SubmitButton>
        </Form>
      </div>
      <ReportPanel state={reportState}>
        {({ reservations }) => (
          <div class="card">
            <ReservationTable
              key={buildQueryString(filter)}
              rows={reservations}
              emptyMessage="No reservation matches."
            />
          </div>
        )}
      </ReportPanel>
    </>
  );
}
