import type { Logger } from "pino";
import type { ClusterCache } from "../../cache/cluster-cache.ts";
import type { Settings } from "../../config/settings.ts";
import type { OpenStackCache } from "../../domain/openstack-cache.ts";
import { getAuthorizedCache } from "../../domain/openstack-cache.ts";
import { ConflictError } from "../../store/store.ts";
import type { Clock } from "../../util/async/clock.ts";
import type { CooperativeScheduler, Task } from "../../util/async/cooperative-tasks.ts";
import { WorkQueue } from "../../util/async/work-queue.ts";
import { getErrorMessage } from "../../util/errors.ts";
import { SECOND } from "../../util/time.ts";
import type { Applier } from "./applier.ts";
import type { Controller } from "./controller.ts";
import type { Plan } from "./plan.ts";
import type { WorkItem } from "./runner.ts";
import { ControllerRunner, toQueueKey } from "./runner.ts";

/** A batched controller collects the events of at least this long into one run. */
const MIN_BATCH_DELAY_MS = SECOND / 2;
/** Cannot collide with a controller's queue key, because it contains no slash. */
const RESYNC_KEY = "resync";

export interface ControllerManagerDependencies {
  readonly controllers: readonly Controller[];
  readonly cache: ClusterCache;
  readonly applier: Applier;
  readonly settings: Settings;
  readonly clock: Clock;
  readonly taskScheduler: CooperativeScheduler;
  readonly openstack: OpenStackCache | undefined;
  readonly log: Logger;
  isLeader(): boolean;
  onReconciled(controllerName: string, result: "unchanged" | "changed" | "conflict" | "error"): void;
  onDequeued(seconds: number): void;
}

/** A plan, and the wall time for which it was computed. */
interface TimedPlan {
  readonly plan: Plan;
  readonly now: number;
}

class StoppedError extends Error {}

/** The live reconcile loop: it queues the controllers' keys, and applies their plans. It runs only on a synced leader. */
export class ControllerManager {
  private readonly deps: ControllerManagerDependencies;
  private readonly queue: WorkQueue;
  private readonly runner: ControllerRunner;
  /** By queue key: each `fact` that the last plan passed to `getFirstSeenTime`, with its first monotonic time. */
  private readonly firstSeenTimes = new Map<string, Map<string, number>>();
  /** For each serial controller that is reconciling a key, the queue keys that wait for it. */
  private readonly parkedKeys = new Map<Controller, Set<string>>();
  /** For each serial controller, the queue key and the error of its last failure other than a conflict. */
  private readonly lastFailures = new Map<Controller, { queueKey: string; error: unknown }>();
  /** No batched controller runs before this monotonic time. */
  private nextBatchAt = 0;
  /** Defined while the loop runs. Aborting it cancels the plans that are being computed. */
  private abortController: AbortController | undefined;

  constructor(deps: ControllerManagerDependencies) {
    this.deps = deps;
    const { controllers, cache, settings, clock, openstack } = deps;
    this.queue = new WorkQueue({
      clock,
      concurrency: 8,
      maxBackoffMs: 30 * SECOND,
      processKey: (queueKey, waitMs) => this.processKey(queueKey, waitMs),
      onFailure: (queueKey, error, attemptCount) => this.reportFailure(queueKey, error, attemptCount),
    });
    this.runner = new ControllerRunner({
      controllers,
      ledger: cache.ledger,
      settings,
      enqueue: (item, debounceMs) => this.enqueue(item, debounceMs),
    });
    cache.on("syncStateChanged", () => this.startOrStop());
    openstack?.subscribe((servers) => this.runner.eventSource.onServersChange(servers));
  }

  get queueDepth(): number {
    return this.queue.depth;
  }

  /** Starts or stops the loop, as leadership and the cache now allow. Grace periods restart with each start. */
  startOrStop(): void {
    const isActive = this.mayWrite() && this.deps.settings.reconcile.manage.length > 0;
    if (isActive === (this.abortController !== undefined)) return;
    this.abortController?.abort(new StoppedError());
    this.abortController = isActive ? new AbortController() : undefined;
    this.deps.cache.ledger.observers[isActive ? "add" : "delete"](this.runner.eventSource);
    this.queue.clear();
    this.firstSeenTimes.clear();
    this.runner.reset();
    if (isActive) this.queue.add(RESYNC_KEY);
  }

  mayWrite(): boolean {
    return this.deps.isLeader() && this.deps.cache.isSynced;
  }

  /** Returns the error with which `item`, of a serial controller, has just failed, if it has. */
  getLastError(item: WorkItem): unknown {
    const failure = this.lastFailures.get(item.controller);
    return failure?.queueKey === toQueueKey(item) ? failure.error : undefined;
  }

