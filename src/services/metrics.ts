import { Counter, Histogram, Registry } from "prom-client";
import { CHECK_RESULTS } from "../cache/hold-writer.ts";
import { HOLD_OUTCOMES } from "../controllers/framework/plan.ts";
import { INTENTS } from "../domain/request.ts";

export const BYPASS_CAUSES = [
  "bad_request",
  "unauthorized",
  "bare_metal",
  "not_synced",
  "too_slow",
  "internal",
] as const;

/**
 * A replica's counters and histograms. Series that alerts use are initialized to zero, because Prometheus' `increase`
 * ignores the first sample of a series.
 */
export class Metrics {
  readonly registry = new Registry();

  readonly requestDuration = new Histogram({
    name: "berth_request_duration_seconds",
    help: "Time from the start of a scheduling call to the end of its answer.",
    buckets: [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10],
    registers: [this.registry],
  });
  readonly responses = this.createCounter(
    "answers",
    "Answers that were decided here, without dry runs.",
    "intent",
    "outcome",
  );
  readonly rejections = this.createCounter("rejections", "Hosts that a filter took out of an answer.", "filter");
  readonly bypasses = this.createCounter(
    "bypasses",
    "Scheduling calls whose answer Nova ignores, bypassing all reservations.",
    "cause",
  );
  readonly slotsNotOffered = this.createCounter(
    "slot_not_offered",
    "Requests whose slot is on a host that Nova did not offer.",
    "type",
  );
  readonly unknownZoneHosts = this.createCounter(
    "unknown_zone_hosts",
    "KVM hosts that were passed through without protection, because no Hypervisor is in the request's zone.",
  );
  readonly forwards = this.createCounter(
    "forwards",
    "Scheduling calls that were passed to the leader, by what came of it.",
    "result",
  );
  readonly handovers = this.createCounter(
    "handovers",
    "Scheduling calls that were passed to a follower, because no replica before it could store.",
    "result",
  );
  readonly holdChecks = this.createCounter(
    "hold_checks",
    "Attempts to store an answer's holds and check them in the store's order.",
    "result",
  );
  readonly unpersistedResponses = this.createCounter(
    "answers_from_memory",
    "Answers that were given while no replica could store a hold.",
  );
  readonly holdsEnded = this.createCounter("holds_ended", "Holds that the reconciler ended.", "outcome");
  readonly reconciles = this.createCounter("reconciles", "Plans that the reconciler made.", "kind", "result");
  readonly openStackRequests = this.createCounter(
    "openstack_calls",
    "Calls to Nova, Placement and Keystone.",
    "service",
    "result",
  );
  readonly reconcileDelay = new Histogram({
    name: "berth_reconcile_delay_seconds",
    help: "Time that work waited in the reconciler's queue.",
    buckets: [0.001, 0.01, 0.1, 1, 10, 60],
    registers: [this.registry],
  });

  readonly comparisons = this.createCounter(
    "comparisons",
    "In the shadow: calls by how Berth's answer compares.",
    "result",
  );
  /** The monotonic time of the most recent bypass, by cause. */
  readonly lastBypassTimes = new Map<(typeof BYPASS_CAUSES)[number], number>();

  constructor() {
    for (const cause of BYPASS_CAUSES) this.bypasses.inc({ cause }, 0);
    for (const outcome of HOLD_OUTCOMES) this.holdsEnded.inc({ outcome }, 0);
    for (const intent of INTENTS)
      for (const outcome of ["placed", "refused", "foreign"]) this.responses.inc({ intent, outcome }, 0);
    for (const type of ["committed", "failover"]) this.slotsNotOffered.inc({ type }, 0);
    for (const result of ["answered", "declined", "failed"])
      for (const counter of [this.forwards, this.handovers]) counter.inc({ result }, 0);
    for (const result of CHECK_RESULTS) this.holdChecks.inc({ result }, 0);
    this.rejections.inc({ filter: "error" }, 0);
  }

  private createCounter<L extends string>(name: string, help: string, ...labelNames: L[]): Counter<L> {
    return new Counter({ name: `berth_${name}_total`, help, labelNames, registers: [this.registry] });
  }
}
