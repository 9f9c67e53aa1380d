const SHARD_COUNT = 32;

/**
 * A map with UUID keys, sharded by their last character. A `Map` rehashes all its entries at once when it grows, which
 * with all servers of a region would block the event loop and delay Nova's requests.
 */
export class UuidMap<T> implements Iterable<[string, T]> {
  private readonly shards = Array.from({ length: SHARD_COUNT }, () => new Map<string, T>());

  get size(): number {
    return this.shards.reduce((sum, { size }) => sum + size, 0);
  }

  get(id: string): T | undefined {
    return this.getShard(id).get(id);
  }

  has(id: string): boolean {
    return this.getShard(id).has(id);
  }

  set(id: string, value: T): void {
    this.getShard(id).set(id, value);
  }

  delete(id: string): void {
    this.getShard(id).delete(id);
  }

  *values(): Generator<T> {
    for (const shard of this.shards) yield* shard.values();
  }

  *[Symbol.iterator](): Iterator<[string, T]> {
    for (const shard of this.shards) yield* shard;
  }

  private getShard(id: string): Map<string, T> {
    return this.shards[(id.charCodeAt(id.length - 1) || 0) % SHARD_COUNT] as Map<string, T>;
  }
}
