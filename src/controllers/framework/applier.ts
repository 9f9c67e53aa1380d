import pLimit from "p-limit";
import type { Logger } from "pino";
import { getChangeSubject } from "../../cache/change.ts";
import type { ClusterCache } from "../../cache/cluster-cache.ts";
import type { HoldWriter } from "../../cache/hold-writer.ts";
import type { Slot } from "../../domain/reservation.ts";
import { isTentative } from "../../domain/reservation.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { serializeCommitment, serializeCommitmentStatus } from "../../manifests/commitment.ts";
import { ConflictError } from "../../store/store.ts";
import type { CooperativeScheduler } from "../../util/async/cooperative-tasks.ts";
import { forEachInTask } from "../../util/async/cooperative-tasks.ts";
import { chunk } from "../../util/collections/chunk.ts";
import { createMergePatch } from "../../util/merge-patch.ts";
import type { CommitmentWrite, HoldOutcome, Plan, ReservationWrite } from "./plan.ts";
import { increasesCapacity, planRollback, toProposal, validateSlotCapacity } from "./slot-validation.ts";

const MAX_CONCURRENT_BULK_WRITES = 8;

export interface ApplierDependencies {
  readonly cache: ClusterCache;
  readonly holdWriter: HoldWriter;
  readonly taskScheduler: CooperativeScheduler;
  readonly log: Logger;
  getContext(): SchedulingContext;
  onHoldEnded(outcome: HoldOutcome): void;
}

function throwMostSevere(errors: readonly unknown[]): void {
  if (errors.length > 0) throw errors.find((error) => !(error instanceof ConflictError)) ?? errors[0];
}

/** Applies the writes of plans, and records their Events. No two plans write the same object concurrently. */
export class Applier {
  private readonly namesBeingWritten = new Set<string>();
  private readonly deps: ApplierDependencies;

  constructor(deps: ApplierDependencies) {
    this.deps = deps;
  }

  /**
   * Applies `plan` while `mayWrite` returns true. The promise rejects if a write fails, with a `ConflictError` if the
   * plan is merely outdated and must be recomputed.
   */
  async apply(plan: Plan, mayWrite: () => boolean): Promise<void> {
    const { writes, requiredListing, requiredCommitment, commitmentWrite } = plan;
    const { store, ledger } = this.deps.cache;
    if (requiredListing) await this.verifyListing(requiredListing);
    if (requiredCommitment) await store.refresh("Commitment", requiredCommitment.name);
    const mayContinue = (): boolean =>
      mayWrite() &&
      (!requiredCommitment || ledger.getCommitment(requiredCommitment.name)?.version === requiredCommitment.version);
    await (plan.isBulk ? this.applyConcurrently(writes, mayContinue) : this.applyInOrder(writes, mayContinue));
    if (commitmentWrite && mayContinue()) await this.writeCommitment(commitmentWrite);
  }

  /** Starts no write after a failure other than a conflict, and settles only when no write is in flight. */
  private async applyConcurrently(writes: readonly ReservationWrite[], mayWrite: () => boolean): Promise<void> {
    const { cache, taskScheduler } = this.deps;
    const newSlots = writes.flatMap(({ before, after }) => (!before && after && after.type !== "hold" ? after : []));
    const errors: unknown[] = [];
    const limit = pLimit(MAX_CONCURRENT_BULK_WRITES);
    let hasFailed = false;
    await taskScheduler.run(forEachInTask(newSlots, (slot) => cache.assumeSlot(slot.name, slot)));
    for (const batch of chunk(writes)) {
      await limit.map(batch, async (write) => {
        if (!hasFailed) await taskScheduler.waitForTurn();
        if (hasFailed || !mayWrite()) return;
        await this.applyWrite(write, mayWrite).catch((error) => {
          hasFailed ||= !(error instanceof ConflictError);
          errors.push(error);
        });
      });
    }
    await taskScheduler.run(forEachInTask(newSlots, ({ name }) => cache.assumeSlot(name, undefined)));
    throwMostSevere(errors);
  }

  private async writeCommitment({ before, after, event }: CommitmentWrite): Promise<void> {
    const { cache, log } = this.deps;
    const { name, spec } = after;
    if (before) {
      const status = createMergePatch(
        serializeCommitmentStatus(before.status),
        serializeCommitmentStatus(after.status),
      );
      await cache.store.patch("Commitment", name, before.version ?? "", { status }, "status");
    } else if (spec) {
      await cache.store.create("Commitment", serializeCommitment(name, spec));
    }
    if (!event) return;
    log[event.isWarning ? "warn" : "info"]({ commitment: name, reason: event.reason }, event.message);
    cache.store.recordEvent({ kind: "Commitment", name, uid: cache.ledger.getCommitment(name)?.uid }, event);
  }

