// Schemas of the request bodies and query strings that users write. Nova's body is in nova/body-schema.ts.

import { type Static, Type } from "typebox";
import { MAX_SLOTS } from "../domain/commitment.ts";
import { createOptionalStringSchema, IntentSchema } from "./schemas.ts";

/** The fields that select hosts in a request. */
export const HOST_SELECTION_FIELDS = {
  hosts: Type.Optional(Type.Array(Type.String())),
  selector: Type.Optional(Type.String({ description: "Picks hosts by their labels, as kubectl's -l does." })),
};

export interface HostSelection {
  readonly hosts?: readonly string[];
  readonly selector?: string;
}

const createQuantitySchema = (description: string) =>
  Type.Optional(Type.Unsafe<string | number>({ type: ["string", "number"], description }));

const PROJECT_DESCRIPTION = "The owner's project: an ID, or with Keystone also a name or DOMAIN/NAME.";

export const VM_FIELDS = {
  flavor: createOptionalStringSchema("A flavor's name, in place of cpu and memory. Needs Nova's API."),
  cpu: createQuantitySchema("Cores, such as 4."),
  memory: createQuantitySchema("Such as 16Gi or 16 GiB. G and GB are binary too."),
  project: createOptionalStringSchema(PROJECT_DESCRIPTION),
  resourceGroup: createOptionalStringSchema(
    "The flavor's quota:hw_version. Default: the one group in which the project has slots.",
  ),
  zone: createOptionalStringSchema("An availability zone."),
  domain: createOptionalStringSchema("The name of the owner's domain."),
  traits: createOptionalStringSchema("Required traits, with commas between them. One that starts with ! is forbidden."),
};

export const VmQuery = Type.Object(
  {
    ...VM_FIELDS,
    intent: Type.Optional(IntentSchema),
    vm: createOptionalStringSchema("A VM's ID or its start, so that its own hold and slots count for it."),
    extraSpecs: Type.Optional(Type.Unsafe<Record<string, unknown>>({ type: "object" })),
    pipeline: createOptionalStringSchema("Default: by the flavor's traits."),
    ...HOST_SELECTION_FIELDS,
  },
  { additionalProperties: false },
);

export type VmQuery = Static<typeof VmQuery>;

const createShortStringSchema = (description: string) => Type.Optional(Type.String({ description, maxLength: 255 }));

const createDateSchema = (description: string) =>
  Type.Optional(
    Type.Unsafe<string | null>({
      type: ["string", "null"],
      description: `${description} A date alone is its start in UTC; null is none.`,
    }),
  );

export const CommitmentRequest = Type.Object(
  {
    count: Type.Optional(Type.Number({ description: `How many slots, from 1 to ${MAX_SLOTS}.` })),
    project: createShortStringSchema(PROJECT_DESCRIPTION),
    zone: createShortStringSchema("An availability zone."),
    flavor: createShortStringSchema("The size of each slot. Needs Nova's API."),
    cpu: VM_FIELDS.cpu,
    memory: VM_FIELDS.memory,
    resourceGroup: createShortStringSchema("With cpu and memory, in place of a flavor."),
    flavors: Type.Optional(
      Type.Array(Type.String({ maxLength: 255 }), {
        description:
          "With total, in place of count and a size: the flavors that may use a pool. `*` and `?` are wildcards.",
      }),
    ),
    total: Type.Optional(
      Type.Object(
        { cpu: VM_FIELDS.cpu, memory: VM_FIELDS.memory },
        { additionalProperties: false, description: "The size of a pool." },
      ),
    ),
    domainID: createShortStringSchema("The ID of the owner's domain, if it is an external customer's."),
    start: createDateSchema("From when the owner can use the slots. They block at once."),
    end: createDateSchema("When the slots end."),
    maxPerHost: Type.Optional(
      Type.Unsafe<number | null>({
        type: ["number", "null"],
        description: "No host has more of its slots than this; null is no limit.",
      }),
    ),
  },
  { additionalProperties: false, description: "For a commitment that exists, what is left out stays as it is." },
);

export type CommitmentRequest = Static<typeof CommitmentRequest>;

const MAX_APPLIED_COMMITMENTS = 1000;

export const ApplyRequest = Type.Object(
  {
    commitments: Type.Array(
      Type.Object(
        {
          name: Type.String({ description: "A DNS label." }),
          spec: Type.Unsafe<Record<string, unknown>>({
            type: "object",
            description: "A complete body of PUT /commitments/{name}. What it leaves out is removed.",
          }),
        },
        { additionalProperties: false },
      ),
      { minItems: 1, maxItems: MAX_APPLIED_COMMITMENTS },
    ),
  },
  { additionalProperties: false },
);

export type ApplyRequest = Static<typeof ApplyRequest>;
