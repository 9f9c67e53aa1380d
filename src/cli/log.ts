// Logs JSON lines to standard output. If that cannot be written, lines are dropped and the process keeps running.
import { writeFile } from "node:fs";
import { Socket } from "node:net";
import pino, { type Logger } from "pino";

/** The buffer is flushed when it has this many characters, or after `FLUSH_DELAY_MS`. */
const FLUSH_THRESHOLD_CHARS = 8192;
const FLUSH_DELAY_MS = 100;
/** While a write is blocked, lines beyond this buffer size are dropped. */
const MAX_BUFFERED_CHARS = 4 * 2 ** 20;

/** Never blocks: Node.js writes to a pipe or a terminal from the event loop, and `writeFile` uses the thread pool. */
function writeToStdout(text: string, callback: (error?: Error | null) => void): void {
  if (process.stdout instanceof Socket) process.stdout.write(text, callback);
  else writeFile(1, text, callback);
}

/** Replaces pino's destination, which retries a full pipe indefinitely at exit, and throws when the disk is full. */
class LossyDestination {
  private bufferedLines: string[] = [];
  private bufferedCharCount = 0;
  private droppedLineCount = 0;
  private isWriting = false;
  private flushTimer: NodeJS.Timeout | undefined;
  private flushCallbacks: (() => void)[] = [];
  private readonly onRecovered: (droppedLineCount: number) => void;

  /** `onRecovered` is called after the first successful write that follows dropped lines. */
  constructor(onRecovered: (droppedLineCount: number) => void) {
    this.onRecovered = onRecovered;
  }

  write(line: string): void {
    if (this.bufferedCharCount >= MAX_BUFFERED_CHARS) {
      this.droppedLineCount++;
      return;
    }
    this.bufferedLines.push(line);
    this.bufferedCharCount += line.length;
    if (this.bufferedCharCount >= FLUSH_THRESHOLD_CHARS) this.flush();
    else this.flushTimer ??= setTimeout(() => this.flush(), FLUSH_DELAY_MS).unref();
  }

  /** Calls `callback` when the buffer is empty. That never happens if standard output stays blocked. */
  flush(callback?: () => void): void {
    if (callback) this.flushCallbacks.push(callback);
    if (this.isWriting) return;
    const lines = this.drainBuffer();
    if (lines.length === 0) {
      for (const flushCallback of this.flushCallbacks.splice(0)) flushCallback();
      return;
    }
    this.isWriting = true;
    writeToStdout(lines.join(""), (error) => {
      const { droppedLineCount } = this;
      this.droppedLineCount = error ? droppedLineCount + lines.length : 0;
      this.isWriting = false;
      // Empty the buffer first, so that the line that `onRecovered` logs is not dropped too.
      this.flush();
      if (!error && droppedLineCount > 0) this.onRecovered(droppedLineCount);
    });
  }

  /** Writes as much as possible without waiting, so that the last lines before a crash are not lost. */
  flushAtExit(): void {
    if (this.bufferedLines.length > 0) process.stdout.write(this.drainBuffer().join(""));
  }

  private drainBuffer(): string[] {
    clearTimeout(this.flushTimer);
    this.flushTimer = undefined;
    this.bufferedCharCount = 0;
    return this.bufferedLines.splice(0);
  }
}

/** After this call, an error on standard output no longer terminates the process. */
export function createLogger(level: string): Logger {
  process.stdout.removeAllListeners("error").on("error", () => {});
  // Writes to a terminal are blocking, so Ctrl-S would suspend Berth. Node.js has no public API to change that.
  (process.stdout as { _handle?: { setBlocking?(blocking: boolean): void } })._handle?.setBlocking?.(false);
  const destination = new LossyDestination((lineCount) => log.warn({ lines: lineCount }, "log lines were dropped"));
  process.on("exit", () => destination.flushAtExit());
  const log: Logger = pino(
    {
      level,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    destination,
  );
  return log;
}
