import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import { EPOCH } from "./manifests.js";

const MAX_DEFERRED_ROUNDS = 10_000;

/** A `Clock` whose time changes only through `advance`. */
export class FakeClock {
  time = EPOCH;
  timers = new Set();
  tasks = [];

  /** A step of the wall clock, in milliseconds. It affects `now`, but neither `monotonic` nor timers. */
  offsetMs = 0;

  now = () => this.time + this.offsetMs;
  monotonic = () => this.time - EPOCH;

  setTimer(delayMs, task) {
    const timer = { dueAt: this.time + Math.max(1, Math.ceil(delayMs)), task };
    this.timers.add(timer);
    return () => this.timers.delete(timer);
  }

  defer(task) {
    this.tasks.push(task);
  }

  sleep(delayMs) {
    return new Promise((resolve) => this.setTimer(delayMs, resolve));
  }

  /** Advances the clock until `promise` has settled. */
  async advanceUntilSettled(promise) {
    let isSettled = false;
    promise.catch(() => {}).then(() => (isSettled = true));
    for (await this.advance(); !isSettled;) await this.advance(10);
    return promise;
  }

  /** Runs the deferred tasks, and the timers that are due within `durationMs`, in order. */
  async advance(durationMs = 0) {
    const endTime = this.time + durationMs;
    for (;;) {
      await yieldToEventLoop();
      for (let round = 0; this.tasks.length > 0; round++) {
        if (round > MAX_DEFERRED_ROUNDS)
          throw new Error(`deferred tasks still defer more tasks after ${MAX_DEFERRED_ROUNDS} rounds`);
        for (const task of this.tasks.splice(0)) task();
        await yieldToEventLoop();
      }
      let nextTimer;
      for (const timer of this.timers)
        if (timer.dueAt <= endTime && !(nextTimer?.dueAt <= timer.dueAt)) nextTimer = timer;
      if (!nextTimer) break;
      this.timers.delete(nextTimer);
      this.time = nextTimer.dueAt;
      nextTimer.task();
    }
    this.time = endTime;
  }
}
