import type { JSX } from "preact";
import type { DecisionList, DecisionRecord } from "../../api/schemas.ts";
import { DecisionTable, renderOutcomeBadge, renderTime } from "../components/decision-table.tsx";
import { ExplanationDetails } from "../components/explanation.tsx";
import { PlacementResult } from "../components/placement.tsx";
import { Banner, Card, Hint, PageTitle, renderCode } from "../components/primitives.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { useReport } from "../hooks/use-report.ts";
import { buildHash, type Route } from "../route.ts";

function RecordedDecision({ record, host }: { record: DecisionRecord; host: string | undefined }): JSX.Element {
  const { vm, id, holds, slotNotOffered, hosts, offered, request } = record;
  const extraItems = {
    Decided: [renderTime(record), " UTC ", renderOutcomeBadge(record)],
    Hold: renderCode(holds.join(", ")),
    Note: slotNotOffered && `Nova did not offer the host of its slot ${slotNotOffered}`,
  };
  return (
    <ExplanationDetails explanation={record} host={host} extraItems={extraItems}>
      <Hint>
        This is what was true then.{" "}
        {hosts.length < offered && "A record keeps only the best hosts, or the nearest misses. "}
        {request ? (
          <a href={buildHash("decisions", vm, { id: String(id), now: "true", host })}>Explain now</a>
        ) : (
          <a href={buildHash("explain", "nova")}>Its request was not kept. To ask again, paste it.</a>
        )}
      </Hint>
    </ExplanationDetails>
  );
}

function ReplayedDecision({ record, host }: { record: DecisionRecord; host: string | undefined }): JSX.Element {
  const { vm, id, request } = record;
  return (
    <>
      <Hint>
        The request of {renderTime(record)} UTC, asked again{" "}
        {request?.hosts ? "among the hosts that Nova offered then" : "among all hosts"}.{" "}
        <a href={buildHash("decisions", vm, { id: String(id), host })}>Show what was true then</a>
      </Hint>
      <PlacementResult body={JSON.stringify(request)} host={host} />
    </>
  );
}

export function DecisionView({ name, params: { id, host, now } }: Route): JSX.Element {
  const reportState = useReport<DecisionList>({ path: `decisions/${encodeURIComponent(name)}?limit=1000` }, "once");
  const { decisions = [] } = reportState.response?.report ?? {};
  // The API lists a VM's real decisions before its dry runs, so the default is a real one.
  const record = id ? decisions.find((decision) => String(decision.id) === id) : decisions[0];
  const otherDecisions = decisions.filter((decision) => decision !== record);
  const DecisionDetails = now && record?.request ? ReplayedDecision : RecordedDecision;
  return (
    <>
      <PageTitle text={`Decision for ${decisions[0]?.vm ?? name}`}>
        <div class="actions">{decisions[0] && <a href={buildHash("vms", decisions[0].vm)}>Where is it now?</a>}</div>
      </PageTitle>
      <ReportPanel state={reportState} notFoundMessage="No such decision">
        {() => (
          <>
            {record ? (
              <DecisionDetails record={record} host={host} />
            ) : (
              <Banner tone="warning">That decision is no longer in the history.</Banner>
            )}
            {otherDecisions.length > 0 && (
              <Card title="Other decisions for this VM">
                <DecisionTable key={record?.id} rows={otherDecisions} emptyMessage="" />
              </Card>
            )}
          </>
        )}
      </ReportPanel>
    </>
  );
}
