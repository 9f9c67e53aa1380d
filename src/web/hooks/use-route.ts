// Tracks the URL hash. Back navigation restores the view's scroll position and focus.
import { useLayoutEffect, useState } from "preact/hooks";
import { getCurrentRoute, type Route } from "../route.ts";

interface ViewportState {
  readonly scrollTop: number;
  readonly focusedHref: string | null | undefined;
}

const viewportsByEntryId = new Map<number, ViewportState>();

/** Identifies the current history entry, to distinguish back navigation from following a link to the same hash. */
function getHistoryEntryId(): number {
  if (history.state === null) history.replaceState(Math.random(), "");
  return history.state;
}

function restoreViewport(viewport: ViewportState | undefined): void {
  scrollTo(0, viewport?.scrollTop ?? 0);
  // Do not move the focus out of a form that the user is typing in or has just submitted.
  if (!viewport?.focusedHref && document.activeElement?.closest("form")) return;
  const link = [...document.querySelectorAll<HTMLElement>("main a")].find(
    (anchor) => anchor.getAttribute("href") === viewport?.focusedHref,
  );
  (link ?? document.querySelector("h1"))?.focus({ preventScroll: true });
}

export function useRoute(): Route {
  const [{ route, entryId, isInitialLoad }, setNavigation] = useState(() => ({
    route: getCurrentRoute(),
    entryId: getHistoryEntryId(),
    isInitialLoad: true,
  }));
  useLayoutEffect(() => {
    const onHashChange = (): void => {
      viewportsByEntryId.set(entryId, {
        scrollTop: scrollY,
        focusedHref: document.activeElement?.getAttribute("href"),
      });
      setNavigation({ route: getCurrentRoute(), entryId: getHistoryEntryId(), isInitialLoad: false });
    };
    addEventListener("hashchange", onHashChange);
    if (!isInitialLoad) restoreViewport(viewportsByEntryId.get(entryId));
    return () => removeEventListener("hashchange", onHashChange);
  }, [entryId]);
  return route;
}
