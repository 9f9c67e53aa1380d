import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { parseRetryAfter, withRetries } from "#berth/util/async/retry.ts";

const getErrorResponse = (error) => (error.status ? error : undefined);
const createHttpError = (status, retryAfter = "0") =>
  Object.assign(new Error(`status ${status}`), { status, headers: { "retry-after": retryAfter } });

/** Returns an operation that throws each of `errors` in order, and then succeeds. */
function createFailingOperation(...errors) {
  const operation = async () => {
    const error = errors[operation.attemptCount++];
    if (error) throw error;
    return "done";
  };
  return Object.assign(operation, { attemptCount: 0 });
}

t.test("Retry-After is parsed as seconds, or as a date relative to the Date header", async (t) => {
  const date = "Tue, 03 Mar 2026 10:00:00 GMT";
  for (const [value, expectedDelayMs] of [
    ["0", 0],
    [" 7 ", 7000],
    ["0.5", 500],
    ["Tue, 03 Mar 2026 10:00:30 GMT", 30_000],
    ["Tuesday, 03-Mar-26 10:00:30 GMT", 30_000],
    ["Tue Mar  3 10:00:30 2026", 30_000],
    ["Tue, 03 Mar 2026 09:00:00 GMT", 0],
    ["-1", undefined],
    ["soon", undefined],
    ["", undefined],
    [undefined, undefined],
  ])
    t.equal(parseRetryAfter({ "retry-after": value, date }), expectedDelayMs, String(value));
  t.equal(parseRetryAfter({ "retry-after": date }), 0, "without a Date header, it is relative to the local clock");
});

t.test("429 and 5xx are retried, with or without Retry-After", async (t) => {
  t.equal(
    await withRetries(createFailingOperation(createHttpError(500, ""), createHttpError(429), createHttpError(503)), {
      getErrorResponse,
    }),
    "done",
  );
});

t.test("any other error is thrown without a retry", async (t) => {
  for (const error of [createHttpError(403), createHttpError(410), new Error("connection refused")])
    await t.rejects(withRetries(createFailingOperation(error), { getErrorResponse }), error);
});

t.test("maxAttempts and maxDelayMs bound the retries", async (t) => {
  const operation = createFailingOperation(
    createHttpError(429, "86400"),
    createHttpError(502, "86400"),
    createHttpError(503),
    createHttpError(504),
  );
  await t.rejects(withRetries(operation, { getErrorResponse, maxAttempts: 3, maxDelayMs: 1 }), /503/);
  t.equal(operation.attemptCount, 3);
});

t.test("the Retry-After delay is honored until the signal aborts", async (t) => {
  const abortController = new AbortController();
  const operation = createFailingOperation(createHttpError(429, "60"));
  const result = withRetries(operation, { getErrorResponse, signal: abortController.signal });
  await sleep(400);
  abortController.abort();
  await t.rejects(result, { name: "AbortError" });
  await t.rejects(withRetries(operation, { getErrorResponse, signal: abortController.signal }), { name: "AbortError" });
  t.equal(operation.attemptCount, 1);
});
