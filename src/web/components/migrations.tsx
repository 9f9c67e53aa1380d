import type { JSX } from "preact";
import type { DrainReport, MakeRoomReport } from "../../api/job-schemas.ts";
import { formatMakeRoomVerdict, formatMigrationCommand, formatVmQuery } from "../../format/summaries.ts";
import { useReport } from "../hooks/use-report.ts";
import { renderLink } from "./links.tsx";
import { Banner, Card, CommandList, Hint, WarningList } from "./primitives.tsx";
import { ReportPanel } from "./report-panel.tsx";
import { type Column, Table } from "./table.tsx";

type MigrationRow = DrainReport["migrations"][number];

export const createMoveColumns = <Row extends { from: string; to: string }>(): Column<Row>[] => [
  { title: "From", renderCell: ({ from }) => renderLink("host", from) },
  { title: "To", kind: "text", renderCell: ({ to }) => renderLink("host", to) },
];

const COLUMNS: readonly Column<MigrationRow>[] = [
  { title: "VM", renderCell: ({ vm }) => renderLink("vm", vm) },
  ...createMoveColumns(),
];

/** `instructions` is shown above the commands. */
export const MigrationList = ({
  migrations,
  instructions,
}: {
  migrations: readonly MigrationRow[];
  instructions: string;
}): JSX.Element => (
  <Card title="Migrations, in order">
    <Table
      rows={migrations}
      columns={COLUMNS}
      getRowKey={({ vm, to }) => `${vm} ${to}`}
      emptyMessage="No VM has to move."
      pageSize={10}
    />
    {migrations.length > 0 && [
      <Hint key="instructions">{instructions}</Hint>,
      <CommandList key="commands" lines={migrations.map(formatMigrationCommand)} />,
    ]}
  </Card>
);

export const MakeRoomResult = ({ body }: { body: string }): JSX.Element => (
  <ReportPanel state={useReport<MakeRoomReport>({ path: "make-room", body }, "once")} showsTimestamp>
    {(report) => (
      <>
        <Banner tone={report.host === null ? "error" : report.unproven.length > 0 ? "warning" : "success"}>
          {formatMakeRoomVerdict(report)}
        </Banner>
        <Hint>For {formatVmQuery(report)}.</Hint>
        <WarningList warnings={report.notes} />
        {report.migrations.length > 0 && (
          <MigrationList
            migrations={report.migrations}
            instructions="Berth migrates no VM itself. Run these in order:"
          />
        )}
      </>
    )}
  </ReportPanel>
);
