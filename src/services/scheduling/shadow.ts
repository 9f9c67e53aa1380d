// `--shadow`: the incumbent scheduler responds to Nova, and Berth compares that response with its own decision.

import { toAmount } from "../../api/amount.ts";
import { type ComparisonReport, DIFFERENCE_KINDS } from "../../api/job-schemas.ts";
import { buildSimulatedHoldName } from "../../domain/object-names.ts";
import type { HostCandidates, VmRequest } from "../../domain/request.ts";
import { type Hold, hasEnded } from "../../domain/reservation.ts";
import { RESOURCE_NAMES } from "../../domain/resources.ts";
import type { Candidate } from "../../ledger/candidate.ts";
import { getEligibleSlots } from "../../ledger/credit.ts";
import { getShortfall } from "../../ledger/fit.ts";
import { isSlotUsage, type ReservationUsage } from "../../ledger/reservation-usage.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { createCandidateResolver } from "../../scheduler/candidates.ts";
import { decidePlacement } from "../../scheduler/decide.ts";
import { type Decision, getTopHosts } from "../../scheduler/decision.ts";
import { capacityFilter } from "../../scheduler/filters/capacity.ts";
import { createHold, getEarlierBatchHolds, getFailedBatchHolds, getReplacedHolds } from "../../scheduler/holds.ts";
import { getRefusalReason } from "../../scheduler/rejections.ts";
import type { Clock } from "../../util/async/clock.ts";
import { formatCount } from "../../util/text-format.ts";
import { SECOND, toTimestamp } from "../../util/time.ts";
import type { Metrics } from "../metrics.ts";
import type { DecisionRecorder } from "./recorder.ts";

const MAX_EXAMPLES_PER_KIND = 10;
const SWEEP_INTERVAL_MS = 2 * SECOND;

type DifferenceExample = ComparisonReport["examples"][number];
/** These are keys of the response schema, and the values of the metric label `result`. */
type ComparisonResult = Exclude<keyof ComparisonReport, "since" | "calls" | "examples">;

interface ShadowDependencies {
  readonly recorder: DecisionRecorder;
  readonly metrics: Metrics;
  readonly clock: Clock;
  getContext(): SchedulingContext;
}

/** Whether the VM fits on `candidate` only by using a slot that it is not eligible for. */
function usesReservedCapacity(candidate: Candidate, request: VmRequest): boolean {
  const { limit, usage } = candidate;
  const shortfall = getShortfall(limit, request.demand);
  const eligibleSlots = getEligibleSlots(usage, request);
  const isBlockingSlot = (reservationUsage: ReservationUsage): boolean =>
    isSlotUsage(reservationUsage) &&
    !eligibleSlots.includes(reservationUsage) &&
    RESOURCE_NAMES.some((resource) => shortfall?.[resource] && reservationUsage.blocked[resource] > 0);
  return candidate.host.capacity !== undefined && usage.reservationUsages.some(isBlockingSlot);
}

function getRejectionReason({ filterResults }: Decision, host: string): string | undefined {
  for (const { filter, check, rejected } of filterResults) {
    const candidate = rejected.find(({ name }) => name === host);
    if (candidate) return `Berth rejects ${host} (${filter}: ${check.explain(candidate)})`;
  }
  return undefined;
}

export class Shadow {
  private readonly startedAt: number;
  private readonly resultCounts: Record<ComparisonResult, number> = {
    sameFirstHost: 0,
    refusedByBoth: 0,
    otherFirstHost: 0,
    refusedOnlyByBerth: 0,
    refusedOnlyByOther: 0,
    intoReservedRoom: 0,
    notCompared: 0,
  };
  private comparedCount = 0;
  private readonly examplesByKind = new Map<DifferenceExample["kind"], DifferenceExample[]>();
  /** These holds exist only in the ledger, and are never persisted. */
  private readonly simulatedHolds = new Map<string, Hold>();
  private cancelSweep: (() => void) | undefined;
  private readonly deps: ShadowDependencies;

  constructor(deps: ShadowDependencies) {
    this.deps = deps;
    this.startedAt = deps.clock.now();
  }

  get report(): ComparisonReport {
    const examples = DIFFERENCE_KINDS.flatMap((kind) => this.examplesByKind.get(kind) ?? []);
    return { since: toTimestamp(this.startedAt), calls: this.comparedCount, ...this.resultCounts, examples };
  }

  countResult(result: ComparisonResult): void {
    this.resultCounts[result]++;
    this.deps.metrics.comparisons.inc({ result });
  }

