// Writes a Commitment, which is the commit point of a change, and waits for the controller to carry it out.

import { isDeepStrictEqual } from "node:util";
import type { ClusterCache } from "../../cache/cluster-cache.ts";
import { commitmentController } from "../../controllers/commitment/controller.ts";
import { findCommitment } from "../../controllers/commitment/migration.ts";
import type { ControllerManager } from "../../controllers/framework/manager.ts";
import type { Commitment, CommitmentSpec } from "../../domain/commitment.ts";
import { getCommitmentSetupError } from "../../domain/commitment.ts";
import { isOwnedSlot } from "../../domain/reservation.ts";
import { serializeCommitment } from "../../manifests/commitment.ts";
import { createSpecPatch } from "../../manifests/commitment-spec.ts";
import { ConflictError, WriteRejectedError } from "../../store/store.ts";
import type { Clock } from "../../util/async/clock.ts";
import { sleep } from "../../util/async/clock.ts";
import { ClientError, getErrorMessage, ServiceUnavailableError } from "../../util/errors.ts";
import { quoteValue } from "../../util/text-format.ts";
import { SECOND } from "../../util/time.ts";

const POLL_INTERVAL_MS = 20;
/** A wait fails if neither the Commitment nor one of its slots changes for this long. */
const PROGRESS_TIMEOUT_MS = 30 * SECOND;
const MAX_ATTEMPTS = 8;

/** The controller has stopped making progress on a commitment, or this replica can no longer observe it. */
class NoProgressError extends Error {}

export interface CommitmentWriterDependencies {
  readonly cache: ClusterCache;
  readonly controllerManager: ControllerManager;
  readonly clock: Clock;
}

export class CommitmentWriter {
  private readonly deps: CommitmentWriterDependencies;

  constructor(deps: CommitmentWriterDependencies) {
    this.deps = deps;
  }

  /** Waits until this replica can write Commitments, and the slots with the label `name` have been migrated. */
  async waitUntilWritable(name: string): Promise<void> {
    const { ledger } = this.deps.cache;
    const isWritable = (): boolean => {
      const setupError = getCommitmentSetupError(ledger.commitmentSyncState);
      if (setupError) throw new ServiceUnavailableError(`commitments cannot be changed: ${setupError}`);
      if (ledger.commitmentSyncState !== "synced") return false;
      const commitment = findCommitment(name, { ledger, now: this.deps.clock.now() });
      if (!commitment) return !ledger.getSlotsByCommitment(name).some((slot) => !slot.isDeleting && isOwnedSlot(slot));
      return (
        commitment.version !== undefined &&
        (commitment.status.observedGeneration !== undefined ||
          !ledger.getSlotsByCommitment(name).some((slot) => !isOwnedSlot(slot)))
      );
    };
    await this.waitUntil(name, isWritable).catch((error) => {
      throw error instanceof NoProgressError ? createUnchangedError(name, error) : error;
    });
  }

  /**
   * Stores `spec`, or deletes the Commitment if it is undefined. `before` must still have its spec: only a change of its
   * status is retried. Every error says whether the write may have taken effect.
   */
  async write(name: string, before: Commitment | undefined, spec: CommitmentSpec | undefined): Promise<void> {
    const { store, ledger } = this.deps.cache;
    for (let attempt = 1; ; attempt++) {
      const current = ledger.getCommitment(name);
      if (current?.uid !== before?.uid || current?.generation !== before?.generation || current?.isDeleting)
        throw new ClientError(
          `commitment ${quoteValue(name)} is being changed by another writer, so this request changed nothing`,
          409,
        );
      try {
        return await this.writeOnce(name, current, spec);
      } catch (error) {
        const isRefused = error instanceof ConflictError || error instanceof WriteRejectedError;
        if (error instanceof WriteRejectedError || (isRefused && attempt === MAX_ATTEMPTS))
          throw createUnchangedError(name, error);
        await store.refresh("Commitment", name).catch(() => {});
        if (isRefused) continue;
        // The response was lost. If the object is unchanged, the write may still be on its way.
        const stored = ledger.getCommitment(name);
        if (spec ? isDeepStrictEqual(stored?.spec, spec) : stored?.uid !== before?.uid) return;
        throw new ServiceUnavailableError(
          `the outcome for commitment ${quoteValue(name)} is unknown: ${getErrorMessage(error)}; the change is applied completely or not at all, so check GET /commitments or repeat the request`,
        );
      }
    }
  }

  /** Stores `spec`, or deletes the Commitment, if it still has the version of `current`. */
  async writeOnce(name: string, current: Commitment | undefined, spec: CommitmentSpec | undefined): Promise<void> {
    const { store } = this.deps.cache;
    if (!spec) return void (await store.remove("Commitment", name, current?.version));
    if (!current) return void (await store.create("Commitment", serializeCommitment(name, spec)));
    const patch = createSpecPatch(current.spec, spec);
    if (patch) await store.patch("Commitment", name, current.version ?? "", { spec: patch }, "spec");
  }

  /** Changes whenever the Commitment or one of its slots does. */
  getFingerprint(name: string): string {
    const { ledger } = this.deps.cache;
    const slots = ledger.getSlotsByCommitment(name);
    const versionSum = slots.reduce((total, { version = 0 }) => total + Number(version), 0);
    return `${ledger.getCommitment(name)?.version} ${slots.length} ${versionSum}`;
  }

  /** Throws a NoProgressError unless `isDone` becomes true. */
  async waitUntil(name: string, isDone: () => boolean): Promise<void> {
    const { controllerManager, clock } = this.deps;
    const getLastError = (): unknown => controllerManager.getLastError({ controller: commitmentController, key: name });
    const earlierError = getLastError();
    let [lastFingerprint, lastProgressAt] = ["", 0];
    while (!isDone()) {
      if (!controllerManager.mayWrite())
        throw new NoProgressError("this replica is not the leader, or its cache is stale");
      const error = getLastError();
      if (error instanceof WriteRejectedError && error !== earlierError) throw new NoProgressError(error.message);
      const fingerprint = this.getFingerprint(name);
      if (fingerprint !== lastFingerprint) [lastFingerprint, lastProgressAt] = [fingerprint, clock.monotonic()];
      if (clock.monotonic() - lastProgressAt > PROGRESS_TIMEOUT_MS)
        throw new NoProgressError(`none of its objects has been written for ${PROGRESS_TIMEOUT_MS / SECOND} s`, {
          cause: error,
        });
      await sleep(clock, POLL_INTERVAL_MS);
    }
  }
}

export const createUnchangedError = (name: string, cause: unknown): ServiceUnavailableError =>
  new ServiceUnavailableError(
    `commitment ${quoteValue(name)} could not be written, and is unchanged: ${getErrorMessage(cause)}`,
  );
