// Checks the JSON responses that tests receive against openapi/openapi.json. Objects are closed for this, so that a
// renamed or leaked internal field fails the test that sees it.
import { Compile } from "typebox/schema";
import openApi from "../../openapi/openapi.json" with { type: "json" };

const routes = Object.entries(openApi.paths).map(([template, operations]) => ({
  pattern: new RegExp(`^${template.replace(/\{\w+}/g, "[^/]+")}$`),
  operations,
}));
const validators = new Map();

const closeObjects = (schema) =>
  JSON.parse(JSON.stringify(schema), (_, value) =>
    value?.type === "object" && value.properties ? { additionalProperties: false, ...value } : value,
  );

/** Throws if the OpenAPI description has a JSON schema for this response, and `json` does not match it. */
export function checkResponseSchema(method, url, status, json) {
  const path = url.split("?")[0];
  const responses = routes.find(({ pattern }) => pattern.test(path))?.operations[method.toLowerCase()]?.responses;
  const response = responses?.[status] ?? responses?.[`${Math.floor(status / 100)}XX`];
  const schema = response?.content?.["application/json"]?.schema;
  if (!schema) return;
  const validator = validators.getOrInsertComputed(schema, () => Compile(closeObjects(schema)));
  if (validator.Check(json)) return;
  const [, errors] = validator.Errors(json);
  const details = errors.map(
    ({ instancePath, message, params }) => `${instancePath} ${message} ${JSON.stringify(params)}`,
  );
  throw new Error(`the ${status} response to ${method} ${url} does not match its schema: ${details.join("; ")}`);
}
