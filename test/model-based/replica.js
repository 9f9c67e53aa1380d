import { Replica } from "#berth/app/replica.ts";
import { ClientDisconnectedError } from "#berth/services/scheduling/request.ts";
import { getEmptyPeer, silentLogger } from "../support/test-cluster.js";
import { Connection } from "./connection.js";

const LEASE_DURATION_MS = 15_000;
const RENEW_DEADLINE_MS = 10_000;
const RENEW_INTERVAL_MS = 2000;

/** The clock of one process. It runs no task while the process is stalled, and `offsetMs` steps its wall time. */
class ProcessClock {
  offsetMs = 0;
  /** The tasks that became due during a stall; undefined while the process runs. */
  overdueTasks = undefined;

  constructor(globalClock, random) {
    Object.assign(this, { globalClock, random });
  }

  get isStalled() {
    return this.overdueTasks !== undefined;
  }

  now = () => this.globalClock.now() + this.offsetMs;
  monotonic = () => this.globalClock.monotonic();

  runTask(task) {
    if (this.isStalled) this.overdueTasks.push(task);
    else task();
  }

  setTimer(delayMs, task) {
    let isCancelled = false;
    const cancelTimer = this.globalClock.setTimer(delayMs, () => this.runTask(() => isCancelled || task()));
    return () => {
      cancelTimer();
      isCancelled = true;
    };
  }

  defer(task) {
    this.globalClock.defer(() => this.runTask(task));
  }

  sleep(delayMs) {
    return new Promise((resolve) => this.setTimer(delayMs, resolve));
  }

  stall() {
    this.overdueTasks ??= [];
  }

  /** Ends a stall. The overdue timers, requests and watch events run in random order. */
  resume() {
    const tasks = this.random.shuffleItems(this.overdueTasks ?? []);
    this.overdueTasks = undefined;
    for (const task of tasks) this.defer(task);
  }
}

/** Implements `Leadership` for one replica, on the shared `simulation.lease`. */
class SimulatedElection {
  leader = undefined;
  followers = [];
  renewedAt = -Infinity;

  constructor(replica, simulation) {
    Object.assign(this, { replica, simulation });
  }

  get isLeader() {
    return this.replica.clock.monotonic() - this.renewedAt < RENEW_DEADLINE_MS;
  }

  async start(getSelf, onChange) {
    const { replica, simulation } = this;
    const { lease, replicas } = simulation;
    const now = replica.clock.monotonic();
    if (!replica.connection.isCut) {
      if (lease.holder === replica || now - lease.renewedAt >= LEASE_DURATION_MS) {
        Object.assign(lease, { holder: replica, renewedAt: now });
        this.renewedAt = now;
      }
      this.leader = lease.holder === replica ? undefined : lease.holder;
      this.followers = replicas.filter((peer) => peer !== replica && peer !== lease.holder);
    }
    onChange();
    replica.clock.setTimer(RENEW_INTERVAL_MS, () => this.start(getSelf, onChange));
  }
}

/** A real `Replica` in a process that can be stalled, partitioned and killed. */
export class SimulatedProcess {
  isKilled = false;
  /** Whether messages to and from the other replicas are dropped. */
  isIsolated = false;

  constructor(simulation, settings) {
    const { store, clock, random, openstack } = simulation;
    this.simulation = simulation;
    this.clock = new ProcessClock(clock, random);
    this.connection = new Connection(store, this.clock, clock, random);
    const leadership = new SimulatedElection(this, simulation);
    // The shared `FakeOpenStack` has only one listener, so each process intercepts `subscribe`.
    const localOpenStack =
      openstack &&
      Object.assign(Object.create(openstack), { subscribe: (listener) => (this.onServersChange = listener) });
    this.replica = new Replica({
      backend: { store: this.connection, leadership },
      settings,
      clock: this.clock,
      random,
      log: silentLogger,
      createOpenStack: () => localOpenStack,
    });
  }

  start() {
    return this.replica.start(getEmptyPeer);
  }

  /** Like SIGKILL: the replica runs no shutdown code. */
  kill() {
    this.isKilled = true;
    this.clock.stall();
    this.connection.stop();
  }

  /**
   * Returns the `ForwardAttempt` for `schedulingRequest`. As over HTTP, the peer notices the disconnect after a timeout
   * only if the network still works.
   */
  createForwarder = (schedulingRequest) => (peer, attempt, timeoutMs) => {
    if (peer.isKilled) return Promise.reject(new Error("connection refused: the peer has been killed"));
    const { promise, resolve, reject } = Promise.withResolvers();
    const sendMessage = (recipient, onReceived) => {
      if (!this.isIsolated && !peer.isIsolated)
        recipient.clock.setTimer(this.simulation.random.nextInteger(5), onReceived);
    };
    let isDisconnected = false;
    const cancelTimeout = this.clock.setTimer(timeoutMs, () => {
      sendMessage(peer, () => (isDisconnected = true));
      reject(
        schedulingRequest.isClientDisconnected()
          ? new ClientDisconnectedError()
          : new Error(`the peer did not respond within ${timeoutMs} ms`),
      );
    });
    const sendResult = (result) =>
      sendMessage(this, () => {
        cancelTimeout();
        resolve(result);
      });
    sendMessage(peer, () =>
      peer.replica.localScheduler
        .runAttempt({ ...schedulingRequest, isClientDisconnected: () => isDisconnected }, attempt)
        .then(sendResult, (error) => {
          if (!(error instanceof ClientDisconnectedError)) this.simulation.failure ??= error;
        }),
    );
    return promise;
  };
}
