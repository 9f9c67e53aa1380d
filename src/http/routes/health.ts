import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import { Registry } from "prom-client";
import { collectGauges } from "../../app/gauges.ts";
import { SECOND } from "../../util/time.ts";
import type { AccessPolicy } from "../plugins/access.ts";
import { isAuthenticated } from "../plugins/access.ts";

const SHADOW_SYNC_TIMEOUT_MS = 10 * SECOND;

const describeTextResponse = (description: string, example: string): object => ({
  description,
  content: { "text/plain": { schema: { type: "string", examples: [example] } } },
});

const describePublicRoute = (summary: string, response: Record<number, object>): object => ({
  schema: { tags: ["Operations"], summary, security: [], response },
});

export const healthRoutes: FastifyPluginAsyncTypebox<{ access: AccessPolicy }> = async (app, { access }) => {
  const { replica, reports } = app;
  // In shadow mode, Nova's requests must reach the upstream scheduler even if the cache never syncs.
  const isReady = (): boolean =>
    replica.isReady ||
    (replica.shadow !== undefined && replica.clock.monotonic() - replica.startedAt > SHADOW_SYNC_TIMEOUT_MS);

  app.get(
    "/healthz",
    describePublicRoute("Whether the process answers", { 200: describeTextResponse("It does.", "ok") }),
    async () => "ok\n",
  );

  app.get(
    "/readyz",
    describePublicRoute("Whether the view has synced once", {
      200: describeTextResponse("It has, even if it is stale now.", "ok"),
      503: describeTextResponse("It has not.", "not synced"),
    }),
    (_, reply) => (isReady() ? reply.send("ok\n") : reply.code(503).send("not synced\n")),
  );

  app.get(
    "/metrics",
    describePublicRoute("Prometheus metrics. Those that name projects or commitments need the token", {
      200: describeTextResponse("The metrics.", "berth_leader 1"),
    }),
    async (request, reply) => {
      const namesCustomers = isAuthenticated(request, access);
      const gauges = await reports.runTask(reply, "metrics", (context) =>
        collectGauges(replica, context, namesCustomers),
      );
      const registry = Registry.merge([replica.metrics.registry, gauges]);
      return reply.type(registry.contentType).send(await registry.metrics());
    },
  );
};
