// Shows where a VM would be placed now. The explain, capacity and make-room requests use the same `body`, so that their
// results are consistent.
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { CapacityReport, Explanation } from "../../api/schemas.ts";
import { lacksOnlyCapacity } from "../../format/summaries.ts";
import { useReport } from "../hooks/use-report.ts";
import { ExplanationDetails } from "./explanation.tsx";
import { MakeRoomResult } from "./migrations.tsx";
import { Card } from "./primitives.tsx";
import { ReportPanel } from "./report-panel.tsx";
import { type Column, createCountColumn, Table } from "./table.tsx";

type ZoneCapacityRow = CapacityReport["zones"][number];

const ZONE_COLUMNS: readonly Column<ZoneCapacityRow>[] = [
  { title: "Zone", renderCell: ({ zone }) => zone ?? "no zone" },
  createCountColumn("Suitable hosts", ({ hosts }) => hosts),
  createCountColumn("For a stranger", ({ stranger: otherProjectCount }) => otherProjectCount),
  createCountColumn("For the project", ({ project = 0 }) => project),
];

const RemainingCapacity = ({ body }: { body: string }): JSX.Element => (
  <Card title="How many more fit">
    <ReportPanel state={useReport<CapacityReport>({ path: "capacity", body }, "once")}>
      {({ zones, project }) => (
        <Table
          rows={zones}
          columns={ZONE_COLUMNS.slice(0, project ? undefined : -1)}
          getRowKey={({ zone }) => zone ?? ""}
          emptyMessage="There is no host."
        />
      )}
    </ReportPanel>
  </Card>
);

function MakeRoomPrompt({ body }: { body: string }): JSX.Element {
  const [isRequested, setIsRequested] = useState(false);
  if (isRequested) return <MakeRoomResult body={body} />;
  return (
    <p>
      <button type="button" onClick={() => setIsRequested(true)}>
        Find migrations that make room
      </button>
    </p>
  );
}

export const PlacementResult = ({ body, host }: { body: string; host: string | undefined }): JSX.Element => (
  <ReportPanel state={useReport<Explanation>({ path: "scheduler/explain", body }, "once")} showsTimestamp>
    {(explanation) => (
      // A rebuild requests no resources, so it has no capacity to report.
      <ExplanationDetails
        explanation={explanation}
        host={host}
        sidebar={explanation.size.memory > 0 && <RemainingCapacity body={body} />}
      >
        {lacksOnlyCapacity(explanation) && <MakeRoomPrompt key={body} body={body} />}
      </ExplanationDetails>
    )}
  </ReportPanel>
);
