import * as fc from "fast-check";
import t from "tap";
import { CooperativeScheduler, runToCompletion, sortInTask } from "#berth/util/async/cooperative-tasks.ts";
import { FakeClock } from "../../support/clock.js";
import { assertProperty } from "../../support/property.js";
import { createSlowTask } from "./slow-task.js";

/** Appends "|" to `log` before each callback that `clock` defers from now on. */
function logEventLoopTurns(clock, log) {
  const deferCallback = clock.defer.bind(clock);
  clock.defer = (callback) =>
    deferCallback(() => {
      log.push("|");
      callback();
    });
}

t.test("an event-loop turn runs one time slice, regardless of the number of tasks", async (t) => {
  const [clock, log] = [new FakeClock(), []];
  const taskScheduler = new CooperativeScheduler(clock);
  const results = Promise.all(["a", "b", "c"].map((name) => taskScheduler.run(createSlowTask(clock, log, name, 3))));
  logEventLoopTurns(clock, log);
  await clock.advance();
  t.strictSame(await results, ["a", "b", "c"]);
  t.equal(log.join(""), "abca|b|c|a|b|c|||");
});

t.test("a yielder yields to the event loop only when the time slice has expired", async (t) => {
  const [clock, log] = [new FakeClock(), []];
  const yieldIfExpired = new CooperativeScheduler(clock).createYielder();
  logEventLoopTurns(clock, log);
  async function runSteps() {
    for (const durationMs of [0, 0, 5, 0, 5, 0]) {
      log.push(durationMs);
      clock.time += durationMs;
      await yieldIfExpired();
    }
  }
  await clock.advanceUntilSettled(runSteps());
  t.equal(log.join(""), "005|05|0");
});

t.test("sortInTask equals the native stable sort", async (t) => {
  const property = fc.property(fc.nat(5000), fc.integer({ min: 1, max: 999 }), (length, keyCount) => {
    const items = Array.from({ length }, (_, index) => index);
    const compareItems = (a, b) => ((a * 7919) % keyCount) - ((b * 7919) % keyCount);
    return runToCompletion(sortInTask(items, compareItems)).join() === items.toSorted(compareItems).join();
  });
  await assertProperty(t, property, 50);
});