  enqueue(item: WorkItem, debounceMs = 0): void {
    if (!this.abortController) return;
    const delayMs = item.controller.isBatched
      ? Math.max(MIN_BATCH_DELAY_MS, this.nextBatchAt - this.deps.clock.monotonic())
      : debounceMs;
    if (delayMs > 0) this.queue.addAfter(toQueueKey(item), delayMs);
    else this.queue.add(toQueueKey(item));
  }

  private processKey(queueKey: string, waitMs: number): Promise<void> | undefined {
    this.startOrStop();
    if (!this.abortController) return undefined;
    const { signal } = this.abortController;
    if (queueKey === RESYNC_KEY)
      return this.deps.taskScheduler.run(this.runner.eventSource.resync(), signal) ?? undefined;
    const item = this.runner.parseQueueKey(queueKey);
    if (item.controller !== this.runner.wakeController) this.deps.onDequeued(waitMs / SECOND);
    if (!item.controller.isSerial) return this.reconcileItem(item, queueKey, signal);
    const parkedKeys = this.parkedKeys.get(item.controller);
    return parkedKeys ? void parkedKeys.add(queueKey) : this.reconcileSerially(item, queueKey, signal);
  }

  /** A parked key does not occupy one of the queue's workers. */
  private async reconcileSerially(item: WorkItem, queueKey: string, signal: AbortSignal): Promise<void> {
    const parkedKeys = new Set<string>();
    this.parkedKeys.set(item.controller, parkedKeys);
    try {
      await this.reconcileItem(item, queueKey, signal);
      if (this.lastFailures.get(item.controller)?.queueKey === queueKey) this.lastFailures.delete(item.controller);
    } catch (error) {
      if (!(error instanceof ConflictError)) this.lastFailures.set(item.controller, { queueKey, error });
      throw error;
    } finally {
      this.parkedKeys.delete(item.controller);
      for (const parkedKey of parkedKeys) this.queue.add(parkedKey);
    }
  }

  private reconcileItem(item: WorkItem, queueKey: string, signal: AbortSignal): Promise<void> | undefined {
    const result = this.deps.taskScheduler.run(this.computePlan(item, queueKey), signal);
    return result instanceof Promise
      ? result.then((timedPlan) => this.applyPlan(item, queueKey, timedPlan))
      : this.applyPlan(item, queueKey, result);
  }

  private *computePlan(item: WorkItem, queueKey: string): Task<TimedPlan> {
    const { cache, clock, settings } = this.deps;
    const openstack = getAuthorizedCache(this.deps.openstack);
    const [previousTimes, currentTimes] = [this.firstSeenTimes.get(queueKey), new Map<string, number>()];
    const [now, startedAt] = [clock.now(), clock.monotonic()];
    const plan = yield* this.runner.reconcile(item, {
      ledger: cache.ledger,
      settings,
      now,
      hasPendingHoldWrites: cache.assumedHoldCount > 0,
      servers: openstack?.servers,
      isOpenStackUnread: openstack?.isReady === false,
      lookups: openstack?.createLookups(() => this.enqueue(item)),
      getFirstSeenTime(fact) {
        const firstSeenAt = previousTimes?.get(fact) ?? startedAt;
        currentTimes.set(fact, firstSeenAt);
        return now - (startedAt - firstSeenAt);
      },
    });
    if (currentTimes.size > 0) this.firstSeenTimes.set(queueKey, currentTimes);
    else this.firstSeenTimes.delete(queueKey);
    // Limit batched controllers to a third of the elapsed time, regardless of the region's size.
    if (item.controller.isBatched) this.nextBatchAt = clock.monotonic() + 2 * (clock.monotonic() - startedAt);
    return { plan, now };
  }

  private applyPlan({ controller }: WorkItem, queueKey: string, { plan, now }: TimedPlan): Promise<void> | undefined {
    if (controller === this.runner.wakeController) return undefined;
    const { applier, onReconciled } = this.deps;
    this.queue.addAfter(queueKey, (plan.requeueAt ?? Infinity) - now);
    if (plan.writes.length === 0 && !plan.commitmentWrite) return void onReconciled(controller.name, "unchanged");
    return applier
      .apply(plan, () => this.mayWrite())
      .then(() => {
        onReconciled(controller.name, "changed");
        if (plan.hasNextStep) this.queue.add(queueKey);
      });
  }

  private reportFailure(queueKey: string, error: unknown, attemptCount: number): void {
    if (error instanceof StoppedError) return;
    const isConflict = error instanceof ConflictError;
    this.deps.onReconciled(queueKey.split("/", 1)[0] as string, isConflict ? "conflict" : "error");
    this.deps.log[isConflict && attemptCount < 8 ? "debug" : "warn"](
      { key: queueKey, attempts: attemptCount, cause: getErrorMessage(error) },
      "reconciling failed",
    );
  }
}
