import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import type { Kind } from "../../manifests/kinds.ts";
import type { Backoff } from "../../util/async/backoff.ts";
import { getBackoffMs } from "../../util/async/backoff.ts";
import { SECOND } from "../../util/time.ts";
import type { StoreListener } from "../store.ts";
import type { KubeClient } from "./client.ts";
import { Reflector } from "./reflector.ts";
import { CUSTOM_RESOURCES } from "./resources.ts";

/** How long the watch may take to deliver one of this replica's writes. A longer lag causes a relist. */
const MAX_WATCH_LAG_MS = SECOND;
const BACKOFF: Backoff = { initialMs: 100, maxMs: 4 * SECOND };
/** The backoff is reset when the watches fail after running for longer than this. */
const BACKOFF_RESET_AFTER_MS = 10 * SECOND;
const MAX_CONCURRENT_REFRESHES = 8;

/** A pending call of `waitUntilDelivered`. */
interface DeliveryWaiter {
  isDelivered(): boolean;
  /** How many lists had started when the wait began. The completion of any later list ends the wait. */
  readonly listCount: number;
  resolve(): void;
}

class WatchLagError extends Error {
  constructor() {
    super(`the watch has not delivered a write within ${MAX_WATCH_LAG_MS / SECOND} s`);
  }
}

export interface SyncHandler extends Pick<StoreListener, "onChange" | "onSynced"> {
  /** A list or a watch has failed, and a relist follows. */
  onFailure(error: unknown): void;
}

/** Lists `kinds` in order, watches them, and relists all of them after any failure. */
export class Synchronizer {
  private readonly reflectors: ReadonlyMap<Kind, Reflector>;
  private readonly stopController = new AbortController();
  private readonly waiters = new Set<DeliveryWaiter>();
  private readonly limitRefreshes = pLimit(MAX_CONCURRENT_REFRESHES);
  /** Defined while the watches run. Aborting it causes a relist. */
  private watchController: AbortController | undefined;
  private watchStartedAt = Infinity;
  private listCount = 0;
  private readonly handler: SyncHandler;

  constructor(client: KubeClient, kinds: readonly Kind[], handler: SyncHandler) {
    this.handler = handler;
    const createReflector = (kind: Kind): Reflector =>
      new Reflector(client, CUSTOM_RESOURCES[kind], (name, manifest) => handler.onChange(kind, name, manifest));
    this.reflectors = new Map(kinds.map((kind) => [kind, createReflector(kind)]));
  }

  getReflector(kind: Kind): Reflector {
    const reflector = this.reflectors.get(kind);
    if (!reflector) throw new Error(`this Synchronizer does not watch the kind ${kind}`);
    return reflector;
  }

  /** Never rejects. A resumed watch does not signal when it has caught up, so every failure causes a relist. */
  async run(): Promise<void> {
    const { signal } = this.stopController;
    let failureCount = 0;
    while (!signal.aborted) {
      this.watchStartedAt = Infinity;
      try {
        await this.listAllKinds(signal);
        this.watchStartedAt = performance.now();
        await this.watchAllKinds();
      } catch (error) {
        if (signal.aborted) return;
        this.handler.onFailure(error);
        if (performance.now() - this.watchStartedAt > BACKOFF_RESET_AFTER_MS) failureCount = 0;
        // Skip the backoff: a request from Nova may be waiting for the relist, and the API server just accepted a
        // write.
        if (error instanceof WatchLagError) continue;
        const delayMs = getBackoffMs(BACKOFF, ++failureCount) * (0.5 + Math.random() / 2);
        await sleep(delayMs, undefined, { signal }).catch(() => {});
      }
    }
  }

  /** Aborts when the running watches end. Undefined during a list. */
  get watchSignal(): AbortSignal | undefined {
    return this.watchController?.signal;
  }

  stop(): void {
    this.stopController.abort();
    this.watchController?.abort();
  }

  /** Resolves once `isDelivered` is true after a watch event, or a list that started after this call has completed. */
  waitUntilDelivered(isDelivered: () => boolean): Promise<void> | undefined {
    if (this.watchController && isDelivered()) return undefined;
    const { promise, resolve } = Promise.withResolvers<void>();
    // The timer repeats, because a watch that started less than `MAX_WATCH_LAG_MS` ago does not count as lagging yet.
    const timer = setInterval(() => {
      if (performance.now() - this.watchStartedAt >= MAX_WATCH_LAG_MS) this.watchController?.abort(new WatchLagError());
    }, MAX_WATCH_LAG_MS).unref();
    const waiter: DeliveryWaiter = {
      isDelivered,
      listCount: this.listCount,
      resolve: () => {
        clearInterval(timer);
        this.waiters.delete(waiter);
        resolve();
      },
    };
    this.waiters.add(waiter);
    return promise;
  }

  /** Resolves when all kinds have been listed again. */
  async relist(cause: unknown): Promise<void> {
    this.watchController?.abort(cause);
    await this.waitUntilDelivered(() => false);
  }

  async refresh(kind: Kind, name: string): Promise<void> {
    const { watchController } = this;
    if (!watchController)
      throw new Error(`cannot refresh ${kind} ${name}: the view is behind until the next list completes`);
    await this.limitRefreshes(() => this.getReflector(kind).refresh(name, watchController.signal)).catch((error) => {
      watchController.abort(error);
      throw error;
    });
  }

  private async listAllKinds(signal: AbortSignal): Promise<void> {
    this.listCount++;
    for (const reflector of this.reflectors.values()) await reflector.list(signal);
  }

  private async watchAllKinds(): Promise<void> {
    const controller = new AbortController();
    setMaxListeners(0, controller.signal);
    this.watchController = controller;
    const resolveWaiters = (): void => {
      for (const waiter of this.waiters)
        if (waiter.listCount < this.listCount || waiter.isDelivered()) waiter.resolve();
    };
    try {
      this.handler.onSynced();
      resolveWaiters();
      await Promise.all(
        this.reflectors.values().map((reflector) => reflector.watch(controller.signal, resolveWaiters)),
      );
    } finally {
      this.watchController = undefined;
      controller.abort();
    }
  }
}
