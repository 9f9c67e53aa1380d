// Renders an `Explanation`, either of a live query or of a recorded decision.
import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { Explanation } from "../../api/schemas.ts";
import { formatVmQuery } from "../../format/summaries.ts";
import { updateRouteParams } from "../route.ts";
import { InputField, SelectField } from "./form.tsx";
import { formatGroupedCount, formatNumber } from "./format.ts";
import { FilterFunnel } from "./funnel.tsx";
import { renderLink } from "./links.tsx";
import { Banner, Card, DescriptionList, Hint, renderBadge, type Tone, WarningList } from "./primitives.tsx";
import { createWeigherColumns, describeScoreDifference, type HostResult } from "./scores.tsx";
import { type Column, Table } from "./table.tsx";

const PAGE_SIZE = 10;

function renderHeadline({ accepted, offered, funnel, hosts: [topHost] }: Explanation): ComponentChildren {
  if (accepted > 0 && topHost) {
    const acceptedText = `${formatNumber(accepted)} of ${formatGroupedCount(offered, "host")} accepted. `;
    if (topHost.score === undefined)
      return <Banner tone="warning">{acceptedText}Berth has no Hypervisor for them, so Nova chooses.</Banner>;
    return (
      <Banner tone="success">
        {acceptedText}The best is {renderLink("host", topHost.host)}
        {topHost.slot && `, in slot ${topHost.slot}`}.
      </Banner>
    );
  }
  const lastRejectingFilter = funnel.findLast(({ rejected }) => rejected > 0);
  const causeText = lastRejectingFilter
    ? `The ${lastRejectingFilter.filter} filter rejected the last ${formatGroupedCount(lastRejectingFilter.rejected, "host")}.`
    : "";
  return <Banner tone="error">{offered > 0 ? `No host. ${causeText}` : "No host was offered."}</Banner>;
}

function getHostVerdict(
  hostQuery: string,
  { hosts, offered }: Explanation,
): { tone: Tone; message: string } | undefined {
  const index = hosts.findIndex(({ host }) => host === hostQuery);
  const result = hosts[index];
  const topHost = hosts[0];
  if (!result || !topHost) {
    if (hosts.some(({ host }) => host.includes(hostQuery))) return undefined;
    const notRecordedText = `is not among the ${formatGroupedCount(hosts.length, "host")} that this record keeps`;
    return {
      tone: "neutral",
      message: `${hostQuery} ${hosts.length < offered ? notRecordedText : "is not among the hosts that were offered"}.`,
    };
  }
  if (result.rejectedBy)
    return { tone: "error", message: `${hostQuery} was rejected by ${result.rejectedBy}: ${result.reason}` };
  if (result.reason) return { tone: "neutral", message: `${hostQuery} ${result.reason}.` };
  if (index === 0) return { tone: "success", message: `${hostQuery} is the best host.` };
  return {
    tone: "neutral",
    message: `${hostQuery} fits, but ranks ${formatNumber(index + 1)}: ${describeScoreDifference(result, topHost)}.`,
  };
}

const HOST_COLUMN: Column<HostResult> = { title: "Host", renderCell: ({ host }) => renderLink("host", host) };

function AcceptedHosts({ hosts, hostQuery }: { hosts: readonly HostResult[]; hostQuery: string }): JSX.Element {
  const columns: Column<HostResult>[] = [
    { title: "Rank", kind: "number", renderCell: (row) => hosts.findIndex(({ host }) => host === row.host) + 1 },
    HOST_COLUMN,
    {
      title: "Score",
      kind: "number",
      renderCell: ({ score }) => score !== undefined && <strong>{score.toFixed(3)}</strong>,
    },
    ...createWeigherColumns(hosts),
    { title: "Slot", kind: "text", renderCell: ({ slot, reason }) => renderLink("reservation", slot) ?? reason },
  ];
  return (
    <Card title="Accepted, best first">
      <Hint>The score is the sum of its parts. Each is drawn to its own scale, so compare within a column.</Hint>
      <Table
        key={hostQuery}
        rows={hosts.filter(({ host }) => host.includes(hostQuery))}
        columns={columns}
        getRowKey={({ host }) => host}
        emptyMessage="No accepted host matches."
        pageSize={PAGE_SIZE}
      />
    </Card>
  );
}

