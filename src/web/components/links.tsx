// Links to the view of each kind of object.
import type { ComponentChildren } from "preact";
import type { SearchReport } from "../../api/job-schemas.ts";
import { buildHash } from "../route.ts";
import { renderCode } from "./primitives.tsx";

type Match = Pick<SearchReport["matches"][number], "kind" | "name">;

export function buildMatchHash({ kind, name }: Match): string {
  if (kind === "host" || kind === "vm") return buildHash(`${kind}s`, name);
  return buildHash("reservations", "", { [kind === "reservation" ? "name" : kind]: name });
}

export const renderLink = (kind: Match["kind"], name: string | null | undefined): ComponentChildren =>
  name && <a href={buildMatchHash({ kind, name })}>{kind === "host" ? name : renderCode(name)}</a>;

export const renderLinks = (kind: Match["kind"], names: readonly string[]): ComponentChildren =>
  names.length > 0 && names.map((name, index) => [index > 0 && ", ", renderLink(kind, name)]);
