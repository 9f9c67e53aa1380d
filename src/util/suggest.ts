import { closest } from "fastest-levenshtein";

/** The maximum length of a zone, host, trait or project name. */
const MAX_NAME_LENGTH = 255;

/** Returns the shortest name that starts with `input`, or else the name with the smallest edit distance. */
function findClosestName(input: string, validNames: Iterable<string>): string | undefined {
  const lowercaseInput = input.slice(0, MAX_NAME_LENGTH).toLowerCase();
  const namesByLowercase = new Map(Iterator.from(validNames).map((name) => [name.toLowerCase(), name]));
  const prefixMatches = [...namesByLowercase.keys()].filter((name) => name.startsWith(lowercaseInput));
  return namesByLowercase.get(
    closest(lowercaseInput, prefixMatches.length > 0 ? prefixMatches : [...namesByLowercase.keys()]),
  );
}

/** Returns a suffix for an error message about the unknown name `input`, or "" if `validNames` is empty. */
export function formatSuggestion(input: string, validNames: Iterable<string>, prefix = "the nearest is"): string {
  const name = findClosestName(input, validNames);
  return name === undefined ? "" : `; ${prefix} ${name}`;
}