const REJECTED_COLUMNS: readonly Column<HostResult>[] = [
  HOST_COLUMN,
  { title: "Filter", renderCell: ({ rejectedBy = "" }) => renderBadge("neutral", rejectedBy) },
  { title: "Reason", kind: "text", renderCell: ({ reason }) => reason },
];

function RejectedHosts({ hosts, hostQuery }: { hosts: readonly HostResult[]; hostQuery: string }): JSX.Element {
  const [selectedFilter, setSelectedFilter] = useState("");
  const filters = [...new Set(hosts.flatMap(({ rejectedBy }) => rejectedBy ?? []))];
  const filter = filters.includes(selectedFilter) ? selectedFilter : "";
  const rows = hosts.filter(({ host, rejectedBy }) => host.includes(hostQuery) && (!filter || rejectedBy === filter));
  return (
    <Card title="Rejected, nearest miss first">
      <div class="inline">
        <SelectField
          label="Rejected by"
          emptyLabel="any filter"
          options={filters}
          value={filter}
          onChange={setSelectedFilter}
        />
      </div>
      <Table
        key={`${hostQuery} ${filter}`}
        rows={rows}
        columns={REJECTED_COLUMNS}
        getRowKey={({ host }) => host}
        emptyMessage="No rejected host matches."
        pageSize={PAGE_SIZE}
      />
    </Card>
  );
}

interface ExplanationDetailsProps {
  readonly explanation: Explanation;
  /** The value of the "Why not on" field: a host name, or a substring of one. */
  readonly host: string | undefined;
  /** Appended to the "Request" card. */
  readonly extraItems?: Readonly<Record<string, ComponentChildren>>;
  /** Rendered beside the funnel. */
  readonly sidebar?: ComponentChildren;
  /** Rendered below the headline. */
  readonly children?: ComponentChildren;
}

export function ExplanationDetails({
  explanation,
  host = "",
  extraItems,
  sidebar,
  children,
}: ExplanationDetailsProps): JSX.Element {
  const { intent, why: intentReason, zone = "any", pipeline, hosts, notes } = explanation;
  const hostQuery = host.trim().toLowerCase();
  const hostVerdict = hostQuery ? getHostVerdict(hostQuery, explanation) : undefined;
  const acceptedHosts = hosts.filter(({ rejectedBy }) => !rejectedBy);
  const rejectedHosts = hosts.filter(({ rejectedBy }) => rejectedBy);
  return (
    <>
      <div role="status">{renderHeadline(explanation)}</div>
      <WarningList warnings={notes} />
      {children}
      <div class="inline host-query">
        <InputField
          label="Why not on"
          type="search"
          placeholder="a host's name"
          value={host}
          onInput={({ currentTarget }) => updateRouteParams({ host: currentTarget.value })}
        />
        <div role="status" class="host-verdict">
          {hostVerdict && <Banner tone={hostVerdict.tone}>{hostVerdict.message}</Banner>}
        </div>
      </div>
      <div class="two-columns">
        <FilterFunnel explanation={explanation} />
        <div class="stack">
          <Card title="Request">
            <DescriptionList
              items={{
                VM: formatVmQuery(explanation),
                Zone: zone,
                Intent: `${intent}, since ${intentReason}`,
                Pipeline: pipeline,
                ...extraItems,
              }}
            />
          </Card>
          {sidebar}
        </div>
      </div>
      {acceptedHosts.length > 0 && <AcceptedHosts hosts={acceptedHosts} hostQuery={hostQuery} />}
      {rejectedHosts.length > 0 && <RejectedHosts hosts={rejectedHosts} hostQuery={hostQuery} />}
    </>
  );
}
