// A Commitment's `spec`, which is also the body of `PUT /commitments/{name}`. People write it, so sizes and dates are
// read as in a command.
import type { CommitmentShape, CommitmentSpec, PoolShape } from "../domain/commitment.ts";
import { MAX_SLOTS } from "../domain/commitment.ts";
import { parseUserAmount, parseUserTime } from "../domain/parse-user-input.ts";
import { toQuantities } from "../domain/quantity.ts";
import type { ResourceName, Resources } from "../domain/resources.ts";
import { CORE, RESOURCE_NAMES } from "../domain/resources.ts";
import { ClientError } from "../util/errors.ts";
import type { JsonObject } from "../util/json.ts";
import { isObject } from "../util/json.ts";
import { createMergePatch } from "../util/merge-patch.ts";
import { formatSuggestion } from "../util/suggest.ts";
import { quoteValue } from "../util/text-format.ts";
import { toOptionalTimestamp, toTimestamp } from "../util/time.ts";

const MAX_TEXT_LENGTH = 255;
const MAX_FLAVOR_PATTERNS = 32;
export const SHAPE_FIELDS = {
  flavor: ["count", "flavor"],
  resources: ["count", "cpu", "memory", "resourceGroup"],
  pool: ["flavors", "total"],
} as const satisfies Record<CommitmentShape["type"], readonly string[]>;
const ALL_SHAPE_FIELDS = [...new Set(Object.values(SHAPE_FIELDS).flat())];
const ALL_FIELDS = ["project", "zone", ...ALL_SHAPE_FIELDS, "domainID", "start", "end", "maxPerHost"];

const isPresent = (value: unknown): boolean => value !== undefined && value !== null;

function rejectUnknownFields(json: JsonObject, knownFields: readonly string[], prefix = ""): void {
  const unknownField = Object.keys(json).find((field) => !knownFields.includes(field));
  if (unknownField === undefined) return;
  throw new ClientError(
    `${quoteValue(prefix + unknownField)} is not a known field${formatSuggestion(unknownField, knownFields)}`,
  );
}

function requireField<T>(value: T | undefined, field: string): T {
  if (value === undefined) throw new ClientError(`${field} is missing`);
  return value;
}

/** A blank string reads as absent. YAML and JSON may give a number for a name such as `2101`. */
function parseText(value: unknown, field: string): string | undefined {
  if (!isPresent(value)) return undefined;
  if ((typeof value !== "string" && typeof value !== "number") || String(value).length > MAX_TEXT_LENGTH)
    throw new ClientError(`${field} must be text of at most ${MAX_TEXT_LENGTH} characters, not ${quoteValue(value)}`);
  return String(value).trim() || undefined;
}

function parseSlotCount(value: unknown, field: string): number | undefined {
  const text = parseText(value, field);
  if (text === undefined) return undefined;
  const count = /^\d+$/.test(text) ? Number(text) : 0;
  if (count < 1 || count > MAX_SLOTS)
    throw new ClientError(`${field} must be a whole number from 1 to ${MAX_SLOTS}, not ${quoteValue(value)}`);
  return count;
}

function parseDate(value: unknown, field: string): number | undefined {
  if (!isPresent(value)) return undefined;
  return parseUserTime(parseText(value, field) ?? "", field);
}

function parseResources(json: JsonObject, prefix: string): Resources {
  const parseAmount = (resource: ResourceName): number => {
    const field = prefix + resource;
    return parseUserAmount(requireField(parseText(json[resource], field), field), resource, field);
  };
  return { cpu: parseAmount("cpu"), memory: parseAmount("memory") };
}

function parsePool({ flavors, total }: JsonObject): PoolShape {
  const isValidList = Array.isArray(flavors) && flavors.length > 0 && flavors.length <= MAX_FLAVOR_PATTERNS;
  if (!isValidList)
    throw new ClientError(
      `flavors must be a list of 1 to ${MAX_FLAVOR_PATTERNS} patterns, such as ["g_*"], not ${quoteValue(flavors ?? null)}`,
    );
  if (!isObject(total))
    throw new ClientError(`total must be a mapping with cpu and memory, not ${quoteValue(total ?? null)}`);
  rejectUnknownFields(total, RESOURCE_NAMES, "total.");
  const patterns = flavors.map((pattern, index) =>
    requireField(parseText(pattern, `flavors[${index}]`), `flavors[${index}]`),
  );
  return { type: "pool", flavorPatterns: [...new Set(patterns)].sort(), total: parseResources(total, "total.") };
}

