// All shareable page state is in the URL hash: `#/view/name?params`.

import type { StatusReport } from "../api/job-schemas.ts";
import { type ReportState, refetchReports } from "./hooks/use-report.ts";

export type RouteParams = Readonly<Record<string, string | undefined>>;

export interface Route {
  /** Empty on the home page. */
  readonly view: string;
  readonly name: string;
  readonly params: RouteParams;
}

export function buildQueryString(params: RouteParams): string {
  const entries = Object.entries(params).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return entries.length > 0 ? `?${new URLSearchParams(entries)}` : "";
}

/** Returns the entries of `params` that are listed in `names` and have a non-empty value. */
export const pickParams = (params: RouteParams, names: readonly string[]): RouteParams =>
  Object.fromEntries(names.flatMap((name) => (params[name] ? [[name, params[name]]] : [])));

export const buildHash = (view: string, name = "", params: RouteParams = {}): string =>
  `#/${view}${name && `/${encodeURIComponent(name)}`}${buildQueryString(params)}`;

function tryDecodeUriComponent(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function getCurrentRoute(): Route {
  const [, view = "", name = "", query] = /^#\/([^/?]*)\/?([^?]*)(.*)$/.exec(location.hash) ?? [];
  return { view, name: tryDecodeUriComponent(name), params: Object.fromEntries(new URLSearchParams(query)) };
}

const dispatchHashChange = (): void => void dispatchEvent(new HashChangeEvent("hashchange"));

/** Merges `changes` into the URL's parameters. Replaces the history entry, so that keystrokes do not add entries. */
export function updateRouteParams(changes: RouteParams): void {
  const { view, name, params } = getCurrentRoute();
  history.replaceState(history.state, "", buildHash(view || "hosts", name, { ...params, ...changes }));
  dispatchHashChange();
}

/** Navigating to the current `hash` refetches the view's reports. */
export function navigateTo(hash: string): void {
  if (hash === location.hash) refetchReports();
  else history.pushState(null, "", hash);
  dispatchHashChange();
}

export interface ViewProps extends Route {
  readonly status: ReportState<StatusReport>;
}
