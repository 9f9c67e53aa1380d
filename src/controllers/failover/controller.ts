import { createFailureCountLookup, hasProtectedFlavors } from "../../config/failover-policy.ts";
import type { Settings } from "../../config/settings.ts";
import { isSameAvailability } from "../../domain/host.ts";
import type { OpenStackCache } from "../../domain/openstack-cache.ts";
import { getAuthorizedCache } from "../../domain/openstack-cache.ts";
import type { Ledger } from "../../ledger/ledger.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import type { Controller, ControllerEvent } from "../framework/controller.ts";
import { NO_KEYS } from "../framework/controller.ts";
import type { Plan, ReconcileContext } from "../framework/plan.ts";
import { EMPTY_PLAN } from "../framework/plan.ts";
import type { Coverage } from "./coverage.ts";
import { planFailover } from "./planner.ts";

/** The controller has one key, because each run plans all of its zones. */
const REGION_KEYS = [""];

export interface FailoverControllerOptions {
  readonly settings: Settings;
  readonly openstack: OpenStackCache | undefined;
  /** The zones to plan. Default: all. */
  readonly zones?: ReadonlySet<string | undefined>;
}

export class FailoverController implements Controller {
  readonly name = "planner";
  readonly isBatched = true;
  private readonly options: FailoverControllerOptions;
  private readonly getFailureCount: (flavor: string) => number;
  private lastCoverage: Coverage | undefined;

  constructor(options: FailoverControllerOptions) {
    this.options = options;
    this.getFailureCount = createFailureCountLookup(options.settings);
  }

  /** The result of the last run. Undefined while the controller does not run on this replica. */
  get coverage(): Coverage | undefined {
    return getAuthorizedCache(this.options.openstack) && this.lastCoverage;
  }

  isEnabled(settings: Settings): boolean {
    return (
      settings.reconcile.manage.includes("failover") &&
      this.options.openstack !== undefined &&
      hasProtectedFlavors(settings)
    );
  }

  mapEvent(event: ControllerEvent, ledger: Ledger): Iterable<string> {
    return this.affectsPlan(event, ledger) ? REGION_KEYS : NO_KEYS;
  }

  *reconcile(_key: string, context: ReconcileContext): Task<Plan> {
    if (!context.servers || context.isOpenStackUnread) {
      this.reset();
      return EMPTY_PLAN;
    }
    const { coverage, ...plan } = yield* planFailover(context, context.servers, this.options.zones);
    this.lastCoverage = coverage;
    return plan;
  }

  reset(): void {
    this.lastCoverage = undefined;
  }

  private affectsPlan(event: ControllerEvent, ledger: Ledger): boolean {
    switch (event.type) {
      case "host": {
        const { name, before, after } = event;
        const isEquivalent =
          isSameAvailability(before, after) &&
          before?.attributes === after?.attributes &&
          before?.provider === after?.provider;
        return !isEquivalent || ledger.getSlotsOnHost(name).some(({ type }) => type === "failover");
      }
      case "vm":
        return this.needsProtection(event.id);
      case "server":
        return this.needsProtection(event.id) || ledger.getSlotsByVm(event.id).length > 0;
      case "slot":
        return event.slot.type === "failover";
      case "openstack-polled":
        return this.coverage === undefined;
      default:
        return event.type === "resynced";
    }
  }

  private needsProtection(vm: string): boolean {
    const server = this.options.openstack?.servers.getServer(vm);
    return server !== undefined && this.getFailureCount(server.flavor.name) > 0;
  }
}
