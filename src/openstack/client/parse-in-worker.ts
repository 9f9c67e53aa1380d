import { once } from "node:events";
import { extname } from "node:path";
import { Worker } from "node:worker_threads";
import { RESPONSE_PARSERS, type ResponseParserName } from "./response-parsers.ts";

/** Parsing this many bytes takes about as long as starting a worker does. */
const MAX_MAIN_THREAD_BYTES = 2 ** 18;

/** Returns a parser for `Session.get` that parses a large, region-wide response in a worker thread. */
export function createOffThreadParser<N extends ResponseParserName>(
  name: N,
): (body: Blob) => Promise<ReturnType<(typeof RESPONSE_PARSERS)[N]>> {
  return async (body) => {
    if (body.size <= MAX_MAIN_THREAD_BYTES) return RESPONSE_PARSERS[name](await body.text());
    const worker = new Worker(new URL(`parser-worker${extname(import.meta.filename)}`, import.meta.url), {
      workerData: { name, body },
      execArgv: [],
    });
    const [result] = await once(worker, "message");
    return result;
  };
}
