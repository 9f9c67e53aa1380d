import type { JSX } from "preact";
import { formatGroupedCount } from "../components/format.ts";
import { Banner, Card, PageTitle } from "../components/primitives.tsx";
import { ProblemTable } from "../components/problem-table.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import type { ViewProps } from "../route.ts";

export const StatusView = ({ status }: ViewProps): JSX.Element => (
  <>
    <PageTitle text="Status" />
    <ReportPanel state={status}>
      {({ ok, problems }) =>
        ok ? (
          <Banner tone="success">Nothing is wrong.</Banner>
        ) : (
          <Card title={`${formatGroupedCount(problems.length, "problem")}, worst first`}>
            <ProblemTable problems={problems} />
          </Card>
        )
      }
    </ReportPanel>
  </>
);
