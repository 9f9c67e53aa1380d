// Response descriptions for the OpenAPI document.
import { type TSchema, Type } from "typebox";
import { ErrorResponse } from "../api/schemas.ts";
import { QueueFullError } from "../util/async/background-queue.ts";

export const describeErrorResponse = (description: string, error: string): object => ({
  ...ErrorResponse,
  description,
  examples: [{ error }],
});

/** Returns `schema.response` for a route that responds through `ReportSender`. */
export const describeReportResponses = (schema: TSchema, example: unknown): Record<string, object> => ({
  200: {
    description: "The report; with `Accept: text/plain`, as a table.",
    content: {
      "application/json": { schema: { ...schema, examples: [example] } },
      "text/plain": { schema: Type.String() },
    },
  },
  429: describeErrorResponse(
    "Too many reports or drills are waiting. `Retry-After` says when to try again.",
    new QueueFullError().message,
  ),
  "4xx": describeErrorResponse(
    "Bad input, or no token.",
    "the token is missing or wrong; send it as a Bearer token or as the Basic password",
  ),
});
