/** The previous values of the keys that changed between one fork of a map and the next. */
interface UndoLog<V> {
  readonly previousValues: Map<string, V | undefined>;
  next: UndoLog<V> | undefined;
}

/** The state with which a fork reads its parent as of the time of the fork. */
interface ForkOrigin<V extends object> {
  readonly parent: ForkableMap<V>;
  /** The log that the parent currently appends to. */
  log: UndoLog<V>;
  /** The merged entries of the parent's closed logs. */
  readonly previousValues: Map<string, V | undefined>;
  /** Garbage-collected together with the fork, which notifies the parent through `forkRegistry`. */
  readonly token: object;
}

const forkRegistry = new FinalizationRegistry<() => void>((onCollected) => onCollected());

/**
 * A map that can be forked in constant time. A fork and its parent never see each other's later changes, and a fork
 * uses memory only for the keys that change in either. It needs no disposal: the parent stops logging its changes once
 * all its forks have been garbage-collected.
 */
export class ForkableMap<V extends object> {
  /** In a fork, only the entries that the fork changed; `undefined` marks a deletion. */
  private readonly localEntries = new Map<string, V | undefined>();
  private origin: ForkOrigin<V> | undefined;
  private log: UndoLog<V> | undefined;
  private forkCount = 0;
  private entryCount = 0;

  get size(): number {
    return this.entryCount;
  }

  get(key: string): V | undefined {
    const { localEntries, origin } = this;
    if (!origin || (localEntries.size > 0 && localEntries.has(key))) return localEntries.get(key);
    if (origin.log.next) mergeClosedLogs(origin);
    const { previousValues, log } = origin;
    if (previousValues.size > 0 && previousValues.has(key)) return previousValues.get(key);
    return log.previousValues.size > 0 && log.previousValues.has(key)
      ? log.previousValues.get(key)
      : origin.parent.get(key);
  }

  /** A `value` of `undefined` deletes the key. */
  set(key: string, value: V | undefined): void {
    const previousValue = this.get(key);
    this.log?.previousValues.getOrInsert(key, previousValue);
    this.entryCount += Number(value !== undefined) - Number(previousValue !== undefined);
    if (value === undefined && !this.origin) this.localEntries.delete(key);
    else this.localEntries.set(key, value);
  }

  /** Returns a value that is safe to mutate. If it is missing or shared with a fork, `copyValue` creates it first. */
  getEditable(key: string, copyValue: (shared: V | undefined) => V): V {
    const localValue = this.localEntries.get(key);
    if (localValue && (!this.log || this.log.previousValues.has(key))) return localValue;
    const value = copyValue(this.get(key));
    this.set(key, value);
    return value;
  }

  keys(): string[] {
    const { localEntries, origin } = this;
    if (!origin) return [...localEntries.keys()];
    mergeClosedLogs(origin);
    const changedKeys = new Set([
      ...localEntries.keys(),
      ...origin.previousValues.keys(),
      ...origin.log.previousValues.keys(),
    ]);
    const inheritedKeys = origin.parent.keys().filter((key) => !changedKeys.delete(key) || this.get(key));
    return inheritedKeys.concat([...changedKeys].filter((key) => this.get(key)));
  }

  values(): V[] {
    return (this.origin ? this.keys().map((key) => this.get(key)) : [...this.localEntries.values()]) as V[];
  }

  fork(): ForkableMap<V> {
    if (!this.log || this.log.previousValues.size > 0) {
      const next = { previousValues: new Map(), next: undefined };
      if (this.log) this.log.next = next;
      this.log = next;
    }
    const fork = new ForkableMap<V>();
    fork.entryCount = this.entryCount;
    fork.origin = { parent: this, log: this.log, previousValues: new Map(), token: {} };
    this.forkCount++;
    forkRegistry.register(fork.origin.token, this.onForkCollected);
    return fork;
  }

  private readonly onForkCollected = (): void => {
    if (--this.forkCount === 0) this.log = undefined;
  };
}

/** Merges the parent's closed logs into one, so that reads from a long-lived fork are as fast as from a new one. */
function mergeClosedLogs<V extends object>(origin: ForkOrigin<V>): void {
  for (; origin.log.next; origin.log = origin.log.next) {
    for (const [key, value] of origin.log.previousValues) origin.previousValues.getOrInsert(key, value);
  }
}
