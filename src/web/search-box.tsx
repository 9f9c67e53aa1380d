import type { JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { SearchReport } from "../api/job-schemas.ts";
import { fetchReport } from "./api.ts";
import { PRIVATE_INPUT_PROPS } from "./components/form.tsx";
import { buildMatchHash } from "./components/links.tsx";
import { buildSearchRequest } from "./components/search-matches.tsx";
import { buildHash, getCurrentRoute, navigateTo, type Route, updateRouteParams } from "./route.ts";

/** Whether the view shows search matches itself. In any other view, typing navigates to the search view. */
const hasInlineMatches = ({ view, name }: Route): boolean => ["", "hosts", "search"].includes(view) && !name;

function updateSearch(query: string): void {
  if (hasInlineMatches(getCurrentRoute())) updateRouteParams({ q: query });
  else navigateTo(buildHash("search", "", { q: query }));
}

/** Opens the only exact match for `query` or, if there is no exact match, the only partial match. */
async function openUniqueMatch(query: string): Promise<void> {
  const initialHash = location.hash;
  // The error is ignored here because `SearchMatches` displays it.
  const { matches = [] } =
    (await fetchReport<SearchReport>(buildSearchRequest(query)).catch(() => undefined))?.report ?? {};
  const exactMatches = matches.filter((match) => match.exact);
  const [firstMatch, secondMatch] = exactMatches.length > 0 ? exactMatches : matches;
  if (firstMatch && !secondMatch && location.hash === initialHash) {
    (document.activeElement as HTMLElement).blur();
    navigateTo(buildMatchHash(firstMatch));
  }
}

export function SearchBox({ route }: { route: Route }): JSX.Element {
  const inputRef = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    const onKeyDown = (event: KeyboardEvent): void => {
      const isTyping = (event.target as Element).matches("input:not([type=checkbox]), textarea");
      if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping) return;
      event.preventDefault();
      inputRef.current?.focus();
      inputRef.current?.select();
    };
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        void openUniqueMatch(inputRef.current?.value ?? "");
      }}
    >
      <input
        {...PRIVATE_INPUT_PROPS}
        ref={inputRef}
        type="search"
        aria-label="Search"
        placeholder="Search anything ( / )"
        maxLength={300}
        value={(hasInlineMatches(route) && route.params.q) || ""}
        onInput={({ currentTarget }) => updateSearch(currentTarget.value)}
        onKeyDown={(event) => {
          if (event.key !== "ArrowDown") return;
          event.preventDefault();
          document.querySelector<HTMLElement>("main tbody a")?.focus();
        }}
      />
    </form>
  );
}
