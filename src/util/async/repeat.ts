import { setTimeout as sleep } from "node:timers/promises";

/** Runs `task` until `signal` is aborted, and waits `intervalMs` after each run. `task` must not reject. */
export async function runPeriodically(
  intervalMs: number,
  signal: AbortSignal,
  task: () => Promise<void> | void,
): Promise<void> {
  while (!signal.aborted) {
    await task();
    await sleep(intervalMs, undefined, { signal }).catch(() => {});
  }
}
