import { setTimeout as sleep } from "node:timers/promises";
import { CustomObjectsApi } from "@kubernetes/client-node";
import type { Logger } from "pino";
import type { Backoff } from "../../util/async/backoff.ts";
import { getBackoffMs } from "../../util/async/backoff.ts";
import { ClientError, getErrorMessage } from "../../util/errors.ts";
import { SECOND } from "../../util/time.ts";
import { hasStatus, type KubeClient } from "./client.ts";
import { CUSTOM_RESOURCES } from "./resources.ts";

const BACKOFF: Backoff = { initialMs: 100, maxMs: 4 * SECOND };

/** Cortex's Pipeline CRD is in the same API group as Reservation. Discovery of that group is retried indefinitely. */
async function hasPipelineResource(client: KubeClient, log: Logger): Promise<boolean> {
  for (let failureCount = 1; ; failureCount++) {
    try {
      const { resources } = await client.request(CustomObjectsApi, (api) =>
        api.getAPIResources(CUSTOM_RESOURCES.Reservation),
      );
      return resources.some(({ kind }) => kind === "Pipeline");
    } catch (error) {
      const hint = hasStatus(error, 404) ? "; are both CRDs installed?" : "";
      log.warn({ cause: getErrorMessage(error) + hint }, "the view is behind; the cluster has not been read yet");
      await sleep(getBackoffMs(BACKOFF, failureCount));
    }
  }
}

/** Rejects if Cortex is installed. By default Berth would delete its in-flight Reservations, and place its slots. */
export async function assertCortexAbsent(client: KubeClient, log: Logger): Promise<void> {
  if (!(await hasPipelineResource(client, log))) return;
  throw new ClientError(
    "Cortex is installed in this cluster, so set reconcile.manage to the areas whose Cortex controllers are disabled, such as [holds]; see docs/cortex.md",
  );
}
