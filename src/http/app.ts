import type { ServerOptions } from "node:https";
import fastify, { type FastifyInstance } from "fastify";
import type { Replica } from "../app/replica.ts";
import { SECOND } from "../util/time.ts";
import { createValidationError, handleError } from "./errors.ts";
import { acceptJsonBodies, MAX_BODY_BYTES } from "./json-body.ts";
import { type AccessPolicy, requireAccess } from "./plugins/access.ts";
import { requireReadiness } from "./plugins/readiness.ts";
import { decorateServices } from "./plugins/services.ts";
import { commitmentRoutes } from "./routes/commitments.ts";
import { failoverRoutes } from "./routes/failover.ts";
import { healthRoutes } from "./routes/health.ts";
import { historyRoutes } from "./routes/history.ts";
import { ledgerRoutes } from "./routes/ledger.ts";
import { planRoutes } from "./routes/plans.ts";
import { schedulerRoutes } from "./routes/scheduler.ts";
import { shadowRoutes } from "./routes/shadow.ts";
import { statusRoutes } from "./routes/status.ts";
import { vmQueryRoutes } from "./routes/vm-queries.ts";

export interface AppOptions {
  readonly access: AccessPolicy;
  readonly tls?: ServerOptions;
  /** In shadow mode, the scheduler whose response Nova gets. Without one, Nova's host order is returned unchanged. */
  readonly upstreamUrl?: URL;
  /** Whether to serve the web page and the OpenAPI document. A command that queries a snapshot needs neither. */
  readonly servesPages: boolean;
}

const API_ROUTES = [
  vmQueryRoutes,
  ledgerRoutes,
  historyRoutes,
  failoverRoutes,
  commitmentRoutes,
  planRoutes,
  statusRoutes,
];

export async function buildApp(
  replica: Replica,
  { access, tls, servesPages, upstreamUrl }: AppOptions,
): Promise<FastifyInstance> {
  const app = fastify({
    ...(tls && { https: tls }),
    bodyLimit: MAX_BODY_BYTES,
    requestTimeout: 30 * SECOND,
    // A request that arrives during graceful shutdown must be served, because a 503 makes Nova bypass Berth.
    return503OnClosing: false,
    routerOptions: { ignoreTrailingSlash: true, maxParamLength: 1000 },
    ajv: { customOptions: { coerceTypes: false, removeAdditional: false, useDefaults: false, allowUnionTypes: true } },
    schemaErrorFormatter: createValidationError,
  }) as unknown as FastifyInstance;
  decorateServices(app, replica);
  acceptJsonBodies(app);
  app.setSerializerCompiler(() => JSON.stringify);
  app.setErrorHandler(handleError);

  const pageModule = servesPages ? await import("./routes/pages.ts") : undefined;
  await pageModule?.registerOpenApi(app);
  await app.register(async (scope) => {
    requireAccess(scope, access);
    requireReadiness(scope);
    scope.setNotFoundHandler((_, reply) => reply.code(404).send({ error: "no such route; see /docs" }));
    if (pageModule) await scope.register(pageModule.pageRoutes);
    if (replica.shadow) await scope.register(shadowRoutes, { shadow: replica.shadow, upstreamUrl });
    else await scope.register(schedulerRoutes);
    for (const routes of API_ROUTES) await scope.register(routes);
  });
  // Probes and scrapes need no token, and are served before the replica has synced.
  await app.register(healthRoutes, { access });
  await app.ready();
  return app;
}
