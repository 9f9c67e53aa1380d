/** How long a write waits for its own watch event before it forces a relist. */
const WATCH_TIMEOUT_MS = 1000;
const LIST_RETRY_DELAY_MS = 1000;
const LIST_ORDER = ["Reservation", "Hypervisor", "Commitment"];

/** Each write draws an integer below `WRITE_FAULT_RANGE`. The values in `WRITE_FAULTS` inject a fault. */
const WRITE_FAULT_RANGE = 40;
const WRITE_FAULTS = { requestLost: 0, responseLost: 1, concurrentWrite: 3 };

/** The watch of one kind. It preserves the order of events, and delays each by up to `maxLagMs`. */
class Watch {
  maxLagMs = 0;
  /** Undefined until the kind has been listed. */
  pendingEvents = undefined;
  /** The names of the objects that the listener has. */
  deliveredNames = new Set();
}

/**
 * One process's connection to the shared store. It implements `Store`. Writes are slow, conflict with other writers,
 * fail, or succeed with a lost response. The watches lag independently, and the connection can be cut.
 */
export class Connection {
  /** The number of writes in flight, by object name. */
  pendingWrites = new Map();
  /** Whether `WRITE_FAULTS` are injected. */
  injectsWriteFaults = true;
  isCut = false;
  extraLatencyMs = 0;
  watches = { Hypervisor: new Watch(), Reservation: new Watch(), Commitment: new Watch() };
  /** Identifies the running set of watches; undefined during a list. */
  watchSession = undefined;
  listCount = 0;
  deliveryWaiters = new Set();
  /** For each kind, the sequence number of the last stored change. */
  storedSequences = { Hypervisor: 0, Reservation: 0, Commitment: 0 };
  /** The sequence number of the last Reservation change that the listener has received. */
  deliveredSequence = 0;
  /** For each object that `refresh` has read, the sequence number up to which its watch events are obsolete. */
  refreshedSequences = new Map();

  /** `clock` belongs to the process, and runs no timer while the process is stalled. `globalClock` never stalls. */
  constructor(store, clock, globalClock, random) {
    Object.assign(this, { store, clock, globalClock, random });
  }

  start(listener) {
    this.listener = listener;
    this.store.watchers.add(this.onStoreChange);
    void this.listAll({ isImmediate: true });
  }

  stop() {
    this.isCut = true;
    this.store.watchers.delete(this.onStoreChange);
  }

  cut() {
    this.isCut = true;
    this.clock.defer(() => this.restartWatches());
  }

  recordEvent() {}

  onStoreChange = (kind, name, manifest) => {
    const sequence = ++this.storedSequences[kind];
    const { pendingEvents, maxLagMs } = this.watches[kind];
    if (!pendingEvents) return;
    const delayMs = this.random.nextInteger(maxLagMs);
    pendingEvents.push({ name, manifest, sequence, dueAt: this.globalClock.time + delayMs });
    if (delayMs > 0 || this.clock.isStalled) this.clock.setTimer(delayMs, () => this.deliverDueEvents(kind));
    else this.deliverDueEvents(kind);
  };

  deliverDueEvents(kind) {
    const watch = this.watches[kind];
    while (this.watchSession && !this.isCut && watch.pendingEvents[0]?.dueAt <= this.globalClock.time) {
      const { name, manifest, sequence } = watch.pendingEvents.shift();
      if (kind === "Reservation") this.deliveredSequence = sequence;
      if (kind === "Reservation" || sequence > (this.refreshedSequences.get(name) ?? 0))
        this.deliverChange(kind, name, manifest);
      this.notifyWaiters();
    }
  }

  deliverChange(kind, name, manifest) {
    this.watches[kind].deliveredNames[manifest ? "add" : "delete"](name);
    this.listener.onChange(kind, name, manifest);
  }

  notifyWaiters() {
    for (const waiter of this.deliveryWaiters) {
      if (waiter.listCount < this.listCount || waiter.sequence <= this.deliveredSequence) waiter.onDelivered();
    }
  }

