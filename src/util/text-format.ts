const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

export const roundToDigits = (value: number, digits: number): number => Math.round(value * 10 ** digits) / 10 ** digits;

export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(Math.abs(bytes), 1)) / 10), BYTE_UNITS.length - 1);
  return `${roundToDigits(bytes / 1024 ** power, 2)} ${BYTE_UNITS[power]}`;
}

export const formatCount = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Formats the first `maxCount` items and the number of remaining ones, which bounds the length of a message. */
export function formatList<T>(items: readonly T[], maxCount = 5, formatItem: (item: T) => string = String): string {
  const text = items
    .slice(0, maxCount)
    .map((item) => formatItem(item))
    .join(", ");
  return items.length > maxCount ? `${text} and ${items.length - maxCount} more` : text;
}

/** Escapes line breaks, terminal control characters and bidirectional controls. */
export const escapeControlCharacters = (text: string): string =>
  text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

/** Compares by code unit, independently of the locale. */
export const compareStrings = (a: string, b: string): number => (a < b ? -1 : a > b ? 1 : 0);

const NATURAL_COLLATOR = new Intl.Collator("en", { numeric: true });

/** Natural sort order: kvm2 sorts before kvm10. */
export const compareNatural = (a: string, b: string): number => NATURAL_COLLATOR.compare(a, b) || compareStrings(a, b);

const MAX_QUOTED_LENGTH = 80;

/** Quotes a user's value for an error message, and truncates a long one. The value must not be a secret. */
export function quoteValue(value: unknown): string {
  if (typeof value !== "string") return String(JSON.stringify(value)).slice(0, MAX_QUOTED_LENGTH);
  return JSON.stringify(value.length > MAX_QUOTED_LENGTH ? `${value.slice(0, MAX_QUOTED_LENGTH)}...` : value);
}
