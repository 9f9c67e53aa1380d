// `node scripts/generate-values-schema.js` copies `CONFIG_SCHEMA` into the chart's values schema, as `config`.
import { readFileSync, writeFileSync } from "node:fs";
import { CONFIG_SCHEMA } from "#berth/config/schema.ts";

export const VALUES_SCHEMA_FILE = new URL("../deploy/chart/values.schema.json", import.meta.url);

export function generateValuesSchema() {
  const schema = JSON.parse(readFileSync(VALUES_SCHEMA_FILE, "utf8"));
  schema.properties.config = { $comment: "Written by `npm run chart-schema`. Do not edit.", ...CONFIG_SCHEMA };
  return `${JSON.stringify(schema, null, 2)}\n`;
}

if (import.meta.main) writeFileSync(VALUES_SCHEMA_FILE, generateValuesSchema());
