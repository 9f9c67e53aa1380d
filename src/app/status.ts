// The status report: current problems in order of severity, each with a remedy.

import { PROBLEM_KINDS, type StatusProblem, type StatusReport } from "../api/job-schemas.ts";
import { hasProtectedFlavors } from "../config/failover-policy.ts";
import { UNPROTECTED_REASONS, type UnprotectedReason } from "../controllers/failover/coverage.ts";
import { getCommitmentSetupError, hasExpired } from "../domain/commitment.ts";
import { formatResources } from "../domain/format-resources.ts";
import { getUnknownCapacityReason, type Host } from "../domain/host.ts";
import { getAuthorizedCache, type ServerCache } from "../domain/openstack-cache.ts";
import { getCondition, getUnusableReason, isConditionTrue, isTentative, type Slot } from "../domain/reservation.ts";
import { isZero, subtractClamped, ZERO_RESOURCES } from "../domain/resources.ts";
import { getBookingProblem } from "../ledger/commitment-usage.ts";
import { getRunningVms } from "../ledger/locate-vm.ts";
import { hasMassOutage } from "../ledger/region-summary.ts";
import { getReservationState, getUnbackedReason } from "../ledger/reservation-state.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { getPlannerIdleReason } from "../reports/failover.ts";
import { createProtectionPredicate } from "../scheduler/evacuation.ts";
import { mapInTask, sortInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { compareNatural, formatCount, formatList } from "../util/text-format.ts";
import { MINUTE, SECOND } from "../util/time.ts";
import type { Replica } from "./replica.ts";

const MAX_PROBLEMS_PER_KIND = 20;
const MAX_VMS_PER_PROBLEM = 200;
const BYPASS_REPORT_WINDOW_MS = 10 * MINUTE;
/** For this long after startup, an incomplete server list is reported as pending rather than as a failure. */
const STARTUP_GRACE_PERIOD_MS = 10 * MINUTE;
/** A slot without a `Ready` condition is not reported until it has this age. */
const NEW_SLOT_GRACE_PERIOD_MS = 15 * SECOND;

const BYPASS_ADVICE = {
  unauthorized: "Nova's token is missing or wrong. Compare it with the Secret.",
  bad_request: "Berth could not read the body. Its log names the field.",
  not_synced: "The replica had not read the cluster yet.",
  too_slow: "The answer took 10 s or more. Look for CPU throttling.",
  internal: "This is a bug. Report the log line 'a request failed'.",
};

const STALE_CACHE_ADVICE =
  "Its answers rest on what it last knew. Check the API server, and the log line 'the view is behind'. Do not restart Berth.";

/** Returns the problems that are local to this replica. */
export function findReplicaProblems({ cache, metrics, openstack, clock, startedAt }: Replica): StatusProblem[] {
  const problems: StatusProblem[] = [];
  if (!cache.isSynced)
    problems.push({
      kind: "stale_view",
      message: `Berth's view of the cluster is ${Math.ceil(cache.ageMs / SECOND)} s old. ${STALE_CACHE_ADVICE}`,
    });
  for (const [cause, bypassedAt] of metrics.lastBypassTimes) {
    if (cause === "bare_metal" || clock.monotonic() - bypassedAt > BYPASS_REPORT_WINDOW_MS) continue;
    problems.push({
      kind: "bypassed",
      message: `In the last 10 minutes, Nova has bypassed all reservations. ${BYPASS_ADVICE[cause]}`,
    });
  }
  if (openstack?.authorizationError) {
    problems.push({
      kind: "openstack",
      message: `Berth uses its OpenStack account for nothing: ${openstack.authorizationError}.`,
    });
  } else if (openstack && (openstack.pollError || !openstack.servers.isCurrent)) {
    const isStarting =
      !openstack.pollError && clock.monotonic() - startedAt < STARTUP_GRACE_PERIOD_MS && !openstack.servers.isComplete;
    const advice = "Plans and drills go out of date. Check OpenStack and the credentials.";
    const message = isStarting
      ? "Nova's servers have not been listed yet. Ask again in a moment."
      : `OpenStack could not be read${openstack.pollError ? ` (${openstack.pollError})` : ""}. ${advice}`;
    problems.push({ kind: "openstack", message });
  }
  return problems;
}

function findHostProblem(
  host: Host,
  context: SchedulingContext,
  servers: ServerCache | undefined,
  isProtected: (vm: string) => boolean,
): StatusProblem | undefined {
  const { name, outage } = host;
  const runningVms = outage?.kind === "down" ? getRunningVms(host, context.ledger, servers) : [];
  if (runningVms.length > 0) {
    const vms = runningVms
      .map((id) => ({ id, protected: isProtected(id) }))
      .sort((a, b) => Number(b.protected) - Number(a.protected));
    const vmList = formatList(vms, 3, (vm) => `${vm.id}${vm.protected ? " (protected)" : ""}`);
    const advice = hasMassOutage(host.attributes.zone, context.ledger.summary)
      ? "So are many others of its zone: check the message queue before you evacuate."
      : `Bring it back, or evacuate them; 'berth drill ${name}' says where they would go.`;
    const message = `${name} is down (${outage?.reason}), with ${formatCount(vms.length, "VM")}: ${vmList}. ${advice}`;
    return { kind: "host_down", message, host: name, vms: vms.slice(0, MAX_VMS_PER_PROBLEM) };
  }
  if (outage) return undefined;
  if (!host.capacity) {
    const reason = host.parseError ? `cannot be read: ${host.parseError}` : getUnknownCapacityReason(host);
    return {
      kind: "unknown_host",
      message: `${name} takes no VM, because its Hypervisor ${reason}. Check its agent.`,
      host: name,
    };
  }
  const deficit = subtractClamped(ZERO_RESOURCES, context.ledger.getHostUsage(name, context.now).free);
  if (isZero(deficit)) return undefined;
  const message = `${name} is oversubscribed by ${formatResources(deficit)}. Migrate VMs away, or make room elsewhere for its slots.`;
  return { kind: "oversubscribed_host", message, host: name };
}

function findSlotProblem(slot: Slot, context: SchedulingContext): StatusProblem | undefined {
  const { name, targetHost, createdAt } = slot;
  const state = getReservationState(slot, context.ledger, context.now);
  const isNew = !getCondition(slot, "Ready") && context.now - createdAt < NEW_SLOT_GRACE_PERIOD_MS;
  const isMoving = slot.statusHost !== undefined && slot.statusHost !== targetHost && isConditionTrue(slot, "Ready");
  if (state === "ended" || slot.isDeleting || isTentative(slot) || (state !== "invalid" && (isNew || isMoving)))
    return undefined;
  const createProblem = (
    kind: StatusProblem["kind"],
    summary: string,
    cause: string,
    advice: string,
  ): StatusProblem => ({
    kind,
    message: `Slot ${name} ${summary}: ${cause.replace(/\.$/, "")}. ${advice}`.trimEnd(),
    host: targetHost,
    slot: name,
  });
  const readyCondition = getCondition(slot, "Ready");
  const invalidReason =
    slot.parseError ??
    (state === "invalid" ? readyCondition?.message : undefined) ??
    (slot.type === "committed" ? getUnusableReason(slot) : undefined);
  if (invalidReason)
    return createProblem("invalid_slot", "is of no use to anybody", invalidReason, "Correct it, or delete it.");
  if (state === "unplaced") {
    const advice =
      readyCondition?.reason === "NoHostsFound" ? "Add capacity, or try 'berth make-room' with its size." : "";
    return createProblem(
      "unplaced_slot",
      "has no host",
      readyCondition?.message ?? "nothing has placed it; check reconcile.manage",
      advice,
    );
  }
  const reason = getUnbackedReason(slot, context);
  const advice = state === "ready" ? "Berth moves it if it can." : "Mend that, or make room elsewhere in its zone.";
  return reason === undefined ? undefined : createProblem("unbacked_slot", "is not backed", reason, advice);
}

function findFailoverProblems({
  failoverController: { coverage },
  leadership,
  settings,
  openstack,
  shadow,
}: Replica): StatusProblem[] {
  if (!coverage) {
    const isIdle = leadership.isLeader && !shadow && hasProtectedFlavors(settings);
    return isIdle
      ? [
          {
            kind: "unprotected_vm",
            message: `The failover planner is not running: ${getPlannerIdleReason(settings, openstack)}.`,
          },
        ]
      : [];
  }
  return (Object.keys(UNPROTECTED_REASONS) as UnprotectedReason[]).flatMap((reason) => {
    const vms = coverage.unprotected
      .filter((entry) => entry.reason === reason && reason !== "planned")
      .map(({ vm }) => vm);
    const message = `${formatCount(vms.length, "VM")} would not come back if a host failed (${formatList(vms, 3)}). For each, ${UNPROTECTED_REASONS[reason]}. See 'berth failover'.`;
    return vms.length > 0
      ? [
          {
            kind: "unprotected_vm",
            message,
            vms: vms.slice(0, MAX_VMS_PER_PROBLEM).map((id) => ({ id, protected: false })),
          },
        ]
      : [];
  });
}

/** A commitment whose slots are merely not backed is left out, because each of those slots is a problem. */
function findCommitmentProblems({ ledger, settings, now }: SchedulingContext): StatusProblem[] {
  const setupError = settings.reconcile.manage.includes("slots") && getCommitmentSetupError(ledger.commitmentSyncState);
  if (setupError)
    return [{ kind: "commitment", message: `Commitments cannot be booked, changed or ended: ${setupError}.` }];
  return ledger.getCommitmentNames().flatMap((name) => {
    const commitment = ledger.getCommitment(name);
    const problem = commitment && !hasExpired(commitment.spec, now) && getBookingProblem(commitment);
    return problem ? { kind: "commitment", message: `Commitment ${name} is not booked as written. ${problem}` } : [];
  });
}

/** Orders `problems` by the severity of their kind, and truncates each kind to `MAX_PROBLEMS_PER_KIND`. */
export function toStatusReport(problems: readonly StatusProblem[]): StatusReport {
  const problemsByKind = Map.groupBy(problems, ({ kind }) => kind);
  const reportedProblems = PROBLEM_KINDS.flatMap((kind) => {
    const group = problemsByKind.get(kind) ?? [];
    const omittedCount = group.length - MAX_PROBLEMS_PER_KIND;
    const summary = { kind, message: `There are ${omittedCount} more problems of this kind.` };
    return omittedCount > 1 ? [...group.slice(0, MAX_PROBLEMS_PER_KIND), summary] : group;
  });
  return { ok: reportedProblems.length === 0, problems: reportedProblems };
}

/** Returns the problems of the region and of this replica. */
export function* findProblems(replica: Replica, context: SchedulingContext): Task<StatusProblem[]> {
  const servers = getAuthorizedCache(replica.openstack)?.servers;
  const isProtected = createProtectionPredicate(context, servers);
  const hostProblems = yield* mapInTask(context.ledger.getHosts(), (host) =>
    findHostProblem(host, context, servers, isProtected),
  );
  const slotProblems = yield* mapInTask(context.ledger.getReservations(), (reservation) =>
    reservation.type === "hold" ? undefined : findSlotProblem(reservation, context),
  );
  const countProtectedVms = ({ vms = [] }: StatusProblem): number => vms.filter((vm) => vm.protected).length;
  const regionProblems = yield* sortInTask(
    [...hostProblems, ...slotProblems].filter((problem) => problem !== undefined),
    (a, b) =>
      countProtectedVms(b) - countProtectedVms(a) || compareNatural(a.slot ?? a.host ?? "", b.slot ?? b.host ?? ""),
  );
  return [
    ...findReplicaProblems(replica),
    ...regionProblems,
    ...findCommitmentProblems(context),
    ...findFailoverProblems(replica),
  ];
}
