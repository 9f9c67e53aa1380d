import type { ComponentChildren, JSX } from "preact";
import { type ReportState, refetchReports } from "../hooks/use-report.ts";
import { formatTime } from "./format.ts";
import { Hint, renderBadge } from "./primitives.tsx";

interface ReportPanelProps<T> {
  readonly state: ReportState<T>;
  readonly children: (report: T) => ComponentChildren;
  /** Prepended to the error message of a 404 response. */
  readonly notFoundMessage?: string;
  /** For a point-in-time result: shows when it was fetched, and removes the success color once it is stale. */
  readonly showsTimestamp?: boolean;
}

const ResponseTimestamp = ({ fetchedAt, isStale }: { fetchedAt: Date; isStale: boolean }): JSX.Element => (
  <p class="timestamp muted">
    {isStale
      ? renderBadge("warning", `This answer is old: it is from ${formatTime(fetchedAt)}.`)
      : `As of ${formatTime(fetchedAt)}.`}{" "}
    <button type="button" onClick={refetchReports}>
      Ask again
    </button>
  </p>
);

/** Renders the report with `children`, and the loading or error state of its request. */
export function ReportPanel<T>({
  state: { response, error, isStale },
  children,
  notFoundMessage,
  showsTimestamp,
}: ReportPanelProps<T>): JSX.Element {
  const errorPrefix = error?.clientErrorStatus === 404 && notFoundMessage ? `${notFoundMessage}. ` : "";
  return (
    <div class={response && (error || (showsTimestamp && isStale)) ? "stack stale" : "stack"}>
      {error && (
        <p class={`banner ${response ? "warning" : "error"}`} role="alert">
          {`${errorPrefix}${error.message}.${response ? ` This is from ${formatTime(response.fetchedAt)}.` : ""}`}
        </p>
      )}
      {!response && !error && <Hint>Asking Berth…</Hint>}
      {response && showsTimestamp && <ResponseTimestamp fetchedAt={response.fetchedAt} isStale={isStale} />}
      {response && children(response.report)}
    </div>
  );
}
