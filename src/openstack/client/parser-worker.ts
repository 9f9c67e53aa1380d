// A worker thread that parses one large response. With 10,000 hosts, the main thread would delay Nova's requests.
import { parentPort, workerData } from "node:worker_threads";
import { RESPONSE_PARSERS, type ResponseParserName } from "./response-parsers.ts";

const { name, body } = workerData as { name: ResponseParserName; body: Blob };
parentPort?.postMessage(RESPONSE_PARSERS[name](await body.text()));
