import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import t from "tap";
import { ForkableMap } from "#berth/util/collections/forkable-map.ts";
import { waitUntil } from "../../support/process.js";

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

t.test("a map drops its undo log once all its forks are garbage-collected", async (t) => {
  const map = new ForkableMap();
  map.set("a", {});
  const overwrittenValue = new WeakRef(map.get("a"));
  const liveForks = [map.fork()];
  map.fork();
  // From here on, only the undo log references `overwrittenValue`.
  map.set("a", {});
  for (let round = 0; round < 5; round++) await sleep(1, collectGarbage());
  map.set("b", {});
  t.strictSame(liveForks[0].keys(), ["a"], "a live fork stays isolated after another fork is collected");
  t.ok(overwrittenValue.deref(), "the log is retained while a fork is live");
  liveForks.length = 0;
  t.ok(await waitUntil(() => collectGarbage() ?? overwrittenValue.deref() === undefined), "the log is released");
  t.equal(map.size, 2, "the map itself is still live");
});
