import { SECOND } from "../time.ts";

export class TimeoutError extends Error {
  constructor(timeoutMs: number) {
    super(`no response within ${Math.round(timeoutMs) / SECOND} s`);
  }
}

export interface Timeout extends Disposable {
  readonly signal: AbortSignal;
}

/**
 * Returns a signal that aborts with a `TimeoutError` after `timeoutMs`, or when `parentSignal` aborts. Declare it with
 * `using`, which clears the timer at the end of the scope; the timer of `AbortSignal.timeout` outlives it.
 */
export function createTimeout(timeoutMs: number, parentSignal?: AbortSignal): Timeout {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(new TimeoutError(timeoutMs)), timeoutMs);
  return {
    signal: parentSignal ? AbortSignal.any([parentSignal, controller.signal]) : controller.signal,
    [Symbol.dispose]: () => clearTimeout(timer),
  };
}