/** The type of shape that the fields of `json` ask for. Undefined if it has none but `count`. */
export function detectShapeType(json: JsonObject): CommitmentShape["type"] | undefined {
  return (["pool", "flavor", "resources"] as const).find((type) =>
    SHAPE_FIELDS[type].some((field) => field !== "count" && isPresent(json[field])),
  );
}

function parseShape(json: JsonObject): CommitmentShape {
  const type = detectShapeType(json);
  if (!type) throw new ClientError("flavor is missing; or give cpu, memory and resourceGroup; or flavors and total");
  const allowedFields: readonly string[] = SHAPE_FIELDS[type];
  const extraField = ALL_SHAPE_FIELDS.find((field) => isPresent(json[field]) && !allowedFields.includes(field));
  if (extraField) throw new ClientError(`give either ${allowedFields.join(" and ")}, or ${extraField}, not both`);
  if (type === "pool") return parsePool(json);
  const count = requireField(parseSlotCount(json.count, "count"), "count");
  if (type === "flavor") return { type, count, flavor: requireField(parseText(json.flavor, "flavor"), "flavor") };
  const size = parseResources(json, "");
  const resourceGroup = requireField(parseText(json.resourceGroup, "resourceGroup"), "resourceGroup");
  return { type, count, size, resourceGroup };
}

/** Throws a ClientError that names the first invalid field. */
export function parseCommitmentSpec(json: unknown): CommitmentSpec {
  if (!isObject(json)) throw new ClientError(`spec must be a mapping, not ${quoteValue(json ?? null)}`);
  rejectUnknownFields(json, ALL_FIELDS);
  const [start, end] = [parseDate(json.start, "start"), parseDate(json.end, "end")];
  if (start !== undefined && end !== undefined && end <= start)
    throw new ClientError(`end (${toTimestamp(end)}) must be after start (${toTimestamp(start)})`);
  return {
    project: requireField(parseText(json.project, "project"), "project"),
    zone: requireField(parseText(json.zone, "zone"), "zone"),
    domainId: parseText(json.domainID, "domainID"),
    shape: parseShape(json),
    start,
    end,
    maxPerHost: parseSlotCount(json.maxPerHost, "maxPerHost"),
  };
}

/** `parseUserAmount` reads no millicores, and a CRD field that is an integer or a string takes no fraction. */
const serializeResources = (resources: Resources): JsonObject => ({
  cpu: resources.cpu % CORE === 0 ? resources.cpu / CORE : String(resources.cpu / CORE),
  memory: toQuantities(resources).memory,
});

function serializeShape(shape: CommitmentShape): JsonObject {
  if (shape.type === "pool") return { flavors: shape.flavorPatterns, total: serializeResources(shape.total) };
  if (shape.type === "flavor") return { count: shape.count, flavor: shape.flavor };
  return { count: shape.count, ...serializeResources(shape.size), resourceGroup: shape.resourceGroup };
}

export const serializeCommitmentSpec = (spec: CommitmentSpec): JsonObject => ({
  project: spec.project,
  zone: spec.zone,
  ...serializeShape(spec.shape),
  domainID: spec.domainId,
  start: toOptionalTimestamp(spec.start),
  end: toOptionalTimestamp(spec.end),
  maxPerHost: spec.maxPerHost,
});

/** A merge patch that turns any stored spec, even an unparsable one, into `spec`. */
export function createSpecPatch(before: CommitmentSpec | undefined, after: CommitmentSpec): JsonObject | undefined {
  const json = serializeCommitmentSpec(after);
  // Fields that do not change keep the spelling of their author, so that a GitOps tool sees no drift.
  if (before) return createMergePatch(serializeCommitmentSpec(before), json);
  return Object.fromEntries(ALL_FIELDS.map((field) => [field, json[field] ?? null]));
}
