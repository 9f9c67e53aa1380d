// Books, changes and ends commitments for the API. Only the leader writes, and only the controller touches slots.

import pLimit, { type LimitFunction } from "p-limit";
import type { CommitmentRequest } from "../../api/request-schemas.ts";
import type { Shortage } from "../../controllers/commitment/change.ts";
import { isComplete } from "../../controllers/commitment/change.ts";
import { commitmentController } from "../../controllers/commitment/controller.ts";
import { isGrowthSlot } from "../../controllers/commitment/growth-slot.ts";
import type { CommitmentContext } from "../../controllers/commitment/lookups.ts";
import { findCommitment } from "../../controllers/commitment/migration.ts";
import type { Commitment, CommitmentSpec } from "../../domain/commitment.ts";
import { isAdmitted, isObserved } from "../../domain/commitment.ts";
import type { CommittedSlot } from "../../domain/reservation.ts";
import { isOwnedSlot } from "../../domain/reservation.ts";
import { getBookedSlots } from "../../ledger/commitment-usage.ts";
import { forkContext } from "../../ledger/scheduling-context.ts";
import { ConflictError } from "../../store/store.ts";
import { QueueFullError } from "../../util/async/background-queue.ts";
import type { CooperativeScheduler, Task } from "../../util/async/cooperative-tasks.ts";
import { ClientError, getErrorMessage, ServiceUnavailableError } from "../../util/errors.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import { quoteValue } from "../../util/text-format.ts";
import type { LookupDependencies } from "../input/run-with-lookups.ts";
import { runWithLookups } from "../input/run-with-lookups.ts";
import { mergeCommitmentRequest } from "./commitment-request.ts";
import type { CommitmentWriterDependencies } from "./commitment-writer.ts";
import { CommitmentWriter, createUnchangedError } from "./commitment-writer.ts";
import type { Preview } from "./preview.ts";
import { previewSpec, previewSpecs } from "./preview.ts";

const MAX_QUEUED_REQUESTS = 16;

export class InsufficientCapacityError extends ClientError {
  readonly fittingCount: number;

  constructor({ message, fittingCount }: Shortage) {
    super(`${message}, so nothing was changed`, 409);
    this.fittingCount = fittingCount;
  }
}

export interface BookingResult {
  readonly preview: Preview;
  readonly addedSlots: readonly CommittedSlot[];
  readonly droppedCount: number;
}

interface CommitmentServiceDependencies extends CommitmentWriterDependencies, LookupDependencies {
  readonly taskScheduler: CooperativeScheduler;
}

function enqueueRequest<T>(queue: LimitFunction, operation: () => Promise<T>): Promise<T> {
  if (queue.pendingCount >= MAX_QUEUED_REQUESTS) throw new QueueFullError();
  return queue(operation);
}

const createUnfinishedError = (name: string, cause: unknown): ServiceUnavailableError =>
  new ServiceUnavailableError(
    `the change to commitment ${quoteValue(name)} is stored, and its outcome is unknown: ${getErrorMessage(cause)}; GET /commitments will show it`,
  );

export class CommitmentService {
  /** Serializes changes, so that one of two bookings that compete for the same capacity succeeds. */
  private readonly changeQueue = pLimit(1);
  private readonly dryRunQueue = pLimit(1);
  private readonly writer: CommitmentWriter;
  private readonly deps: CommitmentServiceDependencies;

  constructor(deps: CommitmentServiceDependencies) {
    this.deps = deps;
    this.writer = new CommitmentWriter(deps);
  }

  assertSlotsManaged(): void {
    if (!this.deps.getContext().settings.reconcile.manage.includes("slots"))
      throw new ClientError(
        'this Berth cannot change commitments: it runs with --shadow, or reconcile.manage does not include "slots"',
        403,
      );
  }

  /** Computes what `book` would do now, without writing. */
  previewBooking(name: string, request: CommitmentRequest, signal?: AbortSignal): Promise<BookingResult> {
    return enqueueRequest(this.dryRunQueue, async () => {
      const preview = await this.previewRequest(name, request, signal);
      return {
        preview,
        addedSlots: preview.change?.addedSlots.filter((slot) => !isGrowthSlot(slot)) ?? [],
        droppedCount: preview.change?.droppedSlots.length ?? 0,
      };
    });
  }

  /** Resolves when all slots are stored and Ready. If they do not fit, it stores nothing. */
  book(name: string, request: CommitmentRequest, signal?: AbortSignal): Promise<BookingResult> {
    return enqueueRequest(this.changeQueue, async () => {
      await this.writer.waitUntilWritable(name);
      const preview = await this.previewRequest(name, request, signal);
      const oldSlotNames = new Set(getBookedSlots(name, this.deps.getContext()).map((slot) => slot.name));
      await this.writer.write(name, preview.before, preview.spec);
      const written = this.deps.cache.ledger.getCommitment(name);
      await this.waitUntilBooked(name, written).catch((error) => this.rollBack(name, preview.before, written, error));
      const slots = getBookedSlots(name, this.deps.getContext());
      const addedSlots = slots.filter((slot) => !oldSlotNames.has(slot.name));
      return { preview, addedSlots, droppedCount: oldSlotNames.size - (slots.length - addedSlots.length) };
    });
  }

