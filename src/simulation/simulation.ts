// A fork of the ledger to which the controllers' plans are applied immediately, for jobs that change a region.

import { getChangeSubject } from "../cache/change.ts";
import { MANAGED_AREAS } from "../config/settings.ts";
import { commitmentController } from "../controllers/commitment/controller.ts";
import { createControllers } from "../controllers/controllers.ts";
import type { FailoverController } from "../controllers/failover/controller.ts";
import type { Coverage } from "../controllers/failover/coverage.ts";
import type { ReconcileContext } from "../controllers/framework/plan.ts";
import { ControllerRunner, toQueueKey, type WorkItem } from "../controllers/framework/runner.ts";
import { repairController } from "../controllers/repair/controller.ts";
import { slotController } from "../controllers/slot/controller.ts";
import type { Host } from "../domain/host.ts";
import { getAuthorizedCache, type OpenStackCache, type ServerCache } from "../domain/openstack-cache.ts";
import { isConditionTrue } from "../domain/reservation.ts";
import { getReservationState } from "../ledger/reservation-state.ts";
import { forkContext, type SchedulingContext } from "../ledger/scheduling-context.ts";
import { createProtectionPredicate } from "../scheduler/evacuation.ts";
import { forEachInTask, type Task } from "../util/async/cooperative-tasks.ts";

/** Up to this many hosts, the planner runs on every event, as in production. With more hosts that is too slow. */
const MAX_SMALL_HOST_COUNT = 50;
/** A guard against livelock. The controllers normally converge after far fewer plans. */
const MAX_PLAN_COUNT = 100_000;

/** The state that a simulation shares with its forks. */
interface SharedSimulationState {
  readonly openstack: OpenStackCache | undefined;
  readonly zones: ReadonlySet<string | undefined>;
  readonly isSmall: boolean;
  readonly isProtected: (vm: string) => boolean;
  /** The accumulated computation cost: 1 for each decision, and more for each run of the planner. */
  cost: number;
}

export class Simulation {
  readonly context: SchedulingContext;
  /** The VMs that the planner could not protect when it last ran. */
  unprotected: Coverage["unprotected"] = [];
  /** The slots and hosts that have changed since the start. */
  readonly changedSlots: Set<string>;
  readonly changedHosts: Set<string>;
  private readonly queue = new Set<string>();
  private readonly runner: ControllerRunner;
  private readonly failover: FailoverController;
  /** Whether the failover controller is to run once the queue is empty. */
  private isPlannerDue = false;
  readonly shared: SharedSimulationState;

  private constructor(context: SchedulingContext, shared: SharedSimulationState, parent?: Simulation) {
    this.shared = shared;
    this.context = forkContext(context);
    this.changedSlots = new Set(parent?.changedSlots);
    this.changedHosts = new Set(parent?.changedHosts);
    this.unprotected = parent?.unprotected ?? [];
    const { ledger, settings } = this.context;
    const { all: controllers, failover } = createControllers({
      settings,
      openstack: shared.openstack,
      zones: shared.zones,
    });
    this.failover = failover;
    this.runner = new ControllerRunner({
      // A simulation must neither finish nor undo a booking that is in progress.
      controllers: controllers.filter((controller) => controller !== commitmentController),
      ledger,
      settings,
      enqueue: (item) => this.enqueue(item),
      parent: parent?.runner,
    });
    ledger.observers.add(this.runner.eventSource);
  }

