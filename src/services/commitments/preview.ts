// Computes what storing a spec would do, without writing.

import type { CommitmentChange } from "../../controllers/commitment/change.ts";
import { planChange } from "../../controllers/commitment/change.ts";
import type { CommitmentContext } from "../../controllers/commitment/lookups.ts";
import { findCommitment } from "../../controllers/commitment/migration.ts";
import { isSlotOfSpec, resolveCommitment } from "../../controllers/commitment/slot-template.ts";
import type { Commitment, CommitmentSpec, ResolvedProject } from "../../domain/commitment.ts";
import { createCommitment, hasExpired } from "../../domain/commitment.ts";
import { hasEnded } from "../../domain/reservation.ts";
import { forkContext } from "../../ledger/scheduling-context.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { forEachInTask } from "../../util/async/cooperative-tasks.ts";
import { ClientError } from "../../util/errors.ts";

export interface Preview {
  /** The Commitment as it is now. It has no `version` if only its slots exist. */
  readonly before: Commitment | undefined;
  /** The spec to store. It names the project by its ID, unless the stored spec already names the same project. */
  readonly spec: CommitmentSpec;
  readonly project: ResolvedProject;
  /** Undefined if `spec` has ended. */
  readonly change: CommitmentChange | undefined;
}

export function* previewSpec(name: string, requestedSpec: CommitmentSpec, context: CommitmentContext): Task<Preview> {
  const { ledger, now } = context;
  const before = findCommitment(name, context);
  const commitment = before ?? createCommitment(name, requestedSpec);
  const slots = ledger.getSlotsByCommitment(name).filter((slot) => !slot.isDeleting && !hasEnded(slot, now));
  if (hasExpired(requestedSpec, now)) {
    // The project and the flavor of an ended contract may no longer exist, so they are not looked up.
    const knownProject = before?.status.project;
    const isSameProject = [knownProject?.id, knownProject?.name].includes(requestedSpec.project.split("/").at(-1));
    const input = (isSameProject && before?.spec?.project) || requestedSpec.project;
    return {
      before,
      spec: { ...requestedSpec, project: input },
      project: { input, id: input, name: undefined },
      change: undefined,
    };
  }
  const resolved = resolveCommitment(commitment, requestedSpec, slots, context);
  const { project } = resolved;
  const { input, id } = before?.status.project ?? {};
  const spec = {
    ...requestedSpec,
    project: id === project.id && input !== undefined && input === before?.spec?.project ? input : project.id,
  };
  const matchingSlots = slots.filter((slot) => isSlotOfSpec(slot, spec, project.id));
  return { before, spec, project, change: yield* planChange(resolved, matchingSlots, false, context) };
}

/** Previews the specs in order, each on the capacity that the earlier ones leave. An error names its commitment. */
export function* previewSpecs(
  specsByName: ReadonlyMap<string, CommitmentSpec>,
  initialContext: CommitmentContext,
): Task<Map<string, Preview>> {
  const previews = new Map<string, Preview>();
  let context = initialContext;
  for (const [name, spec] of specsByName) {
    try {
      const preview = yield* previewSpec(name, spec, context);
      previews.set(name, preview);
      if (!preview.change || preview.change.shortage) continue;
      context = forkContext(preview.change.context);
      const { ledger } = context;
      yield* forEachInTask(preview.change.droppedSlots, (slot) => ledger.setReservation(slot.name, undefined));
    } catch (error) {
      throw error instanceof ClientError
        ? new ClientError(`Commitment ${name}: ${error.message}`, error.statusCode)
        : error;
    }
  }
  return previews;
}
