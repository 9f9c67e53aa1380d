export const SECOND = 1000;
export const MINUTE = 60 * SECOND;

const MILLISECONDS_BY_UNIT: Record<string, number> = { ms: 1, s: SECOND, m: MINUTE, h: 60 * MINUTE };
const DURATION_TERM_PATTERN = /(\d+(?:\.\d+)?)(ms|s|m|h)/gy;

/** Parses a Kubernetes-style duration, such as `90s` or `1h30m`, into milliseconds. */
export function parseDuration(text: string): number | undefined {
  let [totalMs, parsedLength] = [0, 0];
  for (const [term, amount, unit = ""] of text.matchAll(DURATION_TERM_PATTERN)) {
    totalMs += Number(amount) * (MILLISECONDS_BY_UNIT[unit] ?? 0);
    parsedLength += term.length;
  }
  return text === "0" || (parsedLength > 0 && parsedLength === text.length) ? totalMs : undefined;
}

export const toOptionalTimestamp = (time: number | undefined): string | undefined =>
  time === undefined ? undefined : toTimestamp(time);

/** Truncates to seconds, which is the precision of Kubernetes timestamps. */
export const toTimestamp = (time: number): string => `${new Date(time).toISOString().slice(0, -5)}Z`;
