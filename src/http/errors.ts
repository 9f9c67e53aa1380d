import type { FastifyError, FastifyReply, FastifyRequest, FastifySchemaValidationError } from "fastify";
import { InsufficientCapacityError } from "../services/commitments/commitment-service.ts";
import { QueueFullError, RETRY_AFTER_SECONDS } from "../util/async/background-queue.ts";
import { ClientError } from "../util/errors.ts";
import { isNovaRequest } from "./dry-run.ts";
import { MAX_BODY_BYTES } from "./json-body.ts";

const MAX_FIELD_NAME_LENGTH = 40;

/** Names the first invalid field and its constraint. The value is omitted, because Nova's body contains secrets. */
export function createValidationError([error]: FastifySchemaValidationError[], requestPart: string): ClientError {
  const { instancePath = "", keyword, message = "is not valid", params = {} } = error ?? {};
  const path = instancePath.split("/").slice(1);
  const formatPath = (...suffix: unknown[]): string => [...path, ...suffix].join(".") || `the ${requestPart}`;
  if (params.missingProperty) return new ClientError(`${formatPath(params.missingProperty)} is missing`);
  if (params.additionalProperty) {
    const fieldName = String(params.additionalProperty).slice(0, MAX_FIELD_NAME_LENGTH);
    return new ClientError(`${formatPath(fieldName)} is not a known field`);
  }
  if (Array.isArray(params.allowedValues))
    return new ClientError(`${formatPath()} must be one of ${params.allowedValues.join(", ")}`);
  if (keyword === "type")
    return new ClientError(`${formatPath()} must be a JSON ${String(params.type).replaceAll(",", " or ")}`);
  return new ClientError(`${formatPath()} ${message}`);
}

/** Returns the status and message of the response. The details of an internal error go only to the log. */
function describeError(error: FastifyError | ClientError): { status: number; message: string } {
  if (error instanceof ClientError) return { status: error.statusCode, message: error.message };
  const status = error.statusCode ?? 500;
  if (status === 413) return { status, message: `the body is larger than ${MAX_BODY_BYTES / 2 ** 20} MiB` };
  return status < 500
    ? { status, message: error.message }
    : { status: 500, message: "internal error; see Berth's log" };
}

export function handleError(error: FastifyError, request: FastifyRequest, reply: FastifyReply): FastifyReply {
  const { log } = request.server.replica;
  const { status, message } = describeError(error);
  const route = request.routeOptions.url;
  if (status === 500) log.error({ route, err: error }, "a request failed");
  else if (isNovaRequest(request)) log.warn({ route, status, cause: message }, "Nova will bypass all reservations");
  if (error instanceof QueueFullError) reply.header("retry-after", RETRY_AFTER_SECONDS);
  // Closing the connection while the client is still sending would lose this response, so keep it open. The unread
  // remainder of the body is discarded.
  return reply
    .removeHeader("connection")
    .code(status)
    .send({ error: message, ...(error instanceof InsufficientCapacityError && { fit: error.fittingCount }) });
}
