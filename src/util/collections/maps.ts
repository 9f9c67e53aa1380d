export const EMPTY_MAP: ReadonlyMap<string, never> = new Map<string, never>();

/** Returns a copy of `map` in which `key` is set to `value`, or is deleted if `value` is `undefined`. */
export function withEntry<T>(map: ReadonlyMap<string, T>, key: string, value: T | undefined): ReadonlyMap<string, T> {
  const copy = new Map(map);
  if (value === undefined) copy.delete(key);
  else copy.set(key, value);
  return copy;
}
