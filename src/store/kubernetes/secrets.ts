import { CoreV1Api } from "@kubernetes/client-node";
import { createTimeout } from "../../util/async/timeout.ts";
import { SECOND } from "../../util/time.ts";
import type { KubeClient } from "./client.ts";
import { hasStatus } from "./client.ts";

/** Argo CD would treat a Secret with the release's `app.kubernetes.io/instance` label as managed, and prune it. */
const LABELS = { "app.kubernetes.io/name": "berth" };
const CREATE_TIMEOUT_MS = 30 * SECOND;

/**
 * Resolves to false if the Secret exists. It only creates, so it needs no permission to read Secrets, and of two
 * concurrent calls the first one wins.
 */
export async function createSecret(
  client: KubeClient,
  namespace: string,
  name: string,
  stringData: Record<string, string>,
): Promise<boolean> {
  const body = { metadata: { name, labels: LABELS }, stringData };
  using timeout = createTimeout(CREATE_TIMEOUT_MS);
  try {
    await client.requestWithRetries(
      CoreV1Api,
      (api) => api.createNamespacedSecret({ namespace, body }),
      timeout.signal,
    );
    return true;
  } catch (error) {
    if (hasStatus(error, 409)) return false;
    throw error;
  }
}
