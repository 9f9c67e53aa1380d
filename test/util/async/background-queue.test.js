import t from "tap";
import { BackgroundTaskQueue, QueueFullError } from "#berth/util/async/background-queue.ts";
import { CooperativeScheduler } from "#berth/util/async/cooperative-tasks.ts";
import { FakeClock } from "../../support/clock.js";
import { createSlowTask } from "./slow-task.js";

t.test("the queued weight is bounded, and an aborted task stops or leaves the queue", async (t) => {
  const [clock, log] = [new FakeClock(), []];
  const queue = new BackgroundTaskQueue(new CooperativeScheduler(clock), { concurrency: 1, maxQueuedWeight: 3 });
  const abortControllers = {};
  const submitTask = (name, { task = createSlowTask(clock, log, name, 2), weight = 1 } = {}) => {
    abortControllers[name] = new AbortController();
    return queue.run(() => task, { signal: abortControllers[name].signal, weight }).catch((error) => error);
  };
  function* runUntilAborted() {
    for (;;) {
      yield* createSlowTask(clock, log, "a", 1);
      if (log.length === 3) abortControllers.a.abort("a aborted");
    }
  }
  const results = [submitTask("a", { task: runUntilAborted() }), submitTask("b"), submitTask("c", { weight: 2 })];
  t.type(await submitTask("d"), QueueFullError, "a task that exceeds the weight limit is rejected");
  abortControllers.c.abort("c aborted");
  results.push(submitTask("e", { weight: 2 }));
  await clock.advance();
  t.strictSame(await Promise.all(results), ["a aborted", "b", "c aborted", "e"]);
  t.equal(log.join(""), "aaaabbee");
});
