import type { JSX } from "preact";
import type { CommitmentList, CommitmentReport } from "../../api/job-schemas.ts";
import { formatCommitmentSize, quoteShellArgument } from "../../format/summaries.ts";
import { formatGroupedCount, formatNumber } from "../components/format.ts";
import { buildMatchHash } from "../components/links.tsx";
import { Card, CommandList, Hint, PageTitle, renderBadge, renderCode, type Tone } from "../components/primitives.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { type Column, createCountColumn, Table } from "../components/table.tsx";
import { StackedBar } from "../components/usage.tsx";
import { useReport } from "../hooks/use-report.ts";
import { buildHash, type Route } from "../route.ts";

const STATE_TONES: Readonly<Record<CommitmentReport["state"], Tone>> = {
  pending: "warning",
  scheduled: "neutral",
  active: "success",
  degraded: "error",
  ended: "neutral",
};

const COLUMNS: readonly Column<CommitmentReport>[] = [
  { title: "Name", renderCell: ({ name }) => <a href={buildHash("commitments", "", { name })}>{renderCode(name)}</a> },
  {
    title: "State",
    renderCell: ({ state, reason }) => <span title={reason}>{renderBadge(STATE_TONES[state], state)}</span>,
  },
  {
    title: "Project",
    renderCell: ({ project, projectName = project }) => (
      <a href={buildMatchHash({ kind: "project", name: project })}>{renderCode(projectName)}</a>
    ),
  },
  { title: "Zone", renderCell: ({ zone }) => zone },
  { title: "Size", renderCell: formatCommitmentSize },
  createCountColumn("Booked", ({ booked }) => booked),
  {
    title: "Backed",
    kind: "number",
    renderCell: ({ backed, booked }) =>
      backed < booked ? renderBadge("error", formatNumber(backed)) : formatNumber(backed),
  },
  createCountColumn("Used", ({ used }) => used),
  { title: "Until", renderCell: ({ end }) => end },
  {
    title: "Use",
    kind: "text",
    renderCell: ({ used, booked }) => (
      <StackedBar
        segments={[
          ["running", used],
          ["committed", booked - used],
        ]}
        total={booked}
        label={`${used} of ${booked} slots have a VM`}
      />
    ),
  },
];

const CommitmentCommands = ({
  commitment: { name, booked, count, reason },
}: {
  commitment: CommitmentReport;
}): JSX.Element => (
  <Card title={`Change ${name}`}>
    <p>{reason}</p>
    <p>{<a href={buildMatchHash({ kind: "commitment", name })}>Show its {formatGroupedCount(booked, "slot")}</a>}</p>
    <Hint>{count === undefined ? "For another total:" : "For another number of slots:"}</Hint>
    <CommandList
      lines={[
        `berth commit ${quoteShellArgument(name)} ${count === undefined ? "--total-cpu CORES --total-memory QUANTITY" : `--count ${count}`}`,
      ]}
    />
    <Hint>To end it, while its VMs go on running:</Hint>
    <CommandList lines={[`berth commit ${quoteShellArgument(name)} --end`]} />
  </Card>
);

export const CommitmentsView = ({ params }: Route): JSX.Element => (
  <>
    <PageTitle text="Commitments" />
    <ReportPanel state={useReport<CommitmentList>({ path: "commitments" }, "poll")}>
      {({ commitments }) => {
        const selectedCommitment = commitments.find(({ name }) => name === params.name);
        return (
          <>
            {selectedCommitment && <CommitmentCommands commitment={selectedCommitment} />}
            <Card title="Counted in slots">
              <Table
                rows={commitments}
                columns={COLUMNS}
                getRowKey={({ name }) => name}
                emptyMessage="Nothing is booked."
              />
            </Card>
          </>
        );
      }}
    </ReportPanel>
    <Card title="Book another">
      <Hint>It is booked whole or not at all. Without --dry-run, this needs the admin token.</Hint>
      <CommandList lines={["berth commit NAME --project PROJECT --flavor FLAVOR --count 40 --zone ZONE --dry-run"]} />
    </Card>
  </>
);
