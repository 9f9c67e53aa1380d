// Response schemas. The types of the reports and the OpenAPI document are derived from them.
import { type Static, Type } from "typebox";
import { INTENTS } from "../domain/request.ts";
import { RESERVATION_STATES } from "../domain/reservation.ts";
import type { NovaExplainBody } from "../nova/body-schema.ts";

export const createStringSchema = (description?: string) => Type.String({ description });
export const createOptionalStringSchema = (description?: string) => Type.Optional(createStringSchema(description));
export const createIntegerSchema = (description?: string) => Type.Integer({ description });
export const createEnumSchema = <const T extends readonly string[]>(values: T) =>
  Type.Unsafe<T[number]>({ type: "string", enum: values });

export const Amount = Type.Object({
  cpu: Type.Number({ description: "Cores." }),
  memory: createIntegerSchema("Bytes."),
});
export const ReservationTypeSchema = createEnumSchema(["committed", "failover", "hold"]);
export const ReservationStateSchema = createEnumSchema(RESERVATION_STATES);
export const IntentSchema = createEnumSchema(INTENTS);
export const DecisionOutcome = createEnumSchema(["placed", "refused", "foreign"]);

export const ErrorResponse = Type.Object({ error: createStringSchema("The cause, and the way out.") });

export const ReservationReport = Type.Object({
  name: createStringSchema(),
  type: ReservationTypeSchema,
  state: ReservationStateSchema,
  host: createOptionalStringSchema(),
  size: Amount,
  blocked: Type.Object(Amount.properties, { description: "What it keeps from others on that host, now." }),
  credit: Type.Object(Amount.properties, { description: "What its owner may draw, now." }),
  why: createStringSchema("Why it blocks that much."),
  project: createOptionalStringSchema(),
  resourceGroup: createOptionalStringSchema(),
  commitment: createOptionalStringSchema(),
  endTime: createOptionalStringSchema(),
});

export const HostReport = Type.Object({
  name: createStringSchema(),
  zone: createOptionalStringSchema(),
  labels: Type.Optional(
    Type.Unsafe<Record<string, string>>({ type: "object", additionalProperties: { type: "string" } }),
  ),
  trouble: createOptionalStringSchema("Why it takes no VM, whatever room it has."),
  capacity: Amount,
  allocated: Amount,
  unexplained: Type.Optional(
    Type.Object(Amount.properties, {
      description: "The part of `allocated` that only Placement counts, such as the old size of an unconfirmed resize.",
    }),
  ),
  blocked: Amount,
  free: Type.Object(Amount.properties, { description: "Negative on an oversubscribed host." }),
  blockedBy: Type.Object({ committed: Amount, failover: Amount, hold: Amount }),
  vmCount: createIntegerSchema(),
  blocks: Type.Optional(Type.Array(ReservationReport)),
  vms: Type.Optional(
    Type.Array(
      Type.Object({
        id: createStringSchema(),
        active: Type.Boolean(),
        evacuatedTo: createOptionalStringSchema("Where it runs now, if it was evacuated from this host."),
        flavor: createOptionalStringSchema(),
        project: createOptionalStringSchema(),
        size: Type.Optional(Amount),
        slots: Type.Array(createStringSchema(), { description: "The slots that it uses, or that protect it." }),
      }),
    ),
  ),
});

export const HostList = Type.Object({ hosts: Type.Array(HostReport) });
export const ReservationList = Type.Object({ reservations: Type.Array(ReservationReport) });

export const HostVerdict = Type.Object({
  host: createStringSchema(),
  score: Type.Optional(Type.Number()),
  parts: Type.Optional(
    Type.Unsafe<Record<string, number>>({
      type: "object",
      additionalProperties: { type: "number" },
      description: "Each weigher's score times its multiplier.",
    }),
  ),
  slot: createOptionalStringSchema("The slot that the VM would draw on."),
  rejectedBy: createOptionalStringSchema("The filter."),
  reason: createOptionalStringSchema(),
});

export const Warnings = Type.Array(createStringSchema(), {
  description: "What to know beside the answer, such as a project without slots.",
});

export const VM_QUERY_ECHO_FIELDS = {
  size: Amount,
  flavor: createOptionalStringSchema(),
  project: createOptionalStringSchema(),
  resourceGroup: createOptionalStringSchema(),
  notes: Type.Optional(Warnings),
};

export const Explanation = Type.Object({
  intent: IntentSchema,
  why: createStringSchema("Why the intent was read so."),
  ...VM_QUERY_ECHO_FIELDS,
  zone: createOptionalStringSchema(),
  pipeline: createStringSchema(),
  offered: createIntegerSchema(),
  accepted: createIntegerSchema(),
  funnel: Type.Array(
    Type.Object({ filter: createStringSchema(), rejected: createIntegerSchema(), left: createIntegerSchema() }),
  ),
  hosts: Type.Array(HostVerdict, { description: "Accepted hosts, best first; then rejected ones, nearest first." }),
});

