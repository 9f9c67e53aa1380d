import { randomInt } from "node:crypto";
import { EventEmitter } from "node:events";
import type { Logger } from "pino";
import { ClusterCache } from "../cache/cluster-cache.ts";
import { HoldWriter } from "../cache/hold-writer.ts";
import type { Settings } from "../config/settings.ts";
import { createControllers } from "../controllers/controllers.ts";
import type { FailoverController } from "../controllers/failover/controller.ts";
import { Applier } from "../controllers/framework/applier.ts";
import { ControllerManager } from "../controllers/framework/manager.ts";
import type { OpenStackCache } from "../domain/openstack-cache.ts";
import type { VmRequest } from "../domain/request.ts";
import type { Hold } from "../domain/reservation.ts";
import { History } from "../history/history.ts";
import { RefusalArchive } from "../history/refusal-archive.ts";
import { Ledger } from "../ledger/ledger.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { CommitmentService } from "../services/commitments/commitment-service.ts";
import { Metrics } from "../services/metrics.ts";
import { DecisionRecorder } from "../services/scheduling/recorder.ts";
import { ReplicaRouter } from "../services/scheduling/replica-router.ts";
import { LocalScheduler } from "../services/scheduling/schedule-attempt.ts";
import { Shadow } from "../services/scheduling/shadow.ts";
import type { Leadership, Peer } from "../store/leadership.ts";
import { type Clock, waitWithTimeout } from "../util/async/clock.ts";
import { type CooperativeScheduler, getCooperativeScheduler } from "../util/async/cooperative-tasks.ts";
import { Random } from "../util/random.ts";
import { SECOND } from "../util/time.ts";
import type { Backend } from "./backends/backend.ts";

const SHUTDOWN_FLUSH_TIMEOUT_MS = 5 * SECOND;

export type OpenStackFactory = (deps: {
  readonly cache: ClusterCache;
  readonly leadership: Leadership;
  readonly metrics: Metrics;
  readonly clock: Clock;
  readonly log: Logger;
  readonly isShadow: boolean;
}) => OpenStackCache | undefined;

export interface ReplicaOptions {
  readonly backend: Backend;
  readonly createOpenStack?: OpenStackFactory;
  readonly settings: Settings;
  readonly clock: Clock;
  readonly log: Logger;
  readonly random?: Random;
  /** With `--shadow`, Berth only compares its decisions with the incumbent's, and persists nothing. */
  readonly isShadow?: boolean;
}

/** The composition root of one replica: the cache, the scheduler and the controllers. It does not depend on HTTP. */
export class Replica extends EventEmitter<{ holdCreated: [request: VmRequest, hold: Hold] }> {
  readonly metrics = new Metrics();
  readonly ledger: Ledger;
  readonly cache: ClusterCache;
  readonly controllerManager: ControllerManager;
  readonly history: History;
  readonly openstack: OpenStackCache | undefined;
  readonly leadership: Leadership;
  readonly settings: Settings;
  readonly clock: Clock;
  readonly taskScheduler: CooperativeScheduler;
  readonly log: Logger;
  /** On the monotonic clock. */
  readonly startedAt: number;
  readonly holdWriter: HoldWriter;
  readonly localScheduler: LocalScheduler;
  readonly router: ReplicaRouter;
  readonly commitments: CommitmentService;
  readonly shadow: Shadow | undefined;
  readonly refusalArchive: RefusalArchive | undefined;
  readonly failoverController: FailoverController;
  private readonly preflight: Backend["preflight"];
  private hasJoinedElection = false;
  private isStopping = false;

