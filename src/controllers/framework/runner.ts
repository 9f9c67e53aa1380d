import type { Settings } from "../../config/settings.ts";
import type { Ledger } from "../../ledger/ledger.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { forEachInTask } from "../../util/async/cooperative-tasks.ts";
import type { Controller } from "./controller.ts";
import { debounceCommitmentWrites, NO_KEYS } from "./controller.ts";
import { EventSource } from "./event-source.ts";
import type { Plan, ReconcileContext, WakeCondition } from "./plan.ts";
import { EMPTY_PLAN } from "./plan.ts";

/** A controller and one of its keys. A queue holds it as `CONTROLLER/KEY`. */
export interface WorkItem {
  readonly controller: Controller;
  readonly key: string;
}

export const toQueueKey = ({ controller, key }: WorkItem): string => `${controller.name}/${key}`;

export interface RunnerOptions {
  readonly controllers: readonly Controller[];
  readonly ledger: Ledger;
  readonly settings: Settings;
  enqueue(item: WorkItem, debounceMs?: number): void;
  /** The runner of the ledger from which `ledger` was forked. Its wake conditions are copied. */
  readonly parent?: ControllerRunner;
}

/**
 * The part of the reconcile loop that the live manager and a simulation share: it routes events to controllers, runs
 * them, and re-enqueues an item when one of its wake conditions holds. The caller owns the queue, and applies the plans.
 */
export class ControllerRunner {
  readonly eventSource: EventSource;
  /** Its keys are host names. It enqueues the items that wait for a change of that host, and writes nothing. */
  readonly wakeController: Controller = {
    name: "wake",
    isEnabled: () => true,
    getDebounceMs: debounceCommitmentWrites,
    mapEvent: (event, ledger) => {
      if (this.wakeConditions.size === 0) return NO_KEYS;
      if (event.type === "capacity") return [event.host];
      return event.type === "server" ? ledger.getReportingHosts(event.id) : NO_KEYS;
    },
    reconcile: (host, context) => this.wakeWaitingItems(host, context),
  };
  private readonly controllers: readonly Controller[];
  private readonly enqueue: RunnerOptions["enqueue"];
  /** By queue key. */
  private readonly wakeConditions: Map<string, readonly WakeCondition[]>;

  constructor({ controllers, ledger, settings, enqueue, parent }: RunnerOptions) {
    this.controllers = [this.wakeController, ...controllers.filter((controller) => controller.isEnabled(settings))];
    this.enqueue = enqueue;
    this.wakeConditions = new Map(parent?.wakeConditions);
    this.eventSource = new EventSource(ledger, (event) => {
      for (const controller of this.controllers)
        for (const key of controller.mapEvent(event, ledger))
          enqueue({ controller, key }, controller.getDebounceMs?.(event));
    });
  }

  /** The inverse of `toQueueKey`. */
  parseQueueKey(queueKey: string): WorkItem {
    const separatorIndex = queueKey.indexOf("/");
    const name = queueKey.slice(0, separatorIndex);
    const controller = this.controllers.find((candidate) => candidate.name === name);
    if (!controller) throw new Error(`queue key "${queueKey}" names no enabled controller`);
    return { controller, key: queueKey.slice(separatorIndex + 1) };
  }

  *reconcile(item: WorkItem, context: ReconcileContext): Task<Plan> {
    const plan = yield* item.controller.reconcile(item.key, context);
    if (plan.wakeConditions?.length) this.wakeConditions.set(toQueueKey(item), plan.wakeConditions);
    else this.wakeConditions.delete(toQueueKey(item));
    return plan;
  }

  reset(): void {
    this.wakeConditions.clear();
    for (const controller of this.controllers) controller.reset?.();
  }

  private *wakeWaitingItems(host: string, context: SchedulingContext): Task<Plan> {
    for (const [queueKey, conditions] of [...this.wakeConditions]) {
      let isMet = false;
      yield* forEachInTask(conditions, (condition) => (isMet ||= condition(host, context)));
      const item = isMet ? this.parseQueueKey(queueKey) : undefined;
      if (item) this.enqueue(item, item.controller.getDebounceMs?.(undefined));
      yield;
    }
    return EMPTY_PLAN;
  }
}
