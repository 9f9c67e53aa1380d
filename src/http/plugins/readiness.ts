import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyInstance } from "fastify";
import type { Replica } from "../../app/replica.ts";
import { ServiceUnavailableError } from "../../util/errors.ts";
import { SECOND } from "../../util/time.ts";

const SYNC_TIMEOUT_MS = 5 * SECOND;
const POLL_INTERVAL_MS = 20;

async function waitUntilReady(replica: Replica): Promise<void> {
  for (const deadline = performance.now() + SYNC_TIMEOUT_MS; !replica.isReady; await sleep(POLL_INTERVAL_MS)) {
    if (performance.now() >= deadline) throw new ServiceUnavailableError("Berth has not read the cluster yet");
  }
}

/** Delays the requests of `scope` until the replica has synced once, or responds with 503 after `SYNC_TIMEOUT_MS`. */
export function requireReadiness(scope: FastifyInstance): void {
  const { replica } = scope;
  scope.addHook("onRequest", (request, _reply, done) => {
    // In shadow mode Nova gets the upstream scheduler's response, which does not depend on the cache.
    if (replica.isReady || (request.routeOptions.config.createsHolds && replica.shadow)) done();
    else waitUntilReady(replica).then(() => done(), done);
  });
}