  /** Forks `liveContext`, and runs the controllers for `zones` until they converge, without grace periods. */
  static *create(
    liveContext: SchedulingContext,
    openstack: OpenStackCache | undefined,
    zones: ReadonlySet<string | undefined>,
  ): Task<Simulation> {
    const { ledger, settings, now } = liveContext;
    const context = {
      ...liveContext,
      settings: { ...settings, reconcile: { ...settings.reconcile, manage: MANAGED_AREAS, repairGrace: 0 } },
    };
    const hosts = ledger.getHosts().filter(({ attributes }) => zones.has(attributes.zone));
    const isProtected = createProtectionPredicate(liveContext, getAuthorizedCache(openstack)?.servers);
    const simulation = new Simulation(context, {
      openstack: getAuthorizedCache(openstack),
      zones,
      isSmall: hosts.length <= MAX_SMALL_HOST_COUNT,
      isProtected,
      cost: 0,
    });
    // Slots that are waiting for capacity will take it as soon as a job frees some.
    yield* forEachInTask(ledger.getReservations(), (slot) => {
      if (slot.type === "hold" || !(slot.zone === undefined || zones.has(slot.zone))) return;
      const state = getReservationState(slot, ledger, now);
      if (state === "unplaced" || isConditionTrue(slot, "VMMisplaced"))
        simulation.queue.add(toQueueKey({ controller: slotController, key: slot.name }));
      if (state === "unbacked")
        simulation.queue.add(toQueueKey({ controller: repairController, key: slot.targetHost ?? "" }));
    });
    yield* simulation.runControllers({ withPlanner: true });
    return simulation;
  }

  get servers(): ServerCache | undefined {
    return this.shared.openstack?.servers;
  }

  fork(): Simulation {
    return new Simulation(this.context, this.shared, this);
  }

  /** Changes a Hypervisor, as its agent or an operator would. */
  updateHypervisor(name: string, getPatch: (hypervisor: Host) => Partial<Host>): void {
    const { ledger } = this.context;
    const hypervisor = ledger.getHypervisor(name);
    if (hypervisor) ledger.setHost(name, { ...hypervisor, ...getPatch(hypervisor) });
  }

  /** Runs the controllers until the queue is empty. Returns whether the planner ran. */
  *runControllers({ withPlanner }: { withPlanner: boolean }): Task<boolean> {
    const { runner, failover, queue, shared } = this;
    let hasPlannerRun = false;
    this.isPlannerDue ||= withPlanner;
    for (let planCount = 0; queue.size > 0 || this.isPlannerDue; planCount++, yield) {
      if (planCount > MAX_PLAN_COUNT) throw new Error(`the simulation did not converge within ${MAX_PLAN_COUNT} plans`);
      const [queueKey] = queue;
      if (queueKey !== undefined) {
        queue.delete(queueKey);
        yield* this.reconcile(runner.parseQueueKey(queueKey));
        continue;
      }
      [hasPlannerRun, this.isPlannerDue] = [true, false];
      if (!failover.isEnabled(this.context.settings)) continue;
      shared.cost += shared.isSmall ? 2 : 100;
      if (yield* this.reconcile({ controller: failover, key: "" })) this.isPlannerDue = true;
      this.unprotected = failover.coverage?.unprotected ?? [];
    }
    return hasPlannerRun;
  }

  private enqueue(item: WorkItem): void {
    const { controller, key } = item;
    if (controller === slotController) this.changedSlots.add(key);
    if (controller === repairController) this.changedHosts.add(key);
    if (controller === this.failover) this.isPlannerDue ||= this.shared.isSmall;
    else this.queue.add(toQueueKey(item));
  }

  /** Applies the item's plan to the fork. Returns whether it changed anything. */
  private *reconcile(item: WorkItem): Task<boolean> {
    const { ledger } = this.context;
    // In a large zone a planned slot lists thousands of VMs, and the failover controller locates those itself.
    const slot =
      item.controller === slotController && !this.shared.isSmall ? ledger.getReservation(item.key) : undefined;
    if (slot?.type === "failover" && slot.isPlanned) return false;
    const { writes } = yield* this.runner.reconcile(item, this.createReconcileContext());
    for (const write of writes) ledger.setReservation(getChangeSubject(write).name, write.after);
    return writes.length > 0;
  }

  private createReconcileContext(): ReconcileContext {
    const { context, servers } = this;
    const { openstack } = this.shared;
    return {
      ...context,
      servers,
      // Nova is unaware of simulated migrations, so server lookups never resolve.
      lookups: openstack && { ...openstack.createLookups(() => {}), getServer: () => ({ state: "waiting" }) },
      isOpenStackUnread: openstack?.isReady === false,
      hasPendingHoldWrites: false,
      getFirstSeenTime: () => context.now,
    };
  }
}