  constructor({
    backend,
    createOpenStack,
    settings,
    clock,
    log,
    isShadow = false,
    random = new Random(randomInt(2 ** 32)),
  }: ReplicaOptions) {
    super();
    const { metrics } = this;
    const { store, leadership, refusalStore, preflight } = backend;
    this.leadership = leadership;
    this.settings = settings;
    this.clock = clock;
    this.taskScheduler = getCooperativeScheduler(clock);
    this.log = log;
    this.startedAt = clock.monotonic();
    this.preflight = preflight;
    this.ledger = new Ledger(settings.hosts.headroom);
    this.cache = new ClusterCache(this.ledger, store, clock, log);
    this.history = new History(settings.history.size);
    this.holdWriter = new HoldWriter(this.cache, clock, log);
    this.openstack = createOpenStack?.({ cache: this.cache, leadership, metrics, clock, log, isShadow });
    this.refusalArchive = refusalStore && new RefusalArchive(refusalStore, this);
    const { cache, holdWriter, taskScheduler } = this;
    const getContext = (): SchedulingContext => this.getContext();
    const recorder = new DecisionRecorder(this.history, metrics, log, (request, hold) =>
      this.emit("holdCreated", request, hold),
    );
    this.localScheduler = new LocalScheduler({
      cache,
      holdWriter,
      recorder,
      clock,
      random,
      getContext,
      onHoldChecked: (result) => metrics.holdChecks.inc({ result }),
    });
    this.router = new ReplicaRouter({
      localScheduler: this.localScheduler,
      leadership,
      cache,
      holdWriter,
      metrics,
      clock,
      random,
    });
    const controllers = createControllers({ settings, openstack: this.openstack });
    this.failoverController = controllers.failover;
    this.controllerManager = new ControllerManager({
      controllers: controllers.all,
      cache,
      applier: new Applier({
        cache,
        holdWriter,
        taskScheduler,
        log,
        getContext,
        onHoldEnded: (outcome) => metrics.holdsEnded.inc({ outcome }),
      }),
      taskScheduler,
      settings,
      clock,
      openstack: this.openstack,
      log,
      isLeader: () => leadership.isLeader && !this.isStopping,
      onReconciled: (kind, result) => metrics.reconciles.inc({ kind, result }),
      onDequeued: (seconds) => metrics.reconcileDelay.observe(seconds),
    });
    const { controllerManager } = this;
    this.commitments = new CommitmentService({
      cache,
      controllerManager,
      taskScheduler,
      clock,
      openstack: this.openstack,
      getContext,
    });
    this.shadow = isShadow ? new Shadow({ recorder, metrics, clock, getContext }) : undefined;
  }

  /** Whether the initial cache sync and the first round of leader election have completed. */
  get isReady(): boolean {
    return this.cache.hasSynced && this.hasJoinedElection;
  }

  getContext(): SchedulingContext {
    return { ledger: this.ledger, settings: this.settings, now: this.clock.now() };
  }

  async start(getSelf: () => Peer): Promise<void> {
    await this.preflight?.();
    this.cache.on("syncStateChanged", () => {
      if (!this.cache.isSynced) return;
      this.log.info({ hosts: this.ledger.getHostNames().length }, "the view is current");
      this.openstack?.start();
    });
    this.cache.store.start(this.cache);
    await this.leadership.start(getSelf, () => this.controllerManager.startOrStop());
    this.hasJoinedElection = true;
  }

  /** Flushes pending writes before it releases leadership, so that the next leader sees every hold. */
  async stop(): Promise<void> {
    this.isStopping = true;
    this.controllerManager.startOrStop();
    this.openstack?.stop();
    this.shadow?.stop();
    await Promise.all([
      this.holdWriter.close(SHUTDOWN_FLUSH_TIMEOUT_MS),
      this.refusalArchive && waitWithTimeout(this.clock, SHUTDOWN_FLUSH_TIMEOUT_MS, this.refusalArchive.flush()),
    ]);
    if (this.holdWriter.pendingCount > 0)
      this.log.error({ holds: this.holdWriter.pendingCount }, "stopping with holds that are not stored");
    await this.leadership.stop();
    this.cache.store.stop();
  }
}
