import { createCompletedTask, mapInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { escapeControlCharacters } from "../util/text-format.ts";

type TableCell = string | number | undefined;

/** Maps each heading to the getter of its cell. A heading that starts with ">" marks a right-aligned column. */
export type Columns<T> = Readonly<Record<string, (row: T) => TableCell>>;

/** A longer value overflows its column, so that it does not widen every row. */
const MAX_COLUMN_WIDTH = 80;

export function* formatTable<T>(rows: Iterable<T>, columns: Columns<T>): Task<string> {
  const headings = Object.keys(columns);
  const cellGetters = Object.values(columns);
  const widths = headings.map(() => 0);
  const formatAndMeasureCells = (cells: readonly TableCell[]): string[] =>
    cells.map((cell, index) => {
      const text = escapeControlCharacters(String(cell ?? "-"));
      widths[index] = Math.max(widths[index] ?? 0, Math.min(text.length, MAX_COLUMN_WIDTH));
      return text;
    });
  const headerRow = formatAndMeasureCells(headings.map((heading) => heading.replace(/^>/, "")));
  const bodyRows = yield* mapInTask(rows, (row) => formatAndMeasureCells(cellGetters.map((getCell) => getCell(row))));
  const padCell = (text: string, index: number): string =>
    headings[index]?.startsWith(">") ? text.padStart(widths[index] ?? 0) : text.padEnd(widths[index] ?? 0);
  return (yield* mapInTask([headerRow, ...bodyRows], (cells) => `${cells.map(padCell).join("  ").trimEnd()}\n`)).join(
    "",
  );
}

/** Escapes each line and terminates it with a newline. Falsy values are omitted. */
export const joinLines = (...lines: readonly (string | false | undefined)[]): string =>
  lines.flatMap((line) => (line ? `${escapeControlCharacters(line)}\n` : [])).join("");

/** Separates newline-terminated sections with an empty line. Falsy values are omitted. */
export const joinSections = (...sections: readonly (string | false | undefined)[]): string =>
  sections.filter(Boolean).join("\n");

/** Formats a report that consists of a single line. */
export const formatMessage = (text: string): Task<string> => createCompletedTask(joinLines(text));
