// Examples for the OpenAPI document. They are typed, so that the compiler checks them against the schemas.
import { SPREADING_PIPELINE } from "../domain/request.ts";
import { GIB } from "../domain/resources.ts";
import { NOVA_DATA_KEY, type NovaBody } from "../nova/body-schema.ts";
import type * as Jobs from "./job-schemas.ts";
import type { VmQuery } from "./request-schemas.ts";
import type * as Reports from "./schemas.ts";

const VM_ID = "6f1c2a9e-3b7d-4c55-9e0a-8d2f4b6c1a70";
const PROJECT_ID = "9a1b0c2d3e4f45a6b7c8d9e0f1a2b3c4";
const createAmount = (cpu: number): Reports.Amount => ({ cpu, memory: cpu * 4 * GIB });

export const novaBody: NovaBody = {
  spec: {
    [NOVA_DATA_KEY]: {
      instance_uuid: VM_ID,
      project_id: PROJECT_ID,
      flavor: {
        [NOVA_DATA_KEY]: { name: "g_c4_m16", vcpus: 4, memory_mb: 16384, extra_specs: { "quota:hw_version": "2101" } },
      },
    },
  },
  hosts: [{ host: "node001" }, { host: "node003" }],
  weights: { node001: 2.5, node003: 1.9 },
};

export const vmQuery: VmQuery = { cpu: 4, memory: "16Gi" };

export const reservation: Reports.ReservationReport = {
  name: "commitment-1",
  type: "committed",
  state: "ready",
  host: "node001",
  size: createAmount(16),
  blocked: createAmount(12),
  credit: createAmount(12),
  why: `kept for project ${PROJECT_ID}; its VMs use 4 CPU, 16 GiB`,
  project: PROJECT_ID,
  resourceGroup: "2101",
};

export const host: Reports.HostReport = {
  name: "node001",
  zone: "az-a",
  capacity: createAmount(64),
  allocated: createAmount(4),
  blocked: createAmount(12),
  free: createAmount(48),
  blockedBy: { committed: createAmount(12), failover: createAmount(0), hold: createAmount(0) },
  vmCount: 1,
  blocks: [reservation],
};

export const explanation: Reports.Explanation = {
  intent: "create",
  why: "the destination has no cell, and no host lists the VM",
  size: createAmount(4),
  project: PROJECT_ID,
  resourceGroup: "2101",
  pipeline: SPREADING_PIPELINE,
  offered: 2,
  accepted: 1,
  funnel: [
    { filter: "in-service", rejected: 1, left: 1 },
    { filter: "capacity", rejected: 0, left: 1 },
  ],
  hosts: [
    { host: "node001", score: 101.5, parts: { committedSlot: 100, memoryBalance: 1.5 }, slot: "commitment-1" },
    { host: "node003", rejectedBy: "in-service", reason: "out of service: in maintenance (ha)" },
  ],
};

export const decisions: Reports.DecisionList = {
  decisions: [
    {
      id: 1,
      time: "2030-01-31T12:00:00.000Z",
      vm: VM_ID,
      outcome: "placed",
      dryRun: false,
      holds: [`hold-${VM_ID}-node001`],
      ...explanation,
      hosts: explanation.hosts.slice(0, 1),
    },
  ],
};

export const capacity: Reports.CapacityReport = {
  size: createAmount(4),
  project: PROJECT_ID,
  resourceGroup: "2101",
  zones: [{ zone: "az-a", hosts: 1, stranger: 12, project: 15 }],
};

export const drill: Reports.DrillReport = {
  hosts: ["node001"],
  verdict: "safe",
  safe: true,
  unproven: [],
  placed: [
    {
      vm: VM_ID,
      from: "node001",
      project: "acme",
      size: createAmount(4),
      protected: true,
      host: "node003",
      slot: "failover-1",
    },
  ],
  stranded: [],
  unknown: [],
};

export const failover: Reports.FailoverReport = {
  zones: [{ zone: "az-a", vms: 18, slots: 2, reserved: createAmount(28), least: createAmount(14) }],
  unprotected: [
    { vm: VM_ID, host: "node001", flavor: "hana_c240_m3840", reason: "the hosts that suit it have no room" },
  ],
  unknown: 0,
};

export const commitmentRequest = { project: "acme", zone: "az-a", flavor: "g_c4_m16", count: 40, end: "2040-01-01" };

export const commitment: Jobs.CommitmentReport = {
  name: "acme-2030",
  state: "active",
  reason: "All of its slots are backed.",
  project: PROJECT_ID,
  projectName: "acme",
  zone: "az-a",
  flavor: "g_c4_m16",
  resourceGroup: "2101",
  size: createAmount(4),
  count: 40,
  booked: 40,
  backed: 40,
  used: 12,
  end: "2040-01-01T00:00:00Z",
};

export const booking: Jobs.BookingReport = {
  ...commitment,
  dryRun: false,
  added: [{ host: "node003", slots: 40 }],
  dropped: 0,
  notes: [],
};

export const applyRequest = { commitments: [{ name: "acme-2030", spec: commitmentRequest }] };

export const apply: Jobs.ApplyReport = {
  dryRun: false,
  commitments: [{ ...commitment, action: "changed", changes: [{ field: "count", from: "30", to: "40" }], notes: [] }],
};

export const insufficientCapacity = { error: "az-a has room for 31 of the 40 slots, so nothing was changed", fit: 31 };

const migrations = [{ vm: VM_ID, from: "node001", to: "node003", live: true }];

export const drain: Jobs.DrainReport = {
  hosts: ["node001"],
  possible: true,
  slots: [{ name: "acme-2030-1", from: "node001", to: "node005" }],
  migrations,
  blocked: [],
  unproven: [],
};

export const makeRoom: Jobs.MakeRoomReport = { size: createAmount(128), host: "node001", migrations, unproven: [] };

export const status: Jobs.StatusReport = {
  ok: false,
  problems: [
    {
      kind: "unplaced_slot",
      message: "Slot acme-1 has no host: No host that suits it has 480 CPU, 7.5 TiB free.",
      slot: "acme-1",
    },
  ],
};

export const vm: Jobs.VmReport = {
  id: VM_ID,
  host: "node001",
  alsoListedOn: [],
  slots: [reservation],
  holds: [],
  decisions: [],
};

export const comparison: Jobs.ComparisonReport = {
  since: "2030-01-31T12:00:00Z",
  calls: 10,
  sameFirstHost: 6,
  refusedByBoth: 0,
  otherFirstHost: 4,
  refusedOnlyByBerth: 0,
  refusedOnlyByOther: 0,
  intoReservedRoom: 1,
  notCompared: 0,
  examples: [
    {
      kind: "intoReservedRoom",
      time: "2030-01-31T12:05:00Z",
      vm: VM_ID,
      size: createAmount(4),
      berth: "node003",
      other: "node001",
      reason: "needs 4 CPU, has 0 CPU",
    },
  ],
};

export const search: Jobs.SearchReport = {
  matches: [{ kind: "host", name: "node001", exact: true, about: "in az-a" }],
  hasMore: false,
};
