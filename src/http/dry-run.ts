import type { FastifyRequest } from "fastify";
import { ClientError } from "../util/errors.ts";
import { quoteValue } from "../util/text-format.ts";
import { isFromPeer } from "./peers.ts";

const DRY_RUN_PATTERN = /^dry[-_]?run$/i;

function getDryRunParameter({ query }: FastifyRequest): string {
  const [, value = "false"] = Object.entries(query as object).find(([key]) => DRY_RUN_PATTERN.test(key)) ?? [];
  return String(value);
}

/**
 * Returns the query parameter `dryRun`, or undefined if its value is not a boolean. Variants of the name and the value
 * are accepted, because a load test with `dry_run=1` must not fill a production region with holds.
 */
export function parseDryRun(request: FastifyRequest): boolean | undefined {
  const value = getDryRunParameter(request);
  return /^(true|false|1|0|)$/i.test(value) ? !/^(false|0)$/i.test(value) : undefined;
}

/** Like `parseDryRun`, but throws a ClientError if the value is not a boolean. */
export function parseDryRunOrThrow(request: FastifyRequest): boolean {
  const isDryRun = parseDryRun(request);
  if (isDryRun === undefined)
    throw new ClientError(`dryRun must be true or false, not ${quoteValue(getDryRunParameter(request))}`);
  return isDryRun;
}

/** Throws unless the query is empty or only has `dryRun`. Ignoring a misspelled one would apply a change. */
export function rejectOtherParameters({ query }: FastifyRequest): void {
  const keys = Object.keys(query as object);
  const unknownKey = keys.find((key) => !DRY_RUN_PATTERN.test(key));
  if (unknownKey !== undefined)
    throw new ClientError(`${quoteValue(unknownKey)} is not a known query parameter; the only one is dryRun`);
  if (keys.length > 1) throw new ClientError(`dryRun is given twice, as ${keys.join(" and ")}`);
}

/**
 * Whether an error response to `request` makes Nova bypass all reservations. A dry run does not come from Nova, and
 * the replica that forwarded a request handles its failure.
 */
export const isNovaRequest = (request: FastifyRequest): boolean =>
  request.routeOptions.config.createsHolds === true && !isFromPeer(request) && parseDryRun(request) === false;
