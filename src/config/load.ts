// Loads the configuration file, and reports its first validation error.
import type { TLocalizedValidationError } from "typebox/error";
import { DecodeUnsafe, Errors, Pointer } from "typebox/value";
import { ClientError } from "../util/errors.ts";
import { readDocuments } from "../util/files.ts";
import type { JsonObject } from "../util/json.ts";
import { quoteValue } from "../util/text-format.ts";
import { CONFIG_SCHEMA } from "./schema.ts";
import type { Settings } from "./settings.ts";

interface SchemaNode {
  readonly description: string;
  readonly properties?: object;
}

function formatValidationError({ schemaPath, instancePath }: TLocalizedValidationError, document: unknown): string {
  const getSchemaNode = (path: string): SchemaNode => Pointer.Get(CONFIG_SCHEMA, path.slice("#".length)) as SchemaNode;
  const segments = Pointer.Fragments(instancePath);
  // An error in a list item is reported under the list's key.
  const key = (schemaPath.endsWith("/items") ? segments.slice(0, -1) : segments).join(".") || "the file";
  const sectionPath = schemaPath.replace(/\/additionalProperties$/, "");
  if (sectionPath !== schemaPath) {
    const validKeys = Object.keys(getSchemaNode(sectionPath).properties ?? {});
    return `${key} is not a known key; valid keys are ${validKeys.join(", ")}`;
  }
  const value = segments.reduce((parent, segment) => (parent as JsonObject)[segment], document);
  const valueSuffix = typeof value === "object" ? "" : `, not ${quoteValue(value)}`;
  return `${key} must be ${getSchemaNode(schemaPath).description}${valueSuffix}`;
}

export function loadConfig(path: string | undefined): Settings {
  const documents = path === undefined ? [] : readDocuments(path);
  if (documents.length > 1)
    throw new ClientError(`${path}: expected 1 YAML document, found ${documents.length} documents`);
  const document = documents[0] ?? {};
  const [error] = Errors(CONFIG_SCHEMA, document);
  if (error) throw new ClientError(`${path}: ${formatValidationError(error, document)}`);
  // `DecodeUnsafe` mutates its input, and YAML aliases share one object. The JSON round trip unshares them.
  return DecodeUnsafe({}, CONFIG_SCHEMA, JSON.parse(JSON.stringify(document))) as Settings;
}
