// Response schemas of the routes for operational tasks: commitments, migration plans, status and search.
import { type Static, Type } from "typebox";
import { COMMITMENT_STATES } from "../domain/commitment.ts";
import {
  Amount,
  createEnumSchema,
  createIntegerSchema,
  createOptionalStringSchema,
  createStringSchema,
  DecisionRecord,
  ReservationReport,
  VM_QUERY_ECHO_FIELDS,
  Warnings,
} from "./schemas.ts";

const UncertaintyList = Type.Array(createStringSchema(), { description: "What Berth does not know." });

export const CommitmentReport = Type.Object({
  name: createStringSchema(),
  state: createEnumSchema(COMMITMENT_STATES),
  reason: createStringSchema("Why it has that state."),
  project: createStringSchema("The owner's ID."),
  projectName: createOptionalStringSchema("If Keystone has confirmed the project."),
  zone: createOptionalStringSchema(),
  flavor: createOptionalStringSchema(),
  resourceGroup: createOptionalStringSchema(),
  flavors: Type.Optional(Type.Array(createStringSchema(), { description: "The patterns of a pool." })),
  total: Type.Optional(Type.Object(Amount.properties, { description: "The size of a pool." })),
  count: Type.Optional(createIntegerSchema("The slots that it asks for, unless it is a pool.")),
  size: Type.Object(Amount.properties, { description: "Of each slot, or of a pool's largest. Zero if it is unknown." }),
  maxPerHost: Type.Optional(createIntegerSchema()),
  booked: createIntegerSchema("Slots that have not ended."),
  backed: createIntegerSchema("Those whose room is there for their owner."),
  used: createIntegerSchema("Those that have a VM."),
  start: createOptionalStringSchema(),
  end: createOptionalStringSchema(),
});

export const CommitmentList = Type.Object({ commitments: Type.Array(CommitmentReport) });

export const BookingReport = Type.Object({
  ...CommitmentReport.properties,
  dryRun: Type.Boolean({
    description: "If true, nothing was changed, and all but `backed` and `used` is as it would be.",
  }),
  added: Type.Array(Type.Object({ host: createStringSchema(), slots: createIntegerSchema() })),
  dropped: createIntegerSchema(),
  notes: Warnings,
});

export const ApplyReport = Type.Object({
  dryRun: BookingReport.properties.dryRun,
  commitments: Type.Array(
    Type.Object({
      ...CommitmentReport.properties,
      action: createEnumSchema(["created", "changed", "unchanged"] as const),
      changes: Type.Array(
        Type.Object({
          field: createStringSchema(),
          from: createOptionalStringSchema(),
          to: createOptionalStringSchema(),
        }),
        { description: "The fields of its spec that differ from what was stored." },
      ),
      notes: Warnings,
    }),
  ),
});

export const CommitmentEndReport = Type.Object({
  name: createStringSchema(),
  dropped: createIntegerSchema("The slots that it had."),
});

export const InsufficientCapacityReport = Type.Object({
  error: createStringSchema(),
  fit: createIntegerSchema("The largest count that would do."),
});

const MigrationList = Type.Array(
  Type.Object({
    vm: createStringSchema(),
    from: createStringSchema(),
    to: createStringSchema(),
    live: Type.Boolean({ description: "False for a stopped VM." }),
  }),
  { description: "In the order in which they must be made." },
);

export const DrainReport = Type.Object({
  hosts: Type.Array(createStringSchema()),
  possible: Type.Boolean({
    description: "Whether every VM has a host afterwards, and no slot and no protection is lost.",
  }),
  slots: Type.Array(Type.Object({ name: createStringSchema(), from: createStringSchema(), to: createStringSchema() }), {
    description: "Berth moves these by itself.",
  }),
  migrations: MigrationList,
  blocked: Type.Array(
    Type.Object({
      vm: createOptionalStringSchema(),
      slot: createOptionalStringSchema(),
      host: createOptionalStringSchema(),
      reason: createStringSchema(),
    }),
  ),
  unproven: UncertaintyList,
  canGoAtOnce: Type.Optional(createIntegerSchema("If something is blocked: how many of the hosts can go at once.")),
  atOnce: Type.Optional(Type.Array(createStringSchema(), { description: "Those hosts." })),
});

export const MakeRoomReport = Type.Object({
  ...VM_QUERY_ECHO_FIELDS,
  host: Type.Unsafe<string | null>({
    type: ["string", "null"],
    description: "Where the VM fits after the migrations.",
  }),
  migrations: MigrationList,
  reason: createOptionalStringSchema("Why there is no host."),
  unproven: UncertaintyList,
});

