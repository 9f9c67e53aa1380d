// Reconciles a Commitment: decides which slots are its own, resolves its spec, and plans the next step of steps.ts.

import type { Commitment, ResolvedProject } from "../../domain/commitment.ts";
import { hasExpired } from "../../domain/commitment.ts";
import { isSameAvailability } from "../../domain/host.ts";
import type { CommittedSlot, Slot } from "../../domain/reservation.ts";
import { getHostNames, hasEnded, isOwnedSlot, isTentative } from "../../domain/reservation.ts";
import { forkContext } from "../../ledger/scheduling-context.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { ClientError, ServiceUnavailableError } from "../../util/errors.ts";
import { SECOND } from "../../util/time.ts";
import type { Controller } from "../framework/controller.ts";
import { NO_KEYS } from "../framework/controller.ts";
import type { Plan, ReconcileContext, ReservationWrite } from "../framework/plan.ts";
import { EMPTY_PLAN } from "../framework/plan.ts";
import { LOOKUP_DEADLINE_MS, LookupPendingError } from "./lookups.ts";
import { planMigration } from "./migration.ts";
import { planRelease } from "./release.ts";
import { isSlotOfSpec, resolveCommitment } from "./slot-template.ts";
import type { BookingProblem } from "./status.ts";
import { planFinalStatus } from "./status.ts";
import { createStep, planNextStep, planRejectedChange } from "./steps.ts";

/** Changes of slots and hosts mostly affect only the counts in the status. */
const DEBOUNCE_MS = SECOND;

/**
 * Takes over the matching slots that have the commitment's label and not its UID: those of stored format 2, and those of
 * a Commitment that was deleted and created again. One that has ended no longer has its capacity, so it is deleted.
 */
function planTakeover({ uid }: Commitment, slots: readonly CommittedSlot[], now: number): ReservationWrite[] {
  return slots.map((before) => {
    if (hasEnded(before, now)) return { before, after: undefined, reason: "it has ended" };
    const after = { ...before, commitmentUid: uid, booking: undefined, amendment: undefined };
    return { before, after, skipsValidation: true };
  });
}

function* planCommitment(
  commitment: Commitment,
  labelledSlots: readonly CommittedSlot[],
  reconcileContext: ReconcileContext,
): Task<Plan> {
  const { name, uid, generation, spec, status } = commitment;
  const context = { ...reconcileContext, requestedAt: reconcileContext.getFirstSeenTime(`${uid}/${generation}`) };
  const ownSlots = labelledSlots.filter(({ commitmentUid }) => commitmentUid === uid);
  const otherSlots = labelledSlots.filter(({ commitmentUid }) => commitmentUid !== uid);
  let project: ResolvedProject | undefined;
  try {
    if (!spec) throw new ClientError(commitment.parseError ?? "");
    const isOver = hasExpired(spec, context.now);
    const resolved = isOver ? undefined : resolveCommitment(commitment, spec, labelledSlots, context);
    project = resolved?.project;
    const isMatching = (slot: CommittedSlot): boolean =>
      isSlotOfSpec(slot, spec, (project ?? status.project)?.id ?? spec.project);
    const matchingSlots = otherSlots.filter(isMatching);
    if (matchingSlots.length > 0)
      return createStep(name, commitment, planTakeover(commitment, matchingSlots, context.now));
    const obsoleteSlots = labelledSlots.filter((slot) =>
      slot.commitmentUid === uid
        ? isOver || (isTentative(slot) && !isMatching(slot))
        : isOwnedSlot(slot) || isTentative(slot),
    );
    if (obsoleteSlots.length > 0)
      return createStep(name, commitment, yield* planRelease(obsoleteSlots, "its commitment has ended", context));
    return resolved
      ? yield* planNextStep(commitment, ownSlots, resolved, context)
      : yield* planFinalStatus(commitment, undefined, undefined, context);
  } catch (error) {
    // The lookup enqueues the commitment again when it has finished.
    if (error instanceof LookupPendingError) return { writes: [], requeueAt: context.requestedAt + LOOKUP_DEADLINE_MS };
    if (!(error instanceof ClientError)) throw error;
    const problem: BookingProblem =
      error instanceof ServiceUnavailableError
        ? { reason: "OpenStackUnavailable", message: `It cannot be booked yet: ${error.message}.` }
        : { reason: "Invalid", message: `Its spec is invalid: ${error.message.replace(/\.$/, "")}.` };
    // The slots of an earlier Commitment of this name are kept only while they may turn out to match.
    const orphanedSlots = otherSlots.filter(isOwnedSlot);
    if (orphanedSlots.length > 0 && problem.reason === "Invalid")
      return createStep(name, commitment, yield* planRelease(orphanedSlots, "its commitment was deleted", context));
    const plan = yield* planRejectedChange(commitment, [...ownSlots, ...orphanedSlots], project, problem, context);
    return {
      ...plan,
      wakeConditions: spec && !context.ledger.hasZone(spec.zone) ? [(_, { ledger }) => ledger.hasZone(spec.zone)] : [],
    };
  }
}

const getCommitmentKeys = (slot: Slot): readonly string[] =>
  slot.type === "committed" && slot.commitment ? [slot.commitment] : NO_KEYS;

/** Its keys are commitment names. */
export const commitmentController: Controller = {
  name: "commitment",
  isSerial: true,
  isEnabled: ({ reconcile }) => reconcile.manage.includes("slots"),
  getDebounceMs: (event) => (event?.type === "commitment" ? 0 : DEBOUNCE_MS),
  mapEvent(event, ledger) {
    if (event.type === "commitment") return [event.name];
    // A slot stops being backed as soon as its host fails, before the slot itself is written.
    if (event.type === "host" && !isSameAvailability(event.before, event.after))
      return ledger.getSlotsOnHost(event.name).flatMap(getCommitmentKeys);
    if (event.type !== "slot") return NO_KEYS;
    // A slot that moves may leave its successor behind.
    const { slot } = event;
    const isMoving = isOwnedSlot(slot) && getHostNames(slot).length > 1;
    return isMoving ? ledger.getCommitmentNamesByProject(slot.project) : getCommitmentKeys(slot);
  },
  *reconcile(name, liveContext) {
    if (liveContext.ledger.commitmentSyncState !== "synced") return EMPTY_PLAN;
    // The plan spans several time slices, and must see the slots and the Commitment at one point in time.
    const context = forkContext(liveContext);
    const commitment = context.ledger.getCommitment(name);
    const slots = context.ledger.getSlotsByCommitment(name).filter(({ isDeleting }) => !isDeleting);
    if (commitment && !commitment.isDeleting) return yield* planCommitment(commitment, slots, context);
    const orphanedSlots = slots.filter(isOwnedSlot);
    if (orphanedSlots.length > 0)
      return createStep(name, commitment, yield* planRelease(orphanedSlots, "its commitment was deleted", context));
    return commitment || slots.length === 0 ? EMPTY_PLAN : planMigration(name, slots, context.now);
  },
};
