import type { JSX } from "preact";
import type { StatusReport } from "../api/job-schemas.ts";
import { formatTime } from "./components/format.ts";
import type { ReportState } from "./hooks/use-report.ts";
import { buildHash, type Route } from "./route.ts";
import { SearchBox } from "./search-box.tsx";

const TABS: readonly { readonly title: string; readonly views: readonly string[] }[] = [
  { title: "Status", views: ["status"] },
  { title: "Hosts", views: ["hosts", ""] },
  { title: "Reservations", views: ["reservations"] },
  { title: "Commitments", views: ["commitments"] },
  { title: "Explain", views: ["explain", "make-room"] },
  { title: "Decisions", views: ["decisions"] },
  { title: "Failover", views: ["failover"] },
  { title: "Drain", views: ["drain"] },
  { title: "Comparison", views: ["comparison"] },
];

/** Returns an alert if the page's data is unreliable: the status request failed, or the server's cache is stale. */
export function getStaleAlert({ response, error }: ReportState<StatusReport>): string | undefined {
  if (!error) return response?.report.problems.find(({ kind }) => kind === "stale_view")?.message;
  const lastUpdateText = response ? ` The last update was at ${formatTime(response.fetchedAt)}.` : "";
  return `${error.message}.${lastUpdateText} The page keeps trying.`;
}

export function Header({ route, status }: { route: Route; status: ReportState<StatusReport> }): JSX.Element {
  const alertMessage = getStaleAlert(status);
  const { problems = [], shadow } = status.response?.report ?? {};
  const connectionStatus = alertMessage ? "Not live" : status.isStale ? "Asking…" : "Live";
  return (
    <header>
      <div class="navbar">
        <a class="brand" href="#/">
          <img src="assets/icon.svg" alt="" width="20" height="20" />
          Berth
        </a>
        <nav aria-label="Views">
          {TABS.filter(({ title }) => shadow || title !== "Comparison").map(({ title, views }) => (
            <a
              key={title}
              href={buildHash(views[0] ?? "")}
              aria-current={views.includes(route.view) ? "page" : undefined}
            >
              {title}
              {title === "Status" && problems.length > 0 && <span class="count">{problems.length}</span>}
            </a>
          ))}
          <a href="docs">API</a>
        </nav>
        <SearchBox route={route} />
        <span id="connection-status" data-state={connectionStatus}>
          {connectionStatus}
        </span>
      </div>
      <p id="stale-alert" role="alert">
        {alertMessage}
      </p>
    </header>
  );
}