  /**
   * Stores each spec as kubectl would, whether or not it fits, and waits for its outcome. If one is invalid, it stores
   * none.
   */
  apply(
    specsByName: ReadonlyMap<string, CommitmentSpec>,
    isDryRun: boolean,
    signal?: AbortSignal,
  ): Promise<Map<string, Preview>> {
    return enqueueRequest(isDryRun ? this.dryRunQueue : this.changeQueue, async () => {
      if (!isDryRun) for (const name of specsByName.keys()) await this.writer.waitUntilWritable(name);
      const previews = await this.runPlan((context) => previewSpecs(specsByName, context), signal);
      for (const [name, { before, spec }] of isDryRun ? [] : previews) {
        await this.writer.write(name, before, spec);
        await this.waitUntilObserved(name).catch((error) => Promise.reject(createUnfinishedError(name, error)));
      }
      return previews;
    });
  }

  /** Deletes the Commitment, and resolves to the number of its slots once those are deleted too. */
  end(name: string): Promise<number> {
    return enqueueRequest(this.changeQueue, async () => {
      const { ledger } = this.deps.cache;
      await this.writer.waitUntilWritable(name);
      const commitment = ledger.getCommitment(name);
      if (!commitment)
        throw new ClientError(
          `there is no commitment ${name}${formatSuggestion(name, ledger.getCommitmentNames())}`,
          404,
        );
      const slotCount = getBookedSlots(name, this.deps.getContext()).length;
      await this.writer.write(name, commitment, undefined);
      await this.waitUntilObserved(name).catch((error) => Promise.reject(createUnfinishedError(name, error)));
      return slotCount;
    });
  }

  private runPlan<T>(createTask: (context: CommitmentContext) => Task<T>, signal?: AbortSignal): Promise<T> {
    return runWithLookups(this.deps, (context) =>
      this.deps.taskScheduler.run(createTask(forkContext(context)), signal),
    );
  }

  private async previewRequest(name: string, request: CommitmentRequest, signal?: AbortSignal): Promise<Preview> {
    const preview = await this.runPlan(
      (context) =>
        previewSpec(name, mergeCommitmentRequest(request, findCommitment(name, context)?.spec, context.now), context),
      signal,
    );
    if (preview.change?.shortage) throw new InsufficientCapacityError(preview.change.shortage);
    return preview;
  }

  /** Waits until the controller has nothing left to write for the Commitment, or for its deletion. */
  private waitUntilObserved(name: string): Promise<void> {
    const { ledger } = this.deps.cache;
    return this.writer.waitUntil(name, () => {
      const commitment = ledger.getCommitment(name);
      if (commitment && !commitment.isDeleting) return isObserved(commitment);
      return !ledger.getSlotsByCommitment(name).some((slot) => isOwnedSlot(slot) && !slot.isDeleting);
    });
  }

  private async waitUntilBooked(name: string, written: Commitment | undefined): Promise<void> {
    for (;;) {
      await this.waitUntilObserved(name);
      const [commitment, fingerprint] = [this.deps.cache.ledger.getCommitment(name), this.writer.getFingerprint(name)];
      if (!commitment?.spec || commitment.uid !== written?.uid || commitment.generation !== written?.generation)
        throw new ConflictError("another writer has changed it since");
      // The status may predate a change of the capacity or of a slot, so the slots themselves decide.
      const { spec } = commitment;
      const { change } = await this.runPlan((context) => previewSpec(name, spec, context));
      if (change?.shortage) throw new InsufficientCapacityError(change.shortage);
      if (!change || (isAdmitted(commitment) && isComplete(change))) return;
      this.deps.controllerManager.enqueue({ controller: commitmentController, key: name });
      await this.writer.waitUntil(name, () => this.writer.getFingerprint(name) !== fingerprint);
    }
  }

  /** Restores `before` unless the change has been admitted, and throws an error that says which happened. */
  private async rollBack(
    name: string,
    before: Commitment | undefined,
    written: Commitment | undefined,
    cause: unknown,
  ): Promise<never> {
    const current = this.deps.cache.ledger.getCommitment(name);
    const isUnchanged = written?.generation === before?.generation;
    if (!isUnchanged) {
      const isRestorable =
        current && current.generation === written?.generation && !isAdmitted(current) && (!before || before.spec);
      if (!isRestorable)
        throw createUnfinishedError(
          name,
          cause instanceof InsufficientCapacityError ? "its capacity was lost meanwhile" : cause,
        );
      // The version precondition makes this write and the controller's admission exclude each other.
      await this.writer
        .writeOnce(name, current, before?.spec)
        .catch((error) => Promise.reject(createUnfinishedError(name, error)));
      await this.waitUntilObserved(name).catch(() => {});
    }
    throw cause instanceof ClientError ? cause : createUnchangedError(name, cause);
  }
}
