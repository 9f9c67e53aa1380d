/** A report whose list items are computed during serialization, so that they are never all in memory at once. */
export type Lazy<T> = { readonly [K in keyof T]: T[K] extends readonly (infer Item)[] ? Iterable<Item> : T[K] };

/** Unlike the result of `Iterator.prototype.map`, this one can be iterated more than once. */
export const mapLazily = <T, U>(items: readonly T[], mapItem: (item: T) => U): Iterable<U> => ({
  *[Symbol.iterator]() {
    for (const item of items) yield mapItem(item);
  },
});
