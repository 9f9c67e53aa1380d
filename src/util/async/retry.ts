// Retries of HTTP requests that fail with a transient status (429 or 5xx).
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { MINUTE, SECOND } from "../time.ts";
import { getBackoffMs } from "./backoff.ts";

/** An error status, with the response's headers under their lowercase names. */
export interface HttpErrorResponse {
  readonly status: number;
  readonly headers?: Readonly<Record<string, string | undefined>>;
}

export interface RetryOptions {
  /** Returns the HTTP response that caused `error`. An error without a response is not retried. */
  readonly getErrorResponse: (error: unknown) => HttpErrorResponse | undefined;
  /** Aborts the current delay and prevents further attempts. */
  readonly signal?: AbortSignal;
  /** Includes the first attempt. The default is 5. */
  readonly maxAttempts?: number;
  /** Caps every delay, including one from `Retry-After`. The default is one minute. */
  readonly maxDelayMs?: number;
}

/** The first delay if the response has no `Retry-After`. It doubles with each further attempt. */
const INITIAL_BACKOFF_MS = 200;

const isRetryableStatus = (status: number): boolean => status === 429 || status >= 500;

/**
 * Returns the delay of a `Retry-After` header in milliseconds. An HTTP date is relative to the response's `Date` header
 * if there is one, which cancels out clock skew.
 */
export function parseRetryAfter(headers: HttpErrorResponse["headers"]): number | undefined {
  const value = headers?.["retry-after"]?.trim() ?? "";
  if (/^\d+(\.\d+)?$/.test(value)) return Number(value) * SECOND;
  // `Date.parse` accepts almost anything, such as "-1". An HTTP date starts with the weekday, and is always in GMT.
  const retryAt = /^[a-z]{3}/i.test(value) ? Date.parse(value.replace(/( GMT)?$/, " GMT")) : Number.NaN;
  return Number.isNaN(retryAt) ? undefined : Math.max(0, retryAt - (Date.parse(headers?.date ?? "") || Date.now()));
}

/**
 * Retries `operation` while it fails with 429 or 5xx, and throws the last error after `maxAttempts`. `operation` must
 * be idempotent.
 */
export async function withRetries<T>(operation: () => Promise<T>, options: RetryOptions): Promise<T> {
  const { getErrorResponse, signal, maxAttempts = 5, maxDelayMs = MINUTE } = options;
  // Many requests may wait on one `signal`, which Node would otherwise report as a listener leak.
  if (signal) setMaxListeners(0, signal);
  for (let attempt = 1; ; attempt++) {
    signal?.throwIfAborted();
    try {
      return await operation();
    } catch (error) {
      const response = getErrorResponse(error);
      if (!response || !isRetryableStatus(response.status) || attempt >= maxAttempts) throw error;
      const delayMs =
        parseRetryAfter(response.headers) ??
        getBackoffMs({ initialMs: INITIAL_BACKOFF_MS, maxMs: maxDelayMs }, attempt);
      // Jitter keeps requests that failed together from retrying together.
      await sleep(Math.min(delayMs * (1 + Math.random() / 10), maxDelayMs), undefined, { signal });
    }
  }
}
