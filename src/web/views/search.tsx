import type { JSX } from "preact";
import { Hint, PageTitle } from "../components/primitives.tsx";
import { SearchMatches } from "../components/search-matches.tsx";
import type { Route } from "../route.ts";

export const SearchView = ({ params: { q: query = "" } }: Route): JSX.Element => (
  <>
    <PageTitle text="Search" />
    {query.trim() ? (
      <SearchMatches query={query} />
    ) : (
      <Hint>Type a part of the name of any host, VM, reservation, project or commitment.</Hint>
    )}
  </>
);