  /** `incumbentHosts` is the incumbent's response. If it is undefined, Nova uses the order of `hostCandidates`. */
  observeRequest(
    request: VmRequest,
    hostCandidates: HostCandidates,
    incumbentHosts: readonly string[] | undefined,
  ): void {
    const context = this.deps.getContext();
    // A batch's request for alternates places no VM.
    if (request.batch?.isForAlternates ?? getEarlierBatchHolds(request, "", context).length > 0) return;
    const decision = decidePlacement(request, hostCandidates, context);
    this.deps.recorder.recordDecision(
      { request, hostCandidates, mode: "hold", isClientDisconnected: () => false },
      decision,
      { heldHosts: [], createdHolds: [], isUnpersisted: false },
      context,
    );
    const selectedHost = (incumbentHosts ?? hostCandidates.hosts)[0]?.toLowerCase();
    const hostState = selectedHost === undefined ? undefined : context.ledger.getHostState(selectedHost);
    const candidate = hostState && createCandidateResolver(request, context)(hostState);
    if (incumbentHosts) this.compareDecision(decision, selectedHost, candidate);
    else this.countResult("notCompared");
    if (request.intent === "rebuild") return;
    const replacedHolds =
      selectedHost === undefined && request.batch
        ? getFailedBatchHolds(request, context)
        : getReplacedHolds(request, Infinity, context);
    for (const { name } of replacedHolds) this.removeHold(name);
    if (candidate)
      this.addHold(
        createHold(`${buildSimulatedHoldName(request.vm)} on ${candidate.name}`, request, candidate, context),
      );
  }

  stop(): void {
    this.cancelSweep?.();
  }

  /** `candidate` is that of `incumbentHost`, if the ledger has the host. */
  private compareDecision(
    decision: Decision,
    incumbentHost: string | undefined,
    candidate: Candidate | undefined,
  ): void {
    const { request } = decision;
    const berthHost = (getTopHosts(decision, 1)[0]?.name ?? decision.unmanagedHosts[0])?.toLowerCase();
    const recordDifference = (kind: DifferenceExample["kind"], reason: string): void => {
      this.countResult(kind);
      const example: DifferenceExample = {
        kind,
        time: toTimestamp(this.deps.clock.now()),
        vm: request.vm,
        project: request.project,
        size: toAmount(request.demand),
        berth: berthHost,
        other: incumbentHost,
        reason,
      };
      this.examplesByKind.set(
        kind,
        [example, ...(this.examplesByKind.get(kind) ?? [])].slice(0, MAX_EXAMPLES_PER_KIND),
      );
    };
    this.comparedCount++;
    if (berthHost === incumbentHost) this.countResult(berthHost === undefined ? "refusedByBoth" : "sameFirstHost");
    else if (incumbentHost === undefined)
      recordDifference(
        "refusedOnlyByOther",
        `Berth accepts ${formatCount(decision.accepted.length + decision.unmanagedHosts.length, "host")}`,
      );
    else if (berthHost === undefined)
      recordDifference("refusedOnlyByBerth", getRejectionReason(decision, incumbentHost) ?? getRefusalReason(decision));
    else
      recordDifference(
        "otherFirstHost",
        getRejectionReason(decision, incumbentHost) ??
          `Berth accepts ${incumbentHost} too, and ranks ${berthHost} higher`,
      );
    if (candidate && request.intent !== "rebuild" && usesReservedCapacity(candidate, request))
      recordDifference(
        "intoReservedRoom",
        capacityFilter.prepare(request, this.deps.getContext())?.explain(candidate) ?? "",
      );
  }

  private addHold(hold: Hold): void {
    this.simulatedHolds.set(hold.name, hold);
    this.deps.getContext().ledger.setReservation(hold.name, hold);
    this.cancelSweep ??= this.scheduleSweep();
  }

  private removeHold(name: string): void {
    if (this.simulatedHolds.delete(name)) this.deps.getContext().ledger.setReservation(name, undefined);
  }

  private scheduleSweep(): () => void {
    return this.deps.clock.setTimer(SWEEP_INTERVAL_MS, () => this.sweepHolds());
  }

  /** A landed hold that draws on a slot stays until it expires, because no controller adds its VM to the slot. */
  private sweepHolds(): void {
    const { ledger, now } = this.deps.getContext();
    for (const hold of this.simulatedHolds.values()) {
      const { name, vm = "", targetHost, sourceHosts, slot } = hold;
      const isOnOtherHost = ledger
        .getReportingHosts(vm)
        .some((host) => host !== targetHost && !sourceHosts.includes(host));
      const hasStoredHold = ledger.getHoldsByVm(vm).some((other) => !this.simulatedHolds.has(other.name));
      if (hasEnded(hold, now) || isOnOtherHost || hasStoredHold || (ledger.hasLanded(hold) && !slot))
        this.removeHold(name);
    }
    this.cancelSweep = this.simulatedHolds.size > 0 ? this.scheduleSweep() : undefined;
  }
}
