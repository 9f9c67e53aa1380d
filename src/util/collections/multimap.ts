import { ForkableMap } from "./forkable-map.ts";
import { EMPTY_MAP } from "./maps.ts";

const NO_VALUES: readonly never[] = [];

/** A forkable map from many keys to a few values each, such as from a VM to the hosts that report it. */
export class Multimap {
  private readonly lists: ForkableMap<readonly string[]>;

  constructor(lists = new ForkableMap<readonly string[]>()) {
    this.lists = lists;
  }

  get size(): number {
    return this.lists.size;
  }

  keys(): string[] {
    return this.lists.keys();
  }

  get(key: string | undefined): readonly string[] {
    return (key !== undefined && this.lists.get(key)) || NO_VALUES;
  }

  set(key: string | undefined, value: string, isPresent: boolean): void {
    const list = this.get(key);
    if (key === undefined || list.includes(value) === isPresent) return;
    const updatedList = isPresent ? list.concat(value) : list.filter((other) => other !== value);
    this.lists.set(key, updatedList.length > 0 ? updatedList : undefined);
  }

  fork(): Multimap {
    return new Multimap(this.lists.fork());
  }
}

/** A forkable map from a key to a multiset of values, such as from a project to its slots' hosts. */
export class CountingMultimap {
  private readonly counts: ForkableMap<Map<string, number>>;

  constructor(counts = new ForkableMap<Map<string, number>>()) {
    this.counts = counts;
  }

  keys(): string[] {
    return this.counts.keys();
  }

  get(key: string | undefined): ReadonlyMap<string, number> {
    return (key !== undefined && this.counts.get(key)) || EMPTY_MAP;
  }

  add(key: string | undefined, value: string | undefined, delta: 1 | -1): void {
    if (key === undefined || value === undefined) return;
    const counts = this.counts.getEditable(key, (shared) => new Map(shared));
    const count = (counts.get(value) ?? 0) + delta;
    if (count > 0) counts.set(value, count);
    else counts.delete(value);
    if (counts.size === 0) this.counts.set(key, undefined);
  }

  fork(): CountingMultimap {
    return new CountingMultimap(this.counts.fork());
  }
}
