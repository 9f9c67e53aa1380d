import t from "tap";
import { WorkQueue } from "#berth/util/async/work-queue.ts";
import { FakeClock } from "../../support/clock.js";

t.test("keys are deduplicated, and processed within the concurrency limit", async (t) => {
  const [clock, startedKeys] = [new FakeClock(), []];
  const queue = new WorkQueue({
    clock,
    concurrency: 2,
    maxBackoffMs: 1000,
    onFailure() {},
    processKey: (key) => startedKeys.push(key) && clock.sleep(10),
  });
  for (const key of "aabc") queue.add(key);
  await clock.advance(5);
  queue.add("a");
  queue.addAfter("d", 100);
  queue.addAfter("d", 50);
  t.equal(startedKeys.join(""), "ab");
  await clock.advance(60);
  t.equal(startedKeys.join(""), "abcad");
  await clock.advance(1000);
  t.strictSame({ startCount: startedKeys.length, depth: queue.depth }, { startCount: 5, depth: 0 });
});