/** In descending order of severity. */
export const PROBLEM_KINDS = [
  "stale_view",
  "bypassed",
  "host_down",
  "no_leader",
  "openstack",
  "oversubscribed_host",
  "unbacked_slot",
  "commitment",
  "unprotected_vm",
  "unplaced_slot",
  "invalid_slot",
  "unknown_host",
] as const;

export const StatusProblem = Type.Object({
  kind: createEnumSchema(PROBLEM_KINDS),
  message: createStringSchema("What is wrong, and what to do."),
  host: createOptionalStringSchema(),
  slot: createOptionalStringSchema(),
  vms: Type.Optional(
    Type.Array(Type.Object({ id: createStringSchema(), protected: Type.Boolean() }), {
      description: "The protected first.",
    }),
  ),
});

export const StatusReport = Type.Object({
  ok: Type.Boolean(),
  shadow: Type.Optional(Type.Boolean({ description: "True if this Berth only compares its answers." })),
  problems: Type.Array(StatusProblem, { description: "Worst first." }),
});

export const VmReport = Type.Object({
  id: createStringSchema(),
  host: Type.Unsafe<string | null>({
    type: ["string", "null"],
    description: "Where it runs, if a Hypervisor lists it.",
  }),
  alsoListedOn: Type.Array(createStringSchema(), { description: "Hosts that it is leaving, or was evacuated from." }),
  status: createOptionalStringSchema("In Nova."),
  project: createOptionalStringSchema(),
  flavor: createOptionalStringSchema(),
  size: Type.Optional(Amount),
  slots: Type.Array(ReservationReport, { description: "The slots that it uses, or that protect it." }),
  holds: Type.Array(ReservationReport),
  decisions: Type.Array(DecisionRecord, { description: "Newest first." }),
});

export const SearchReport = Type.Object({
  matches: Type.Array(
    Type.Object({
      kind: createEnumSchema(["host", "commitment", "project", "vm", "reservation"]),
      name: createStringSchema(),
      exact: Type.Boolean({ description: "Whether this is the whole name that was asked for, in any letter case." }),
      about: createStringSchema(),
    }),
    { description: "Exact ones first. At most 10 of a kind." },
  ),
  hasMore: Type.Boolean(),
});

export const DIFFERENCE_KINDS = [
  "intoReservedRoom",
  "refusedOnlyByBerth",
  "refusedOnlyByOther",
  "otherFirstHost",
] as const;

export const ComparisonReport = Type.Object({
  since: createStringSchema(),
  calls: createIntegerSchema("Calls that were compared."),
  sameFirstHost: createIntegerSchema("Both named the same host first."),
  refusedByBoth: createIntegerSchema(),
  otherFirstHost: createIntegerSchema("Both placed the VM, on different hosts."),
  refusedOnlyByBerth: createIntegerSchema(),
  refusedOnlyByOther: createIntegerSchema(),
  intoReservedRoom: createIntegerSchema(
    "The other's first host had no room but in another owner's slot. These are among the others too.",
  ),
  notCompared: createIntegerSchema("Berth could not judge the call, or the other did not answer it."),
  examples: Type.Array(
    Type.Object({
      kind: createEnumSchema(DIFFERENCE_KINDS),
      time: createStringSchema(),
      vm: createStringSchema(),
      project: createOptionalStringSchema(),
      size: Amount,
      berth: createOptionalStringSchema("Berth's first host."),
      other: createOptionalStringSchema("The other's."),
      reason: createStringSchema(),
    }),
    { description: "The latest of each kind." },
  ),
});

export type CommitmentReport = Static<typeof CommitmentReport>;
export type CommitmentList = Static<typeof CommitmentList>;
export type BookingReport = Static<typeof BookingReport>;
export type ApplyReport = Static<typeof ApplyReport>;
export type CommitmentEndReport = Static<typeof CommitmentEndReport>;
export type DrainReport = Static<typeof DrainReport>;
export type MakeRoomReport = Static<typeof MakeRoomReport>;
export type StatusProblem = Static<typeof StatusProblem>;
export type StatusReport = Static<typeof StatusReport>;
export type VmReport = Static<typeof VmReport>;
export type ComparisonReport = Static<typeof ComparisonReport>;
export type SearchReport = Static<typeof SearchReport>;
