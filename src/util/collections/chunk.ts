export const CHUNK_SIZE = 500;

/** Splits `items` lazily into arrays that are small enough to process within one time slice. */
export function* chunk<T>(items: Iterable<T>): Generator<T[]> {
  let batch: T[] = [];
  for (const item of items) {
    if (batch.push(item) < CHUNK_SIZE) continue;
    yield batch;
    batch = [];
  }
  if (batch.length > 0) yield batch;
}
