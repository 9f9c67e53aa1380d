// JSON merge patches (RFC 7386), the form of every change that Berth writes.
import { isDeepStrictEqual } from "node:util";
import type { JsonObject } from "./json.ts";
import { isObject } from "./json.ts";

const getOwnProperty = (object: JsonObject, key: string): unknown =>
  Object.hasOwn(object, key) ? object[key] : undefined;

/** Returns the minimal patch that turns `before` into `after`, or `undefined` if they are equal. */
export function createMergePatch(before: JsonObject, after: JsonObject): JsonObject | undefined {
  const entries: [string, unknown][] = [];
  for (const [key, value] of Object.entries(after)) {
    const previousValue = getOwnProperty(before, key);
    if (value === previousValue || value === undefined) continue;
    if (isObject(previousValue) && isObject(value)) {
      const nestedPatch = createMergePatch(previousValue, value);
      if (nestedPatch) entries.push([key, nestedPatch]);
    } else if (!isDeepStrictEqual(previousValue, value)) {
      entries.push([key, value]);
    }
  }
  for (const key of Object.keys(before))
    if (before[key] !== undefined && getOwnProperty(after, key) === undefined) entries.push([key, null]);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** Does not mutate `target`. */
export function applyMergePatch(target: unknown, patch: JsonObject): JsonObject {
  const result: JsonObject = isObject(target) ? { ...target } : {};
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete result[key];
    else if (value !== undefined) result[key] = isObject(value) ? applyMergePatch(result[key], value) : value;
  }
  return result;
}
