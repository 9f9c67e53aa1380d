import type { JSX } from "preact";
import type { StatusReport } from "../../api/job-schemas.ts";
import type { HostList } from "../../api/schemas.ts";
import { formatHostWarning } from "../../format/summaries.ts";
import { compareNatural } from "../../util/text-format.ts";
import { SelectField } from "../components/form.tsx";
import { formatGroupedCount, formatNumber } from "../components/format.ts";
import { sortHosts } from "../components/host-columns.tsx";
import { HostTable } from "../components/host-table.tsx";
import { Card, Hint, PageTitle } from "../components/primitives.tsx";
import { ProblemTable } from "../components/problem-table.tsx";
import { ReportPanel } from "../components/report-panel.tsx";
import { SearchMatches } from "../components/search-matches.tsx";
import { ResourceTotals } from "../components/usage.tsx";
import { type ReportState, useReport } from "../hooks/use-report.ts";
import type { ViewProps } from "../route.ts";
import { buildQueryString, updateRouteParams } from "../route.ts";

const MAX_HOME_PAGE_PROBLEMS = 3;

function ProblemSummary({ status }: { status: ReportState<StatusReport> }): JSX.Element {
  const { problems = [] } = status.response?.report ?? {};
  if (problems.length === 0) return <div hidden />;
  return (
    <Card title="What is wrong">
      <ProblemTable problems={problems.slice(0, MAX_HOME_PAGE_PROBLEMS)} />
      {problems.length > MAX_HOME_PAGE_PROBLEMS && <a href="#/status">All {problems.length} problems</a>}
    </Card>
  );
}

/** On the home page, the problem summary precedes the host table. */
export function HostsView({ view, params, status }: ViewProps): JSX.Element {
  const reportState = useReport<HostList>({ path: "hosts?blocks=false" }, "poll");
  const { hosts = [] } = reportState.response?.report ?? {};
  const { q: query = "", zone = "", only, sort = "name" } = params;
  const searchText = query.trim().toLowerCase();
  const matchingHosts = hosts.filter(
    (host) =>
      (!zone || host.zone === zone) && `${host.name} ${formatHostWarning(host)}`.toLowerCase().includes(searchText),
  );
  const hostsWithWarnings = matchingHosts.filter(formatHostWarning);
  const visibleHosts = sortHosts(only === "trouble" ? hostsWithWarnings : matchingHosts, sort);
  const vmTotal = visibleHosts.reduce((total, { vmCount }) => total + vmCount, 0);
  const visibleCountPrefix = visibleHosts.length < hosts.length ? `${formatNumber(visibleHosts.length)} of ` : "";
  // The URL's `zone` is an option even if it has no host, so that the select shows the filter that is in effect.
  const zones = [...new Set([zone, ...hosts.map((host) => host.zone ?? "")])].filter(Boolean).sort(compareNatural);
  return (
    <>
      {view === "" && <ProblemSummary status={status} />}
      <PageTitle text="Hosts">
        <span class="muted" role="status">
          {reportState.response &&
            `${visibleCountPrefix}${formatGroupedCount(hosts.length, "host")}, ${formatGroupedCount(vmTotal, "VM")}`}
        </span>
        <div class="actions">
          <SelectField
            label="Zone"
            emptyLabel="All zones"
            options={zones}
            value={zone}
            onChange={(zone) => updateRouteParams({ zone })}
          />
          <label>
            <input
              type="checkbox"
              checked={only === "trouble"}
              onInput={({ currentTarget }) =>
                updateRouteParams({ only: currentTarget.checked ? "trouble" : undefined })
              }
            />
            <span>In trouble or oversubscribed ({formatNumber(hostsWithWarnings.length)})</span>
          </label>
        </div>
      </PageTitle>
      <ReportPanel state={reportState}>
        {() =>
          visibleHosts.length === 0 ? (
            !searchText && <Hint>{hosts.length > 0 ? "No host matches." : "Berth knows no Hypervisor."}</Hint>
          ) : (
            <>
              <ResourceTotals hosts={visibleHosts} />
              <div class="card flush">
                <HostTable hosts={visibleHosts} sortOrder={sort} queryKey={buildQueryString(params)} />
              </div>
            </>
          )
        }
      </ReportPanel>
      {searchText && <SearchMatches query={query} excludesHosts={!reportState.response || visibleHosts.length > 0} />}
    </>
  );
}
