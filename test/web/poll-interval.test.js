import t from "tap";
import { getPollIntervalMs, MIN_POLL_INTERVAL_MS } from "#berth/web/hooks/poll-interval.ts";

t.test("a small, fast response is polled at the minimum interval", async (t) => {
  for (const mode of ["poll", "throttled"])
    t.equal(getPollIntervalMs(mode, { bodyLength: 1000, durationMs: 10 }), MIN_POLL_INTERVAL_MS, mode);
});

t.test("the interval of a large response is proportional to bodyLength", async (t) => {
  for (const mode of ["poll", "throttled"]) {
    t.equal(getPollIntervalMs(mode, { bodyLength: 300_000, durationMs: 10 }), MIN_POLL_INTERVAL_MS, mode);
    t.equal(getPollIntervalMs(mode, { bodyLength: 1_500_000, durationMs: 10 }), 10_000, mode);
    t.equal(getPollIntervalMs(mode, { bodyLength: 3_000_000, durationMs: 10 }), 20_000, mode);
  }
});

t.test("durationMs increases the interval only in throttled mode", async (t) => {
  const slowResponse = { bodyLength: 1000, durationMs: 3000 };
  t.equal(getPollIntervalMs("throttled", slowResponse), 15_000);
  t.equal(getPollIntervalMs("poll", slowResponse), MIN_POLL_INTERVAL_MS);
});

t.test("a large, slow response gets the longer of the two intervals in throttled mode", async (t) => {
  t.equal(getPollIntervalMs("throttled", { bodyLength: 1_500_000, durationMs: 3000 }), 15_000);
  t.equal(getPollIntervalMs("throttled", { bodyLength: 3_000_000, durationMs: 3000 }), 20_000);
});
