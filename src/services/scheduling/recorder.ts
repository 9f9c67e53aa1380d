import type { Logger } from "pino";
import type { VmRequest } from "../../domain/request.ts";
import type { Hold } from "../../domain/reservation.ts";
import type { History } from "../../history/history.ts";
import type { Candidate } from "../../ledger/candidate.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import type { Decision } from "../../scheduler/decision.ts";
import { countUnprotectedHosts } from "../../scheduler/unknown-hosts.ts";
import { findUnofferedSlot } from "../../scheduler/unoffered-slot.ts";
import type { Metrics } from "../metrics.ts";
import type { SchedulingRequest } from "./request.ts";

/** The side effects of a decision. */
interface DecisionEffects {
  /** The hosts at the head of the response. After a conflict they may not be the top-ranked ones. */
  readonly heldHosts: readonly Candidate[];
  readonly createdHolds: readonly Hold[];
  readonly isUnpersisted: boolean;
}

type HoldListener = (request: VmRequest, hold: Hold) => void;

/** Records each decision in the history, the log and the metrics. */
export class DecisionRecorder {
  private readonly history: History;
  private readonly metrics: Metrics;
  private readonly log: Logger;
  private readonly onHoldCreated: HoldListener;

  constructor(history: History, metrics: Metrics, log: Logger, onHoldCreated: HoldListener) {
    this.history = history;
    this.metrics = metrics;
    this.log = log;
    this.onHoldCreated = onHoldCreated;
  }

  recordDecision(
    { request, mode }: SchedulingRequest,
    decision: Decision,
    { heldHosts, createdHolds, isUnpersisted }: DecisionEffects,
    context: SchedulingContext,
  ): void {
    const { history, metrics, log } = this;
    const isDryRun = mode !== "hold";
    const unofferedSlot = isDryRun ? undefined : findUnofferedSlot(decision, context);
    const record = history.createRecord(decision, heldHosts, context.now, {
      dryRun: isDryRun,
      holds: createdHolds.map(({ name }) => name),
      slotNotOffered: unofferedSlot?.name,
    });
    if (mode !== "unrecorded") history.addRecord(record);

    const { vm, project, flavor, intent, outcome, offered, accepted, funnel, hosts } = record;
    const [firstHost] = hosts;
    const detailFields = {
      dryRun: isDryRun,
      fromMemory: isUnpersisted || undefined,
      slotNotOffered: unofferedSlot?.name,
    };
    const hostFields =
      outcome === "refused" ? { nearest: firstHost } : { host: firstHost?.host, slot: firstHost?.slot };
    log.info({ vm, project, flavor, intent, outcome, offered, accepted, ...detailFields, ...hostFields }, "decided");
    const { hostErrors } = decision;
    const [hostError] = hostErrors;
    if (hostError)
      log.error({ vm, hosts: hostErrors.length, host: hostError.host, err: hostError.error }, "judging a host failed");
    if (isDryRun) return;

    metrics.responses.inc({ intent, outcome });
    if (isUnpersisted) metrics.unpersistedResponses.inc();
    const unprotectedHostCount = countUnprotectedHosts(decision, context);
    if (unprotectedHostCount > 0) metrics.unknownZoneHosts.inc(unprotectedHostCount);
    if (unofferedSlot) metrics.slotsNotOffered.inc({ type: unofferedSlot.type });
    for (const { filter, rejected } of funnel) if (rejected > 0) metrics.rejections.inc({ filter }, rejected);
    if (createdHolds[0]) this.onHoldCreated(request, createdHolds[0]);
  }
}
