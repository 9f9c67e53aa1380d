import type { FastifyInstance } from "fastify";
import { ClientError } from "../util/errors.ts";

export const MAX_BODY_BYTES = 16 * 2 ** 20;

/** A body within `MAX_BODY_BYTES` can still need gigabytes to parse. One up to this size cannot, and is not scanned. */
const MAX_UNSCANNED_BYTES = 2 * 2 ** 20;
const MAX_VALUE_COUNT = 1_200_000;
const MAX_DEPTH = 100;
const [QUOTE, BACKSLASH, COMMA, OPEN_BRACE, CLOSE_BRACE] = [0x22, 0x5c, 0x2c, 0x7b, 0x7d];
/** Setting this bit maps `[` to `{` and `]` to `}`. */
const BRACE_BIT = 0x20;

/** Enforces `MAX_DEPTH` and `MAX_VALUE_COUNT` without parsing the JSON. */
function checkJsonLimits(bytes: Buffer): void {
  let [depth, valueCount] = [0, 0];
  for (let index = 0; index < bytes.length; index++) {
    const byte = bytes[index] as number;
    if (byte === QUOTE) {
      for (index++; index < bytes.length && bytes[index] !== QUOTE; index++) if (bytes[index] === BACKSLASH) index++;
    } else if ((byte | BRACE_BIT) === CLOSE_BRACE) {
      depth--;
    } else if (byte === COMMA || (byte | BRACE_BIT) === OPEN_BRACE) {
      if (byte !== COMMA && ++depth > MAX_DEPTH)
        throw new ClientError(`the body's JSON exceeds the maximum nesting depth of ${MAX_DEPTH}`);
      if (++valueCount > MAX_VALUE_COUNT)
        throw new ClientError(`the body's JSON has more than ${MAX_VALUE_COUNT} values`, 413);
    }
  }
}

export function parseJsonBody(bytes: Buffer, sourceName = "the body"): unknown {
  if (bytes.length > MAX_UNSCANNED_BYTES) checkJsonLimits(bytes);
  try {
    // `trimStart` also removes a byte-order mark.
    return JSON.parse(bytes.toString().trimStart());
  } catch (error) {
    // The message of `JSON.parse` quotes the body, which may contain passwords.
    const position = /at position (\d+)/.exec((error as Error).message)?.[1];
    throw new ClientError(
      `${sourceName} is not JSON in UTF-8${position ? `: syntax error at position ${position}` : ""}`,
    );
  }
}

/** Parses every body as JSON, regardless of its content type. */
export function acceptJsonBodies(app: FastifyInstance): void {
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "buffer" }, async (_: unknown, bytes: Buffer) => parseJsonBody(bytes));
  app.addHook("onRequest", (request, _reply, done) => {
    // Fastify would respond with 415 to a malformed content type.
    if (request.method === "POST" || request.method === "PUT") request.headers["content-type"] = "application/json";
    else delete request.headers["content-type"];
    done();
  });
}