export const DecisionRecord = Type.Object({
  id: createIntegerSchema("Unique, also across restarts. A later decision has a higher one."),
  time: createStringSchema(),
  vm: createStringSchema(),
  outcome: DecisionOutcome,
  dryRun: Type.Boolean(),
  holds: Type.Array(createStringSchema()),
  slotNotOffered: createOptionalStringSchema("A slot for this VM on a host that Nova did not offer."),
  ...Explanation.properties,
  hosts: Type.Array(HostVerdict, { description: "The best hosts, or for a refusal the nearest misses." }),
  request: Type.Optional(
    Type.Unsafe<NovaExplainBody>({
      type: "object",
      description:
        "The request without its secrets, as /scheduler/explain takes it. Only a refusal among at most 100 hosts keeps them.",
    }),
  ),
});

export const DecisionList = Type.Object({ decisions: Type.Array(DecisionRecord, { description: "Newest first." }) });

export const CapacityTotals = Type.Object({
  zones: Type.Array(
    Type.Object({
      zone: createOptionalStringSchema(),
      hosts: createIntegerSchema("Hosts in service. Only they count in the amounts."),
      outOfService: createIntegerSchema(),
      capacity: Amount,
      allocated: Amount,
      committed: Amount,
      failover: Type.Object(Amount.properties, { description: "The cost of failover: what its slots block." }),
      held: Amount,
      free: Amount,
      stranded: Type.Object(Amount.properties, {
        description:
          "The part of `free` that VMs of the zone's usual shape cannot use, as its host lacks the other resource.",
      }),
    }),
  ),
});

export const CapacityReport = Type.Object({
  ...VM_QUERY_ECHO_FIELDS,
  zones: Type.Array(
    Type.Object({
      zone: createOptionalStringSchema(),
      hosts: createIntegerSchema("Hosts that suit the VM, with or without room."),
      stranger: createIntegerSchema("How many fit for a project that has no slot."),
      project: Type.Optional(createIntegerSchema("How many fit for the given project.")),
    }),
  ),
});

const DRILLED_VM_FIELDS = {
  vm: createStringSchema(),
  from: createStringSchema("Its own host."),
  project: createStringSchema(),
  size: Amount,
  protected: Type.Boolean(),
};

export const DrillReport = Type.Object({
  hosts: Type.Array(createStringSchema()),
  verdict: createEnumSchema(["safe", "unsafe", "unproven"]),
  safe: Type.Boolean({ description: "Whether the verdict is `safe`: every protected VM is known to come back." }),
  unproven: Type.Array(createStringSchema(), { description: "What Berth does not know." }),
  stranded: Type.Array(Type.Object({ ...DRILLED_VM_FIELDS, reason: createStringSchema() })),
  placed: Type.Array(
    Type.Object({ ...DRILLED_VM_FIELDS, host: createStringSchema(), slot: createOptionalStringSchema() }),
  ),
  unknown: Type.Array(createStringSchema(), { description: "VMs whose size Berth cannot know." }),
});

export const DrillList = Type.Object({ drills: Type.Array(DrillReport) });

export const FailoverReport = Type.Object({
  idle: createOptionalStringSchema("Why the planner is not running."),
  zones: Type.Array(
    Type.Object({
      zone: createOptionalStringSchema(),
      vms: createIntegerSchema("VMs to protect."),
      slots: createIntegerSchema(),
      reserved: Amount,
      least: Type.Object(Amount.properties, {
        description: "What the worst failure would evacuate: no plan reserves less.",
      }),
    }),
  ),
  unprotected: Type.Array(
    Type.Object({
      vm: createStringSchema(),
      host: createStringSchema(),
      flavor: createStringSchema(),
      reason: createStringSchema(),
    }),
  ),
  unknown: createIntegerSchema("VMs of which Nova's API has told nothing."),
});

export type Amount = Static<typeof Amount>;
export type ReservationReport = Static<typeof ReservationReport>;
export type ReservationList = Static<typeof ReservationList>;
export type HostReport = Static<typeof HostReport>;
export type HostList = Static<typeof HostList>;
export type HostVerdict = Static<typeof HostVerdict>;
export type Explanation = Static<typeof Explanation>;
export type DecisionRecord = Static<typeof DecisionRecord>;
export type DecisionList = Static<typeof DecisionList>;
export type CapacityReport = Static<typeof CapacityReport>;
export type CapacityTotals = Static<typeof CapacityTotals>;
export type DrillReport = Static<typeof DrillReport>;
export type DrillList = Static<typeof DrillList>;
export type FailoverReport = Static<typeof FailoverReport>;
