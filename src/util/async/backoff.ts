export interface Backoff {
  /** The delay after the first failure. It doubles with each further one. */
  readonly initialMs: number;
  readonly maxMs: number;
}

export const getBackoffMs = ({ initialMs, maxMs }: Backoff, failureCount: number): number =>
  Math.min(initialMs * 2 ** (failureCount - 1), maxMs);
