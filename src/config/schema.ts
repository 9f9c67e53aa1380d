// The schema of the configuration file. It validates and decodes the file, and its JSON form is the `config` property
// of the Helm chart's values.schema.json. Each `description` completes the sentence "This key must be ...".
import { type TCodec, type TSchema, type TSchemaOptions, Type } from "typebox";
import { normalizeUserQuantity, parseQuantity } from "../domain/quantity.ts";
import { PACKING_PIPELINE, SPREADING_PIPELINE } from "../domain/request.ts";
import { MIB, type ResourceName } from "../domain/resources.ts";
import { MINUTE, parseDuration, SECOND } from "../util/time.ts";
import {
  DEFAULT_SETTINGS,
  HOST_SOURCES,
  MANAGED_AREAS,
  type ManagedArea,
  type Multipliers,
  type Settings,
} from "./settings.ts";

/** A schema whose values are decoded to a `T`. */
type DecodingSchema<T> = TCodec<TSchema, T>;

const MAX_FAILURE_COUNT = 8;
const MAX_DURATION_MS = 365 * 24 * 60 * MINUTE;
const MAX_MULTIPLIER = 1e9;

/**
 * YAML scalars are parsed as strings, while JSON and Helm have numbers and booleans, so a scalar accepts both forms.
 * `parseText` returns `undefined` for an invalid value. Helm cannot run it, and validates only `keywords`.
 */
function createScalarSchema<T>(
  description: string,
  keywords: TSchemaOptions,
  parseText: (value: string) => T | undefined,
): DecodingSchema<T> {
  const decodeValue = (value: unknown): T | null | undefined => (value === null ? null : parseText(String(value)));
  const refinedSchema = Type.Refine(
    Type.Unsafe({ description, ...keywords }),
    (value) => decodeValue(value) !== undefined,
  );
  return Type.Decode(refinedSchema, decodeValue) as DecodingSchema<T>;
}

const stringSchema = createScalarSchema("text", { type: ["string", "number", "boolean"] }, String);

const booleanSchema = createScalarSchema(
  "true or false",
  { type: ["boolean", "string"], pattern: "^([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee])$" },
  (value) => value.toLowerCase() === "true",
);

const managedAreaSchema = createScalarSchema(
  `among ${MANAGED_AREAS.join(", ")}`,
  { enum: MANAGED_AREAS },
  (value) => value as ManagedArea,
);

// `null` allows a key without a value, which the enum would otherwise reject.
const hostSourceSchema = createScalarSchema(
  HOST_SOURCES.join(" or "),
  { type: "string", enum: [...HOST_SOURCES, null] },
  String,
);

const createIntegerSchema = (maximum: number): DecodingSchema<number> =>
  createScalarSchema(
    `a whole number from 0 to ${maximum}`,
    { type: ["integer", "string"], pattern: "^[0-9]+$", minimum: 0, maximum },
    (value) => (Number(value) <= maximum ? Number(value) : undefined),
  );

const NUMERIC_KEYWORDS = { type: ["number", "string"], pattern: "[0-9]" };

const multiplierSchema = createScalarSchema("a number from -1e9 to 1e9", NUMERIC_KEYWORDS, (value) =>
  Math.abs(Number(value)) <= MAX_MULTIPLIER ? Number(value) : undefined,
);

const createDurationSchema = (minMs: number): DecodingSchema<number> =>
  createScalarSchema(
    `a duration such as 90s or 15m${minMs > 0 ? ", and at least 1s" : ""}`,
    NUMERIC_KEYWORDS,
    (value) => {
      const durationMs = parseDuration(value);
      return durationMs !== undefined && durationMs >= minMs && durationMs <= MAX_DURATION_MS ? durationMs : undefined;
    },
  );

/**
 * A valid Kubernetes quantity takes precedence, so `8G` is decimal. Other forms, such as `8 GiB`, parse as in the CLI.
 */
const parseAmount = (value: string, resource: ResourceName): number | undefined =>
  parseQuantity(value, resource) ?? parseQuantity(normalizeUserQuantity(value, resource), resource);

const cpuSchema = createScalarSchema("a quantity such as 2 or 500m", NUMERIC_KEYWORDS, (value) =>
  parseAmount(value, "cpu"),
);

