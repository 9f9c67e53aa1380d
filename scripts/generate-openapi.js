// `node scripts/generate-openapi.js` generates the OpenAPI document from the route schemas.
import { writeFileSync } from "node:fs";
import { createServedCluster } from "../test/support/app.js";

export const OPENAPI_FILE = new URL("../openapi/openapi.json", import.meta.url);

export async function generateOpenApiDocument() {
  const server = await createServedCluster([], { servesPages: true });
  const { json } = await server.sendRequest("/openapi.json");
  return `${JSON.stringify(json, null, 2)}\n`;
}

if (import.meta.main) writeFileSync(OPENAPI_FILE, await generateOpenApiDocument());
