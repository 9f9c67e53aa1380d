import { LRUCache } from "lru-cache";
import { useEffect, useLayoutEffect, useReducer, useState } from "preact/hooks";
import { type ApiRequest, type ApiRequestError, fetchReport } from "../api.ts";
import { getPollIntervalMs, MIN_POLL_INTERVAL_MS, type RefreshMode } from "./poll-interval.ts";

interface CachedResponse<T> {
  readonly report: T;
  readonly fetchedAt: Date;
  /** The response is stale this long after `fetchedAt`. */
  readonly ttlMs: number;
}

export interface ReportState<T> {
  /** The latest successful response to the request, possibly cached from an earlier visit to the view. */
  readonly response: CachedResponse<T> | undefined;
  /** Set if the latest attempt failed. */
  readonly error: ApiRequestError | undefined;
  readonly isStale: boolean;
}

/** The part of `ttlMs` that allows for the duration of the next request. */
const STALE_GRACE_PERIOD_MS = 8000;
const REFETCH_EVENT = "refetch";

/** Lets back navigation render a view without waiting for a request. */
const responseCache = new LRUCache<string, CachedResponse<unknown>>({ max: 20 });

/** Makes every mounted `useReport` send its request again. */
export const refetchReports = (): void => void dispatchEvent(new Event(REFETCH_EVENT));

/** Waits for `delayMs`, and then until the tab is visible. */
async function waitForNextPoll(delayMs: number): Promise<void> {
  await new Promise((resolve) => setTimeout(resolve, delayMs));
  if (document.hidden)
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/** Fetches a report and refreshes it according to `mode`. Does nothing if `request` is undefined. */
export function useReport<T>(request: ApiRequest | undefined, mode: RefreshMode): ReportState<T> {
  const key = request ? `${request.path} ${request.body}` : "";
  const [result, setResult] = useState<{ key: string; response?: CachedResponse<T>; error?: ApiRequestError }>();
  const [refetchCount, incrementRefetchCount] = useReducer((count: number, _: unknown) => count + 1, 0);
  const [, forceRender] = useReducer((count: number, _: unknown) => count + 1, 0);
  const { response, error } =
    result?.key === key
      ? result
      : { response: responseCache.get(key) as CachedResponse<T> | undefined, error: undefined };

  useLayoutEffect(() => {
    if (!request) return undefined;
    const abortController = new AbortController();
    const { signal } = abortController;
    let latestResponse = response;
    /** Returns the delay before the next request, in milliseconds. */
    async function refreshReport(request: ApiRequest): Promise<number> {
      const startedAt = performance.now();
      try {
        const { report, bodyLength } = await fetchReport<T>(request, signal);
        const intervalMs = getPollIntervalMs(mode, { bodyLength, durationMs: performance.now() - startedAt });
        const ttlMs = STALE_GRACE_PERIOD_MS + (mode === "poll" ? intervalMs : MIN_POLL_INTERVAL_MS);
        latestResponse = { report, fetchedAt: new Date(), ttlMs };
        responseCache.set(key, latestResponse);
        if (!signal.aborted) setResult({ key, response: latestResponse });
        return intervalMs;
      } catch (thrown) {
        const requestError = thrown as ApiRequestError;
        if (requestError.clientErrorStatus) {
          latestResponse = undefined;
          responseCache.delete(key);
        }
        if (!signal.aborted) setResult({ key, response: latestResponse, error: requestError });
        return MIN_POLL_INTERVAL_MS;
      }
    }
    async function pollReport(request: ApiRequest): Promise<void> {
      do await waitForNextPoll(await refreshReport(request));
      while (mode !== "once" && !signal.aborted);
    }
    addEventListener(REFETCH_EVENT, incrementRefetchCount, { signal });
    void pollReport(request);
    return () => abortController.abort();
  }, [key, refetchCount]);

  const remainingTtlMs = response ? response.fetchedAt.getTime() + response.ttlMs - Date.now() : 0;
  // Renders again just after the response expires, to update `isStale`.
  useEffect(() => {
    const timer = setTimeout(forceRender, remainingTtlMs + 50);
    return () => clearTimeout(timer);
  }, [response]);

  return { response, error, isStale: error !== undefined || remainingTtlMs <= 0 };
}