/** Rejects less than 1Mi: a number copied from Nova's `reserved_host_memory_mb` would be parsed as bytes. */
const memorySchema = createScalarSchema("0, or a quantity of 1Mi or more such as 8Gi", NUMERIC_KEYWORDS, (value) => {
  const bytes = parseAmount(value, "memory");
  return bytes && bytes < MIB ? undefined : bytes;
});

const LIST_KEYWORDS = { description: "a list, such as [a, b]" };
const MAPPING_KEYWORDS = { description: "a mapping" };

/** TypeBox's default pattern for record keys skips the validation of a key that contains a line break. */
const ANY_KEY = Type.String({ pattern: "^[\\s\\S]*$" });

/** YAML parses a key without a value as `null`. */
const toNullable = <T extends TSchema>(schema: T): T =>
  Type.With(schema, { type: [(schema as { type?: unknown }).type, "null"].flat() }) as T;

/** A mapping with fixed keys. An absent or `null` key takes its value from `defaults`. */
function createSectionSchema<T extends object>(
  defaults: T,
  properties: { [K in keyof T]?: TSchema },
): DecodingSchema<T> {
  const optionalProperties = Object.entries<TSchema>(properties as Record<string, TSchema>).map(([key, schema]) => [
    key,
    Type.Optional(toNullable(schema)),
  ]);
  const objectSchema = Type.Object(Object.fromEntries(optionalProperties), {
    ...MAPPING_KEYWORDS,
    additionalProperties: false,
  });
  return Type.Decode(objectSchema, (input) => ({
    ...defaults,
    ...Object.fromEntries(Object.entries(input).filter(([, value]) => value !== null)),
  })) as DecodingSchema<T>;
}

const createMultipliersSchema = (defaults: Multipliers): DecodingSchema<Multipliers> =>
  createSectionSchema(
    defaults,
    Object.fromEntries(Object.keys(defaults).map((weigher) => [weigher, multiplierSchema])),
  );

const { hosts, holds, reconcile, failover, pipelines, domains, history } = DEFAULT_SETTINGS;

const resourceGroupSchema = createSectionSchema(
  { extraSpecs: {} },
  { extraSpecs: Type.Record(ANY_KEY, stringSchema, MAPPING_KEYWORDS) },
);

export const CONFIG_SCHEMA: DecodingSchema<Settings> = createSectionSchema(DEFAULT_SETTINGS, {
  hosts: createSectionSchema(hosts, {
    source: hostSourceSchema,
    headroom: createSectionSchema(hosts.headroom, { cpu: cpuSchema, memory: memorySchema }),
  }),
  holds: createSectionSchema(holds, { ttl: createDurationSchema(SECOND), hosts: createIntegerSchema(100) }),
  reconcile: Type.Decode(
    createSectionSchema(reconcile, {
      manage: Type.Array(managedAreaSchema, LIST_KEYWORDS),
      allocationGrace: createDurationSchema(0),
      missingGrace: createDurationSchema(0),
      repairGrace: createDurationSchema(0),
    }),
    // Compares by identity: a list from the file is a different array, even if it equals the default.
    (input) => ({ ...input, manageIsDefault: input.manage === reconcile.manage }),
  ),
  failover: createSectionSchema(failover, {
    flavors: Type.Record(ANY_KEY, createIntegerSchema(MAX_FAILURE_COUNT), MAPPING_KEYWORDS),
    adopt: booleanSchema,
  }),
  pipelines: createSectionSchema(pipelines, {
    [SPREADING_PIPELINE]: createMultipliersSchema(pipelines[SPREADING_PIPELINE]),
    [PACKING_PIPELINE]: createMultipliersSchema(pipelines[PACKING_PIPELINE]),
  }),
  resourceGroups: Type.Decode(
    Type.Record(ANY_KEY, toNullable(resourceGroupSchema), MAPPING_KEYWORDS),
    (groups) => new Map(Object.entries(groups).map(([name, group]) => [name, group?.extraSpecs ?? {}])),
  ),
  domains: createSectionSchema(domains, {
    names: Type.Decode(Type.Record(ANY_KEY, stringSchema, MAPPING_KEYWORDS), (names) => new Map(Object.entries(names))),
    externalPrefixes: Type.Array(stringSchema, LIST_KEYWORDS),
  }),
  history: createSectionSchema(history, { size: memorySchema }),
});
