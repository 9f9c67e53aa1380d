import type { JSX } from "preact";
import type { ComparisonReport } from "../../api/job-schemas.ts";
import { COMPARISON_LABELS } from "../../format/summaries.ts";
import { renderTime } from "../components/decision-table.tsx";
import { formatGroupedCount } from "../components/format.ts";
import { renderLink } from "../components/links.tsx";
import { Card, Hint, PageTitle, renderBadge, renderCode } from "../components/primitives.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { type Column, createCountColumn, Table } from "../components/table.tsx";
import { StackedBar } from "../components/usage.tsx";
import { useReport } from "../hooks/use-report.ts";
import { buildHash } from "../route.ts";

type ComparisonCategory = keyof typeof COMPARISON_LABELS;

const EXAMPLE_COLUMNS: readonly Column<ComparisonReport["examples"][number]>[] = [
  {
    title: "Difference",
    renderCell: ({ kind }) => renderBadge(kind === "otherFirstHost" ? "neutral" : "warning", COMPARISON_LABELS[kind]),
  },
  { title: "Time (UTC)", renderCell: renderTime },
  { title: "VM", renderCell: ({ vm }) => <a href={buildHash("decisions", vm)}>{renderCode(vm)}</a> },
  { title: "Berth", renderCell: ({ berth }) => renderLink("host", berth) ?? "no host" },
  { title: "The other", renderCell: ({ other }) => renderLink("host", other) ?? "no host" },
  { title: "Reason", kind: "text", renderCell: ({ reason }) => reason },
];

const createCategoryColumns = (report: ComparisonReport): Column<ComparisonCategory>[] => [
  { title: "Result", renderCell: (category) => COMPARISON_LABELS[category] },
  createCountColumn("Calls", (category) => report[category]),
  {
    title: "Share",
    kind: "text",
    renderCell: (category) => (
      <StackedBar segments={[["running", report[category]]]} total={report.calls + report.notCompared} />
    ),
  },
];

export const ComparisonView = (): JSX.Element => (
  <>
    <PageTitle text="Berth beside the other scheduler" />
    <ReportPanel
      state={useReport<ComparisonReport>({ path: "comparison" }, "poll")}
      notFoundMessage="Not in the shadow"
    >
      {(report) => (
        <>
          <Card title={`${formatGroupedCount(report.calls, "call")} compared`}>
            <Hint>
              Since {renderTime({ time: report.since })} UTC. Nova gets the other's answers, and Berth writes nothing.
            </Hint>
            <Table
              rows={Object.keys(COMPARISON_LABELS) as ComparisonCategory[]}
              columns={createCategoryColumns(report)}
              getRowKey={(category) => category}
              emptyMessage=""
            />
          </Card>
          <Card title="The latest differences">
            <Table
              rows={report.examples}
              columns={EXAMPLE_COLUMNS}
              getRowKey={({ kind, time, vm }) => `${kind} ${time} ${vm}`}
              emptyMessage="There is none."
            />
          </Card>
        </>
      )}
    </ReportPanel>
  </>
);
