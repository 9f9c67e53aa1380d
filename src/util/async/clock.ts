/** Time and timers. They are injected, so that tests and simulations can control them. */
export interface Clock {
  /** Wall-clock time, for values that are stored or compared with stored values. It can jump in either direction. */
  now(): number;
  /** Milliseconds since an arbitrary origin, for delays and grace periods. It never jumps. */
  monotonic(): number;
  /** Calls `callback` after `delayMs`. Returns a function that cancels the timer. */
  setTimer(delayMs: number, callback: () => void): () => void;
  /** Calls `callback` after the event loop has processed pending I/O. */
  defer(callback: () => void): void;
}

/** Node fires a longer timer immediately. Firing early is harmless, because callers check the time again. */
const MAX_TIMER_DELAY_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
  setTimer(delayMs, callback) {
    const timer = setTimeout(callback, Math.min(Math.max(Math.ceil(delayMs), 1), MAX_TIMER_DELAY_MS));
    return () => clearTimeout(timer);
  },
  defer: (callback) => void setImmediate(callback),
};

export const sleep = (clock: Clock, delayMs: number): Promise<void> =>
  new Promise((resolve) => clock.setTimer(delayMs, resolve));

/** Resolves after the event loop has processed pending I/O. */
export const yieldToEventLoop = (clock: Clock): Promise<void> => new Promise((resolve) => clock.defer(resolve));

/** Resolves when `promise` settles or after `timeoutMs`. It never rejects, and does not cancel the operation. */
export function waitWithTimeout(clock: Clock, timeoutMs: number, promise: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const cancelTimer = clock.setTimer(timeoutMs, resolve);
    const onSettled = (): void => {
      cancelTimer();
      resolve();
    };
    promise.then(onSettled, onSettled);
  });
}
