import { readdirSync, readFileSync } from "node:fs";
import { extname } from "node:path";
import swagger from "@fastify/swagger";
import swaggerUi from "@fastify/swagger-ui";
import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import type { FastifyInstance } from "fastify";
import { VERSION } from "../../util/version.ts";

const WEB_DIRECTORY = new URL("../../../dist/web/", import.meta.url);
const CONTENT_TYPES: Record<string, string> = {
  ".html": "text/html",
  ".css": "text/css",
  ".js": "text/javascript",
  ".svg": "image/svg+xml",
};
const PAGE_HEADERS = {
  "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  "x-content-type-options": "nosniff",
  "cache-control": "no-cache",
};

/** Collects the OpenAPI description of all routes that are registered afterwards. */
export async function registerOpenApi(app: FastifyInstance): Promise<void> {
  await app.register(swagger, {
    openapi: {
      openapi: "3.1.0",
      info: {
        title: "Berth",
        version: VERSION,
        description: "A reservation-aware external scheduler for OpenStack Nova.",
      },
      components: {
        securitySchemes: { bearer: { type: "http", scheme: "bearer" }, basic: { type: "http", scheme: "basic" } },
      },
      security: [{ bearer: [] }, { basic: [] }],
    },
  });
}

/** Serves the web page, the OpenAPI document and Swagger UI. */
export const pageRoutes: FastifyPluginAsyncTypebox = async (app) => {
  await app.register(swaggerUi, {
    routePrefix: "/docs",
    theme: { title: "Berth API" },
    uiConfig: { validatorUrl: null },
  });

  const describePage = (summary: string, contentType: string, example: unknown): object => ({
    tags: ["Pages"],
    summary,
    response: { 200: { description: summary, content: { [contentType]: { schema: { examples: [example] } } } } },
  });
  app.get(
    "/openapi.json",
    { schema: describePage("This description; /docs shows it as a page", "application/json", { openapi: "3.1.0" }) },
    async () => app.swagger(),
  );

  for (const fileName of readdirSync(WEB_DIRECTORY)) {
    const content = readFileSync(new URL(fileName, WEB_DIRECTORY));
    const isIndex = fileName === "index.html";
    const schema = isIndex ? describePage("The web page", "text/html", "<!doctype html>") : { hide: true };
    app.get(isIndex ? "/" : `/assets/${fileName}`, { schema }, (_, reply) =>
      reply
        .headers(PAGE_HEADERS)
        .type(`${CONTENT_TYPES[extname(fileName)]}; charset=utf-8`)
        .send(content),
    );
  }
};
