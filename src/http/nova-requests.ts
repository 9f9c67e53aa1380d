import type { FastifyReply, FastifyRequest } from "fastify";
import type { Replica } from "../app/replica.ts";
import type { BYPASS_CAUSES } from "../services/metrics.ts";
import { SECOND } from "../util/time.ts";
import { isNovaRequest } from "./dry-run.ts";

const NOVA_TIMEOUT_MS = 10 * SECOND;

export const SCHEDULER_URLS = ["/scheduler", "/scheduler/nova/external"];

function getBypassCause({ statusCode, elapsedTime }: FastifyReply): (typeof BYPASS_CAUSES)[number] | undefined {
  if (statusCode === 200) return elapsedTime >= NOVA_TIMEOUT_MS ? "too_slow" : undefined;
  if (statusCode === 401 || statusCode === 403) return "unauthorized";
  if (statusCode === 422) return "bare_metal";
  if (statusCode === 503) return "not_synced";
  return statusCode < 500 ? "bad_request" : "internal";
}

/** Returns an `onResponse` hook that records the duration of a scheduling request, and counts bypasses. */
export const createMetricsHook =
  ({ metrics, clock }: Replica) =>
  (request: FastifyRequest, reply: FastifyReply, done: () => void): void => {
    metrics.requestDuration.observe(reply.elapsedTime / SECOND);
    const cause = getBypassCause(reply);
    if (cause && isNovaRequest(request)) {
      metrics.bypasses.inc({ cause });
      metrics.lastBypassTimes.set(cause, clock.monotonic());
    }
    done();
  };
