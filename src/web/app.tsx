import type { JSX } from "preact";
import type { StatusReport } from "../api/job-schemas.ts";
import type { ApiRequest } from "./api.ts";
import { Hint, PageTitle } from "./components/primitives.tsx";
import { getStaleAlert, Header } from "./header.tsx";
import { useReport } from "./hooks/use-report.ts";
import { useRoute } from "./hooks/use-route.ts";
import type { ViewProps } from "./route.ts";
import { CommitmentsView } from "./views/commitments.tsx";
import { ComparisonView } from "./views/comparison.tsx";
import { DecisionView } from "./views/decision.tsx";
import { DecisionsView } from "./views/decisions.tsx";
import { DrainView } from "./views/drain.tsx";
import { ExplainView, NovaRequestView } from "./views/explain.tsx";
import { FailoverView } from "./views/failover.tsx";
import { HostView } from "./views/host.tsx";
import { HostsView } from "./views/hosts.tsx";
import { MakeRoomView } from "./views/make-room.tsx";
import { ReservationsView } from "./views/reservations.tsx";
import { SearchView } from "./views/search.tsx";
import { StatusView } from "./views/status.tsx";
import { VmView } from "./views/vm.tsx";

const NotFoundView = (): JSX.Element => (
  <>
    <PageTitle text="No such view" />
    <Hint>Choose one at the top of the page.</Hint>
  </>
);

/** Keyed by `route.view`, with a trailing slash for a route that has a `name`. */
const VIEWS = new Map<string, (props: ViewProps) => JSX.Element>([
  ["", HostsView],
  ["status", StatusView],
  ["search", SearchView],
  ["hosts", HostsView],
  ["hosts/", HostView],
  ["vms/", VmView],
  ["reservations", ReservationsView],
  ["commitments", CommitmentsView],
  ["explain", ExplainView],
  ["explain/", NovaRequestView],
  ["make-room", MakeRoomView],
  ["decisions", DecisionsView],
  ["decisions/", DecisionView],
  ["failover", FailoverView],
  ["drain", DrainView],
  ["comparison", ComparisonView],
]);

/**
 * `timeoutMs` exceeds the 3 s that a follower waits for the leader. With the 2 s poll interval, an unresponsive server
 * is detected within 8 s.
 */
const STATUS_REQUEST: ApiRequest = { path: "status", timeoutMs: 6000 };

export function App(): JSX.Element {
  const route = useRoute();
  // Polled in every view, so that navigation does not clear the alert in the header.
  const status = useReport<StatusReport>(STATUS_REQUEST, "poll");
  const View = VIEWS.get(route.view + (route.name && "/")) ?? NotFoundView;
  return (
    <>
      <Header route={route} status={status} />
      <main class={getStaleAlert(status) ? "stack stale" : "stack"}>
        <View key={route.name} {...route} status={status} />
      </main>
    </>
  );
}