  /** A failed write skips only the writes that depend on it. */
  private async applyInOrder(writes: readonly ReservationWrite[], mayWrite: () => boolean): Promise<void> {
    const unappliedWrites = new Set<ReservationWrite>();
    const errors: unknown[] = [];
    const yieldIfNeeded = this.deps.taskScheduler.createYielder();
    for (const [index, write] of writes.entries()) {
      // The embedded store responds without I/O, so a long plan would otherwise block the event loop.
      if (index > 0) await yieldIfNeeded();
      if (!mayWrite()) return;
      if (
        write.dependsOn
          ? write.dependsOn.some((dependency) => unappliedWrites.has(dependency))
          : unappliedWrites.size > 0
      ) {
        unappliedWrites.add(write);
        continue;
      }
      try {
        await this.applyWrite(write, mayWrite);
      } catch (error) {
        unappliedWrites.add(write);
        errors.push(error);
      }
    }
    throwMostSevere(errors);
  }

  private async verifyListing({ vm, host }: NonNullable<Plan["requiredListing"]>): Promise<void> {
    const { store, ledger } = this.deps.cache;
    await store.refresh("Hypervisor", host);
    if (!ledger.getReportingHosts(vm).includes(host))
      throw new ConflictError(`plan is outdated: Hypervisor "${host}" no longer reports VM ${vm}`);
  }

  private async applyWrite(write: ReservationWrite, mayWrite: () => boolean): Promise<void> {
    const { name } = getChangeSubject(write);
    if (this.namesBeingWritten.has(name))
      throw new ConflictError(`reservation "${name}" is being written by another plan`);
    this.namesBeingWritten.add(name);
    try {
      const { before, after } = write;
      const isSlot = after && after.type !== "hold" && before?.type !== "hold";
      if (isSlot && !write.skipsValidation && increasesCapacity(before, after, this.deps.getContext()))
        await this.writeWithValidation(before, after, mayWrite);
      else await this.writeWithoutValidation(write);
    } finally {
      this.namesBeingWritten.delete(name);
    }
    this.reportWrite(write);
  }

  /** Writes the slot's `spec`, validates it against all objects stored before it, and only then lets it give credit. */
  private async writeWithValidation(before: Slot | undefined, after: Slot, mayWrite: () => boolean): Promise<void> {
    const { cache, taskScheduler } = this.deps;
    const { name } = after;
    // Scheduling requests are served during planning and between writes, so the capacity may already be taken.
    const precheckFailure = validateSlotCapacity(before, after, this.deps.getContext());
    if (precheckFailure)
      throw new ConflictError(`slot "${name}" failed validation before its spec was written: ${precheckFailure}`);
    const yieldIfNeeded = taskScheduler.createYielder();
    const version = await cache.writeChange({ before, after: toProposal(before, after) }, "spec");
    // A failover slot can list thousands of VMs, in which case each of its writes exceeds a time slice.
    await yieldIfNeeded();
    const stored = cache.getStored(name);
    // The stored proposal is safe to abandon: the next reconcile of the slot validates it.
    if (!stored || stored.type === "hold" || stored.version !== version || !mayWrite())
      throw new ConflictError(
        `slot "${name}" was not validated: it changed after version ${version}, or this replica may no longer write`,
      );
    const validationFailure = validateSlotCapacity(stored, after, this.deps.getContext());
    if (!validationFailure) return void (await cache.writeChange({ before: stored, after }));
    const rollback = planRollback(stored, validationFailure);
    if (rollback) await cache.writeChange(rollback).then(() => this.reportWrite(rollback));
    throw new ConflictError(`slot "${name}" failed validation after its spec was written: ${validationFailure}`);
  }

  private async writeWithoutValidation(write: ReservationWrite): Promise<void> {
    const { cache, holdWriter } = this.deps;
    const { before, after, reason = "" } = write;
    // A tentative slot has no status yet.
    const scope = after?.type === "committed" && isTentative(after) ? "spec" : "all";
    if (!before || cache.getAssumedHold(before.name) !== before) await cache.writeChange(write, scope);
    // Only `holdWriter` writes an assumed hold. An update is dropped, and planned again once the hold is stored.
    else if (!after) void holdWriter.release(before.name, reason);
  }

  private reportWrite(write: ReservationWrite): void {
    const { cache, log } = this.deps;
    const subject = cache.getStored(getChangeSubject(write).name) ?? getChangeSubject(write);
    if (write.outcome) this.deps.onHoldEnded(write.outcome);
    for (const event of write.events ?? []) {
      log[event.isWarning ? "warn" : "info"]({ reservation: subject.name, reason: event.reason }, event.message);
      cache.store.recordEvent({ kind: "Reservation", name: subject.name, uid: subject.uid }, event);
    }
  }
}
