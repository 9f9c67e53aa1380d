import type { JSX } from "preact";
import type { SearchReport } from "../../api/job-schemas.ts";
import type { ApiRequest } from "../api.ts";
import { useReport } from "../hooks/use-report.ts";
import { buildQueryString } from "../route.ts";
import { renderLink } from "./links.tsx";
import { Card, Hint } from "./primitives.tsx";
import { ReportPanel } from "./report-panel.tsx";
import { type Column, Table } from "./table.tsx";

export const buildSearchRequest = (query: string): ApiRequest => ({ path: `search${buildQueryString({ q: query })}` });

const COLUMNS: readonly Column<SearchReport["matches"][number]>[] = [
  { title: "Kind", renderCell: ({ kind }) => (kind === "vm" ? "VM" : kind) },
  { title: "Name", renderCell: ({ kind, name }) => renderLink(kind, name) },
  { title: "About", kind: "text", renderCell: ({ about }) => about },
];

/** `excludesHosts` omits the hosts, for use beside the host table, and hides the card if nothing else matches. */
export function SearchMatches({ query, excludesHosts }: { query: string; excludesHosts?: boolean }): JSX.Element {
  const reportState = useReport<SearchReport>(buildSearchRequest(query), "once");
  const matches = reportState.response?.report.matches.filter(({ kind }) => !excludesHosts || kind !== "host") ?? [];
  if (excludesHosts && matches.length === 0) return <div hidden />;
  return (
    <Card title={excludesHosts ? "Other matches" : "Matches"}>
      <ReportPanel state={reportState}>
        {({ hasMore }) => (
          <>
            <Table
              key={query}
              rows={matches}
              columns={COLUMNS}
              getRowKey={({ kind, name }) => `${kind} ${name}`}
              emptyMessage="No host, VM, reservation, project or commitment has that in its name."
              pageSize={50}
            />
            {hasMore && <Hint>There are more. Type more of the name.</Hint>}
          </>
        )}
      </ReportPanel>
    </Card>
  );
}
