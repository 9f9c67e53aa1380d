// Parses quantities and times as users type them and as Berth prints them. Manifests use the stricter Kubernetes
// syntax: see quantity.ts.

import { ClientError } from "../util/errors.ts";
import { quoteValue } from "../util/text-format.ts";
import { parseDuration, SECOND } from "../util/time.ts";
import { normalizeUserQuantity, parseQuantity } from "./quantity.ts";
import { MIN_MEMORY_BYTES } from "./reservation.ts";
import type { ResourceName } from "./resources.ts";

/** Throws a ClientError, with an example of a valid value, if `input` is invalid or has an implausible unit. */
export function parseUserAmount(input: string | number, resource: ResourceName, field: string = resource): number {
  const quantity = normalizeUserQuantity(String(input).trim(), resource);
  const example = resource === "cpu" ? "4, or 4 vCPU" : "16Gi, or 16 GiB";
  if (resource === "cpu" && /\d *([KMGTP]|[kmgtp](ib?|b)|[kgtp])\w*$/.test(quantity))
    throw new ClientError(`${field} ${quoteValue(input)} has a unit of memory; write it like ${example}`);
  const amount = parseQuantity(quantity, resource);
  if (!amount)
    throw new ClientError(`${field} must be a positive quantity such as ${example}, not ${quoteValue(input)}`);
  if (resource === "memory" && amount < MIN_MEMORY_BYTES)
    throw new ClientError(
      `${field} ${quoteValue(input)} is less than 64 MiB, so its unit is probably missing; write it like ${example}`,
    );
  return amount;
}

const TIME_PATTERN = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|UTC|[+-]\d\d:?\d\d)?)?$/i;

/** Returns epoch milliseconds, in whole seconds. A date without a time is midnight UTC. Ambiguous input is rejected. */
export function parseUserTime(input: string, field: string): number {
  const [, date, time, timeZone] = TIME_PATTERN.exec(input.trim()) ?? [];
  if (date === undefined)
    throw new ClientError(
      `${field} must be written year first, such as 2030-01-31 or 2030-01-31T12:00Z, not ${quoteValue(input)}`,
    );
  if (time && !timeZone)
    throw new ClientError(`${field} ${quoteValue(input)} has no time zone; add Z for UTC, or an offset such as +01:00`);
  const timestamp = Date.parse(`${date}T${time ?? "00:00"}${(timeZone ?? "Z").toUpperCase().replace("UTC", "Z")}`);
  // `Date.parse` rolls 30 February over into March. `Temporal` does not, but it rejects the time 24:00.
  if (Number.isNaN(timestamp) || !new Date(date).toISOString().startsWith(date))
    throw new ClientError(`${field} ${quoteValue(input)} is a date or time that does not exist`);
  // RFC 3339 has no other years, and an offset can move a time out of them.
  const year = new Date(timestamp).getUTCFullYear();
  if (year < 0 || year > 9999)
    throw new ClientError(`${field} ${quoteValue(input)} is in the year ${year} in UTC; the last is 9999`);
  return Math.floor(timestamp / SECOND) * SECOND;
}

/** Parses a time, or a duration before `now` such as `90m` or `2d`. */
export function parseUserPastTime(input: string, field: string, now: number): number {
  const durationMs = parseDuration(input.replaceAll(" ", "").replace(/^(\d+)d/, (_, days) => `${days * 24}h`));
  if (durationMs !== undefined) return now - durationMs;
  if (!/^\s*\d+[-/.]\d+[-/.]/.test(input))
    throw new ClientError(
      `${field} must be a duration such as 90m or 2d, or a date such as 2030-01-31, not ${quoteValue(input)}`,
    );
  return parseUserTime(input, field);
}
