// Validators for OpenStack responses. Callers treat an invalid value as unknown.

export const isNonNegativeNumber = (value: unknown): value is number =>
  typeof value === "number" && value >= 0 && value <= Number.MAX_SAFE_INTEGER;

export const isCount = (value: unknown): value is number =>
  isNonNegativeNumber(value) && Number.isInteger(value) && value < 2 ** 31;

export const filterStrings = (list: unknown): string[] =>
  Array.isArray(list) ? list.filter((item) => typeof item === "string") : [];

/** Returns the objects in `list`. Throws if `list` is not an array. */
export function requireObjectList<T>(list: readonly T[] | undefined, service: string, collection: string): T[] {
  if (!Array.isArray(list)) throw new Error(`the response of the ${service} service has no list of ${collection}`);
  return list.filter((item) => typeof item === "object" && item !== null);
}
