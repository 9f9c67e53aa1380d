/**
 * - `poll` refetches periodically while the tab is visible.
 * - `throttled` also polls, but waits for a multiple of the request's duration. It is for expensive reports.
 * - `once` does not poll. It is for a report that must not change while it is read, such as a list of commands.
 */
export type RefreshMode = "poll" | "throttled" | "once";

export const MIN_POLL_INTERVAL_MS = 2000;
/** Limits the transfer rate of an open page, so that large responses do not take CPU time from scheduling. */
const MAX_CHARACTERS_PER_MS = 150;
const THROTTLE_FACTOR = 5;

interface ResponseCost {
  readonly bodyLength: number;
  readonly durationMs: number;
}

/** Returns the delay between a successful response and the next request. */
export function getPollIntervalMs(mode: RefreshMode, { bodyLength, durationMs }: ResponseCost): number {
  const throttleMs = mode === "throttled" ? THROTTLE_FACTOR * durationMs : 0;
  return Math.max(MIN_POLL_INTERVAL_MS, bodyLength / MAX_CHARACTERS_PER_MS, throttleMs);
}