  restartWatches() {
    if (!this.watchSession) return;
    this.watchSession = undefined;
    this.listener.onStale(0);
    void this.listAll();
  }

  async listAll({ isImmediate = false } = {}) {
    for (const watch of Object.values(this.watches)) watch.pendingEvents = undefined;
    for (const kind of LIST_ORDER) {
      if (!isImmediate) await this.clock.sleep(this.random.nextInteger(300) + this.extraLatencyMs);
      if (this.isCut) return void this.clock.setTimer(LIST_RETRY_DELAY_MS, () => this.listAll());
      const watch = this.watches[kind];
      const manifests = this.store.list(kind);
      watch.pendingEvents = [];
      if (kind === "Reservation") {
        this.deliveredSequence = this.storedSequences.Reservation;
        this.listCount++;
      }
      for (const name of new Set(manifests.keys()).union(watch.deliveredNames))
        this.deliverChange(kind, name, manifests.get(name));
    }
    this.watchSession = Symbol();
    this.refreshedSequences.clear();
    this.listener.onCommitmentSyncState("synced");
    this.listener.onSynced();
    this.notifyWaiters();
    for (const kind of LIST_ORDER) this.deliverDueEvents(kind);
  }

  async refresh(kind, name) {
    const { watchSession } = this;
    await this.clock.sleep(this.random.nextInteger(60) + this.extraLatencyMs);
    if (this.isCut || watchSession !== this.watchSession)
      throw new Error(`cannot refresh ${kind} ${name}: the watch was interrupted`);
    this.deliverAhead(kind, name);
  }

  deliverAhead(kind, name) {
    this.refreshedSequences.set(name, this.storedSequences[kind]);
    this.deliverChange(kind, name, this.store.list(kind).get(name));
  }

  create(kind, manifest) {
    return this.sendWrite(kind, manifest.metadata.name, () => this.store.create(kind, manifest));
  }

  patch(kind, name, ...args) {
    return this.sendWrite(kind, name, () => this.store.patch(kind, name, ...args));
  }

  remove(kind, name, version) {
    return this.sendWrite(kind, name, () => this.store.remove(kind, name, version));
  }

  async sendWrite(kind, name, applyWrite) {
    const fault = this.injectsWriteFaults ? this.random.nextInteger(WRITE_FAULT_RANGE) : undefined;
    this.pendingWrites.set(name, (this.pendingWrites.get(name) ?? 0) + 1);
    try {
      const isRequestLost = this.isCut || fault === WRITE_FAULTS.requestLost;
      // `globalClock`, because a request that has been sent is applied even if the process stalls or dies meanwhile.
      await this.globalClock.sleep(this.random.nextInteger(60) + this.extraLatencyMs);
      const existing = this.store.list(kind).get(name);
      if (fault === WRITE_FAULTS.concurrentWrite && existing) this.store.put(existing);
      const response = isRequestLost ? undefined : applyWrite();
      response?.catch(() => {});
      const sequence = this.storedSequences.Reservation;
      await new Promise((resolve) => this.clock.defer(resolve));
      if (isRequestLost || this.isCut || fault === WRITE_FAULTS.responseLost)
        throw new Error(`the write of ${name} failed: the request or the response was lost`);
      const result = await response;
      if (kind === "Commitment" && this.watchSession) this.deliverAhead(kind, name);
      else if (!this.watchSession || sequence > this.deliveredSequence) await this.waitUntilDelivered(sequence);
      return result;
    } finally {
      if (this.pendingWrites.get(name) > 1) this.pendingWrites.set(name, this.pendingWrites.get(name) - 1);
      else this.pendingWrites.delete(name);
    }
  }

  waitUntilDelivered(sequence) {
    const { promise, resolve } = Promise.withResolvers();
    const cancelTimeout = this.clock.setTimer(WATCH_TIMEOUT_MS, () => this.restartWatches());
    const waiter = {
      sequence,
      listCount: this.listCount,
      onDelivered: () => {
        cancelTimeout();
        this.deliveryWaiters.delete(waiter);
        resolve();
      },
    };
    this.deliveryWaiters.add(waiter);
    return promise;
  }
}
