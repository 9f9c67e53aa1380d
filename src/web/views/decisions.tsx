import type { JSX } from "preact";
import type { DecisionList } from "../../api/schemas.ts";
import { DecisionTable, OUTCOME_TONES } from "../components/decision-table.tsx";
import { Form, InputField, SelectField, SubmitButton } from "../components/form.tsx";
import { formatGroupedCount } from "../components/format.ts";
import { PageTitle } from "../components/primitives.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { INTENT_NAMES } from "../components/vm-form.tsx";
import { useReport } from "../hooks/use-report.ts";
import { buildHash, buildQueryString, navigateTo, pickParams, type Route } from "../route.ts";

const MAX_DECISIONS = 200;
const FILTER_PARAMS = ["project", "host", "outcome", "intent", "since"];

export function DecisionsView({ params }: Route): JSX.Element {
  const filter = pickParams(params, FILTER_PARAMS);
  const reportState = useReport<DecisionList>(
    { path: `decisions${buildQueryString({ ...filter, limit: String(MAX_DECISIONS) })}` },
    "poll",
  );
  const decisionCount = reportState.response?.report.decisions.length;
  return (
    <>
      <PageTitle text="Recent decisions">
        <span class="muted">
          {decisionCount !== undefined &&
            `${decisionCount === MAX_DECISIONS ? "the newest " : ""}${formatGroupedCount(decisionCount, "decision")}`}
        </span>
      </PageTitle>
      <div class="card space-between">
        <Form values={filter} onSubmit={(values) => navigateTo(buildHash("decisions", "", values))}>
          <InputField label="Project" name="project" placeholder="any" />
          <InputField label="Host" name="host" placeholder="best, or a near miss" />
          <SelectField label="Outcome" name="outcome" emptyLabel="any" options={Object.keys(OUTCOME_TONES)} />
          <SelectField label="Intent" name="intent" emptyLabel="any" options={INTENT_NAMES} />
          <InputField label="Since" name="since" placeholder="e.g. 2d" class="narrow" />
          <SubmitButton>Filter</SubmitButton>
        </Form>
        <Form onSubmit={({ vm }) => navigateTo(buildHash("decisions", vm))}>
          <InputField label="VM ID" name="vm" required placeholder="or its start" />
          <button type="submit">Look up</button>
        </Form>
      </div>
      <ReportPanel state={reportState}>
        {({ decisions }) => (
          <div class="card">
            <DecisionTable
              key={buildQueryString(filter)}
              rows={decisions}
              host={filter.host}
              emptyMessage="No recent decision matches. Those that Nova asks for appear here as they are made."
            />
          </div>
        )}
      </ReportPanel>
    </>
  );
}
