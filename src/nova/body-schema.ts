// The subset of Nova's request that Berth reads. Any 400 response makes Nova bypass all reservations, so the schema is
// lenient: nearly every field may be null or absent, and fields that a tenant can set are not validated.
import { type Static, type TSchema, Type } from "typebox";
import { INTENTS } from "../domain/request.ts";

export const NOVA_DATA_KEY = "nova_object.data";

/** An optional, nullable field. A `type` array gives clearer validation errors than a union does. */
const toNullableSchema = <T extends TSchema>(schema: T) =>
  Type.Optional(Type.Unsafe<Static<T> | null>({ ...schema, type: [(schema as { type?: string }).type, "null"] }));

const createNovaObjectSchema = <T extends Parameters<typeof Type.Object>[0]>(fields: T) =>
  Type.Object({ [NOVA_DATA_KEY]: Type.Object(fields) });
const NullableString = toNullableSchema(Type.String());
const NullableStringArray = toNullableSchema(Type.Array(Type.String()));
const NullableBoolean = toNullableSchema(Type.Boolean());
/** An object whose values are validated only where they are used. */
const createMapSchema = (description: string) =>
  toNullableSchema(Type.Unsafe<Record<string, unknown>>({ type: "object", description }));

const RequestSpec = createNovaObjectSchema({
  id: Type.Optional(Type.Unknown({ description: "The same in all calls of a batch." })),
  instance_uuid: Type.String({ maxLength: 255 }),
  project_id: NullableString,
  user_id: NullableString,
  availability_zone: NullableString,
  num_instances: toNullableSchema(Type.Integer()),
  flavor: createNovaObjectSchema({
    name: NullableString,
    vcpus: Type.Integer({ minimum: 0, maximum: 2 ** 31 }),
    memory_mb: Type.Integer({ minimum: 0, maximum: 2 ** 31, description: "In MiB." }),
    extra_specs: createMapSchema("The flavor's extra specs."),
  }),
  image: toNullableSchema(
    createNovaObjectSchema({
      properties: toNullableSchema(Type.Object({ [NOVA_DATA_KEY]: createMapSchema("The image's properties.") })),
    }),
  ),
  scheduler_hints: createMapSchema("Each hint is a list of strings, or a string."),
  ignore_hosts: NullableStringArray,
  force_hosts: NullableStringArray,
  requested_destination: toNullableSchema(
    createNovaObjectSchema({
      host: NullableString,
      cell: Type.Optional(Type.Unknown()),
      aggregates: NullableStringArray,
      forbidden_aggregates: NullableStringArray,
    }),
  ),
  request_level_params: toNullableSchema(
    createNovaObjectSchema({ root_required: NullableStringArray, root_forbidden: NullableStringArray }),
  ),
  pci_requests: toNullableSchema(createNovaObjectSchema({ instance_uuid: NullableString })),
  instance_group: toNullableSchema(
    createNovaObjectSchema({
      uuid: NullableString,
      policy: NullableString,
      policies: NullableStringArray,
      members: NullableStringArray,
      hosts: NullableStringArray,
      _rules: createMapSchema("max_server_per_host."),
    }),
  ),
});

const CortexOptions = Type.Object(
  {
    lock_reservations: NullableBoolean,
    assume_empty_hosts: NullableBoolean,
    skip_history: NullableBoolean,
    ignored_reservation_types: NullableStringArray,
    max_candidates: toNullableSchema(Type.Integer({ minimum: 0 })),
  },
  { description: "Sent by Cortex's controllers. A body that has options makes no hold." },
);

const OfferedHosts = Type.Array(Type.Object({ host: Type.String() }), {
  description: "The hosts that Nova offers, best first.",
});

/** The fields that Berth's Nova plugin adds. They are outside `spec`, so no tenant can set them. */
const PLUGIN_FIELDS = {
  // This is not an enum, because a plugin that is newer than Berth must not get a 400 for a new intent.
  intent: toNullableSchema(
    Type.String({ description: `One of ${INTENTS.join(", ")}. Otherwise it is read from the spec.` }),
  ),
  source: toNullableSchema(Type.String({ description: "The host that a moving VM leaves." })),
  for_alternates: toNullableSchema(
    Type.Boolean({ description: "Whether this is a batch's last call, which places no VM." }),
  ),
  cells: createMapSchema("For each cell's UUID, a list of the offered hosts that are in it."),
};

const OPTIONAL_FIELDS = {
  weights: createMapSchema("Nova's weight for each host."),
  pipeline: NullableString,
  options: toNullableSchema(CortexOptions),
  ...PLUGIN_FIELDS,
};

export const NovaBody = Type.Object({ spec: RequestSpec, hosts: OfferedHosts, ...OPTIONAL_FIELDS });
/** If `hosts` is omitted, an explanation evaluates every host. */
export const NovaExplainBody = Type.Object({
  spec: RequestSpec,
  hosts: Type.Optional(OfferedHosts),
  ...OPTIONAL_FIELDS,
});

export type NovaBody = Static<typeof NovaBody>;
export type NovaExplainBody = Static<typeof NovaExplainBody>;
export type NovaSpec = Static<typeof RequestSpec>[typeof NOVA_DATA_KEY];

/** The UUID of the cell that a moving VM must stay in. */
export function getDestinationCell({ spec }: NovaBody): string | undefined {
  const cell = spec[NOVA_DATA_KEY].requested_destination?.[NOVA_DATA_KEY].cell as
    | { [NOVA_DATA_KEY]?: { uuid?: unknown } }
    | null
    | undefined;
  const uuid = cell?.[NOVA_DATA_KEY]?.uuid;
  return typeof uuid === "string" ? uuid : undefined;
}

/** Removes the cell's passwords and the caller's context from `body`, before it is forwarded to another replica. */
export function removeSecrets(body: NovaBody): NovaBody {
  const { spec, hosts, weights, pipeline, options, intent, source, cells, for_alternates } = body;
  const specData = { ...spec[NOVA_DATA_KEY] };
  const destination = specData.requested_destination?.[NOVA_DATA_KEY];
  if (destination && "cell" in destination) {
    const uuid = getDestinationCell(body);
    specData.requested_destination = {
      [NOVA_DATA_KEY]: { ...destination, cell: uuid ? { [NOVA_DATA_KEY]: { uuid } } : null },
    };
  }
  return {
    spec: { [NOVA_DATA_KEY]: specData },
    hosts,
    weights,
    pipeline,
    options,
    intent,
    source,
    cells,
    for_alternates,
  };
}
