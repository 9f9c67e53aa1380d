import * as fc from "fast-check";
import t from "tap";
import { createVmRequest } from "#berth/domain/request.ts";
import { createResources, GIB } from "#berth/domain/resources.ts";
import { chooseSlot, countFittingVms, getEligibleSlots } from "#berth/ledger/credit.ts";
import { canFit } from "#berth/ledger/fit.ts";
import { Ledger } from "#berth/ledger/ledger.ts";
import { ANNOTATIONS } from "#berth/manifests/manifest-keys.ts";
import { parseHypervisor } from "#berth/manifests/parse-hypervisor.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import { runToCompletion } from "#berth/util/async/cooperative-tasks.ts";
import {
  buildCommittedSlot,
  buildCondition,
  buildFailoverSlot,
  buildHold,
  buildHost,
  buildProvider,
  EPOCH,
  getTimestampAt,
  OWNER_PROJECT,
  RESOURCE_GROUP,
  toSize,
  toSizeQuantities,
  toUuid,
} from "../support/manifests.js";
import { assertProperty } from "../support/property.js";
import { TestCluster } from "../support/test-cluster.js";

const OWNER_REQUEST = { project: OWNER_PROJECT };
const buildEvacuation = (vm) => ({ capture: "evacuate", vm });
const buildH1 = (options) => buildHost("h1", options);
const VM_RUNNING_ON_H1 = { allocations: { 1: 4 }, observedVmHosts: { 1: "h1" } };
const NOT_READY_PATCH = { status: { conditions: [buildCondition("Ready", "False")] } };
const buildEvacueePatch = (vm, size) => ({
  metadata: {
    annotations: { [ANNOTATIONS.evacuees]: JSON.stringify({ [toUuid(vm)]: { resources: toSizeQuantities(size) } }) },
  },
});

/**
 * Each case has the manifests, the expected maximum VM size on h1 for a project without a slot, and pairs of a request
 * and its expected maximum VM size. The capacity of h1 is 16.
 */
const MAX_VM_SIZE_CASES = {
  "allocation is subtracted": [[buildH1({ extraAllocation: 5 })], 11],
  "effectiveCapacity overrides capacity": [[buildH1({ status: { effectiveCapacity: toSizeQuantities(20) } })], 20],
  "effectiveCapacity overrides capacity per resource": [
    [buildH1({ status: { effectiveCapacity: { memory: "32Gi" } } })],
    8,
  ],
  "a host without capacity accepts no VM": [[buildH1({ status: { capacity: null } })], 0],
  "a committed slot gives credit only to its project and resource group": [
    [buildH1(), buildCommittedSlot("c", "h1", 10)],
    6,
    [OWNER_REQUEST, 16],
    [{ ...OWNER_REQUEST, extraSpecs: { "quota:hw_version": "other" } }, 6],
  ],
  "the resource group defaults to the flavor name": [
    [buildH1(), buildCommittedSlot("c", "h1", 10, { group: "m1.large" })],
    6,
    [{ ...OWNER_REQUEST, flavor: "m1.large", extraSpecs: { "quota:hw_version": null } }, 16],
    [{ ...OWNER_REQUEST, flavor: "m1.small", extraSpecs: { "quota:hw_version": null } }, 6],
    [{ ...OWNER_REQUEST, flavor: "m1.large" }, 6],
  ],
  "a host that reports VMs and no allocation accepts no VM": [
    [buildH1({ vms: { 1: 4 }, status: { allocation: null } })],
    0,
  ],
  "a hold keeps blocking on a source host whose stale report still has the VM": [
    [buildH1({ vms: { 1: 4 } }), buildHold("f", "h1", 8, 1, { intent: "live_migration", sourceHosts: ["h1", "h2"] })],
    4,
  ],
  "a VM that migrates back into its slot frees no capacity during the migration": [
    [
      buildH1(),
      buildCommittedSlot("c", "h1", 8, { allocations: { 1: 4 }, observedVmHosts: { 1: "h2" } }),
      buildHold("f", "h1", 4, 1, { intent: "live_migration", slot: "c", sourceHosts: ["h2"] }),
    ],
    8,
  ],
  "a downsize from another host blocks the size difference for the slot immediately": [
    [
      buildH1(),
      buildCommittedSlot("c", "h1", 8, { allocations: { 1: 8 }, observedVmHosts: { 1: "h2" } }),
      buildHold("f", "h1", 2, 1, { intent: "resize", sourceHosts: ["h2"] }),
    ],
    8,
  ],
  "a VM with a share of a slot on another host gets no credit from that slot": [
    [buildH1(), buildCommittedSlot("c", "h1", 8, { allocations: { 1: 4 }, observedVmHosts: { 1: "h2" } })],
    12,
    [OWNER_REQUEST, 16],
    [{ ...OWNER_REQUEST, capture: "live_migrate", vm: 1, sourceHost: "h2" }, 12],
  ],
  "an empty host needs no allocation": [[buildH1({ status: { allocation: null } })], 16],
  "holds that oversubscribe the host do not count against a slot's owner": [
    [buildH1(), buildCommittedSlot("c", "h1", 8), buildHold("f", "h1", 8, 1), buildHold("g", "h1", 8, 2)],
    0,
    [OWNER_REQUEST, 8],
  ],
  "holds that oversubscribe another project's slot do not count against a slot's owner": [
    [
      buildH1(),
      buildCommittedSlot("c", "h1", 8),
      buildCommittedSlot("d", "h1", 8, { project: "x" }),
      buildHold("f", "h1", 8, 1, { slot: "d" }),
      buildHold("g", "h1", 8, 2, { slot: "d" }),
    ],
    0,
    [OWNER_REQUEST, 8],
  ],
  "unchecked growth blocks capacity, and gives no credit": [
    [
      buildH1(),
      buildFailoverSlot(
        "f",
        "h1",
        10,
        { 1: "h0" },
        {
          metadata: {
            annotations: { [ANNOTATIONS.uncheckedGrowth]: JSON.stringify({ resources: toSizeQuantities(4) }) },
          },
        },
      ),
    ],
    6,
    [buildEvacuation(1), 10],
  ],
  "a running VM counts once": [
    [buildH1({ vms: { 1: 4 } }), buildCommittedSlot("c", "h1", 10, VM_RUNNING_ON_H1)],
    6,
    [OWNER_REQUEST, 12],
  ],
  "a running VM counts once before the slot's status records it": [
    [buildH1({ vms: { 1: 4 } }), buildCommittedSlot("c", "h1", 10, { allocations: { 1: 4 } })],
    6,
    [OWNER_REQUEST, 12],
  ],
  "a deleted VM's share returns to the slot immediately": [
    [buildH1(), buildCommittedSlot("c", "h1", 10, VM_RUNNING_ON_H1)],
    6,
    [OWNER_REQUEST, 16],
  ],
  "a VM that was observed on another host uses the slot": [
    [buildH1(), buildCommittedSlot("c", "h1", 10, { allocations: { 1: 4 }, observedVmHosts: { 1: "h2" } })],
    10,
  ],
  "a pending allocation counts against every VM except its own": [
    [buildH1(), buildCommittedSlot("c", "h1", 10, { allocations: { 1: 4 } })],
    6,
    [OWNER_REQUEST, 12],
    [{ ...OWNER_REQUEST, vm: 1 }, 16],
  ],
  "pending allocations that exceed the slot's size block free capacity": [
    [buildH1(), buildCommittedSlot("c", "h1", 4, { allocations: { 1: 7 } })],
    9,
  ],
  "a slot whose running VMs exceed its size blocks nothing": [
    [buildH1({ vms: { 1: 9 } }), buildCommittedSlot("c", "h1", 4, { allocations: { 1: 9 } })],
    7,
  ],
  "an unbound slot gives no credit": [
    [buildH1(), buildCommittedSlot("c", "h1", 10, NOT_READY_PATCH)],
    6,
    [OWNER_REQUEST, 6],
  ],
  "a moving slot blocks its full size on the source host": [
    [buildH1({ vms: { 1: 4 } }), buildCommittedSlot("c", "h2", 10, { ...VM_RUNNING_ON_H1, status: { host: "h1" } })],
    2,
  ],
  "an unplaced slot blocks nothing": [[buildH1(), buildCommittedSlot("c", undefined, 10)], 16],
  "an ended slot blocks nothing": [
    [buildH1(), buildCommittedSlot("c", "h1", 10, { spec: { endTime: getTimestampAt(0) } })],
    16,
  ],
  "a slot blocks and gives no credit before its startTime": [
    [buildH1(), buildCommittedSlot("c", "h1", 10, { spec: { startTime: getTimestampAt(999) } })],
    6,
    [OWNER_REQUEST, 6],
  ],
  "a slot of another scheduling domain is ignored": [
    [buildH1(), buildCommittedSlot("c", "h1", 10, { spec: { schedulingDomain: "pods" } })],
    16,
  ],
  "a VM draws on all slots of its owner": [
    [buildH1(), buildCommittedSlot("a", "h1", 5), buildCommittedSlot("b", "h1", 6)],
    5,
    [OWNER_REQUEST, 16],
  ],
  "physical capacity limits a slot's owner on an oversubscribed host": [
    [
      buildH1({ extraAllocation: 11 }),
      buildCommittedSlot("a", "h1", 8),
      buildCommittedSlot("b", "h1", 8, { project: "x" }),
    ],
    0,
    [OWNER_REQUEST, 5],
  ],
  "a hold counts against every VM except its own": [[buildH1(), buildHold("f", "h1", 10, 1)], 6, [{ vm: 1 }, 16]],
  "a landed hold blocks nothing": [[buildH1({ vms: { 1: 10 } }), buildHold("f", "h1", 10, 1)], 6],
  "a hold that draws on a slot blocks no free capacity": [
    [buildH1(), buildCommittedSlot("c", "h1", 10), buildHold("f", "h1", 4, 1, { slot: "c" })],
    6,
    [OWNER_REQUEST, 12],
  ],
  "a landed hold counts as a running VM of its slot": [
    [buildH1({ vms: { 1: 4 } }), buildCommittedSlot("c", "h1", 10), buildHold("f", "h1", 4, 1, { slot: "c" })],
    6,
    [OWNER_REQUEST, 12],
  ],
  "a hold and an allocation of one VM count once": [
    [buildH1(), buildCommittedSlot("c", "h1", 4, { allocations: { 1: 4 } }), buildHold("f", "h1", 4, 1, { slot: "c" })],
    12,
  ],
  "a hold whose slot is unbound blocks free capacity": [
    [buildH1(), buildCommittedSlot("c", "h1", 8, NOT_READY_PATCH), buildHold("f", "h1", 4, 1, { slot: "c" })],
    4,
  ],
  "an in-place resize does not count as landed": [
    [buildH1({ vms: { 1: 4 } }), buildHold("f", "h1", 8, 1, { intent: "resize", sourceHosts: ["h1"] })],
    4,
  ],
  "a resize without source hosts does not count as landed": [
    [buildH1({ vms: { 1: 4 } }), buildHold("f", "h1", 8, 1, { intent: "resize" })],
    4,
  ],
  "a resize from another host counts as landed": [
    [buildH1({ vms: { 1: 8 } }), buildHold("f", "h1", 8, 1, { intent: "resize", sourceHosts: ["h0"] })],
    8,
  ],
  "an in-place downsize returns capacity to the slot, not to other projects": [
    [
      buildH1({ vms: { 1: 2 } }),
      buildCommittedSlot("c", "h1", 8, { allocations: { 1: 8 }, observedVmHosts: { 1: "h1" } }),
      buildHold("f", "h1", 2, 1, { intent: "resize", sourceHosts: ["h1"] }),
    ],
    6,
  ],
  "a VM in two slots counts in one, and its share of the other is not yet credit": [
    [
      buildH1({ vms: { 1: 4 } }),
      buildCommittedSlot("c", "h1", 4, VM_RUNNING_ON_H1),
      buildCommittedSlot("d", "h1", 4, VM_RUNNING_ON_H1),
    ],
    8,
    [OWNER_REQUEST, 8],
  ],
  "a VM that has landed in a new slot counts there, and its old share is not yet credit": [
    [
      buildH1({ vms: { 1: 4 } }),
      buildCommittedSlot("c", "h1", 4, VM_RUNNING_ON_H1),
      buildCommittedSlot("d", "h1", 6),
      buildHold("f", "h1", 4, 1, { slot: "d" }),
    ],
    6,
    [OWNER_REQUEST, 8],
  ],
  "a failover slot gives credit only to evacuations of its protected VMs": [
    [buildH1(), buildFailoverSlot("f", "h1", 10, { 1: "h0" })],
    6,
    [buildEvacuation(1), 16],
    [buildEvacuation(2), 6],
    [{ capture: "live_migrate", vm: 1 }, 6],
  ],
  "an evacuee uses its failover slot": [
    [buildH1({ vms: { 1: 4 } }), buildFailoverSlot("f", "h1", 10, { 2: "h0" }, buildEvacueePatch(1, 4))],
    6,
    [buildEvacuation(2), 12],
  ],
  "a slot with an invalid size blocks the whole host": [
    [buildH1(), buildCommittedSlot("c", "h1", 1, { spec: { resources: { memory: "1e99" } } })],
    0,
    [OWNER_REQUEST, 0],
  ],
  "a negative size frees nothing": [
    [buildH1({ extraAllocation: 8 }), buildHold("f", "h1", 1, 1, { spec: { resources: { cpu: "-8" } } })],
    0,
  ],
  "a Hypervisor with a parse error accepts no VM": [[buildH1({ status: { allocation: { cpu: "-4" } } })], 0],
  "a malformed annotation frees nothing": [
    [
      buildH1({ vms: { 1: 4 } }),
      buildFailoverSlot("f", "h1", 10, {}, { metadata: { annotations: { [ANNOTATIONS.evacuees]: "{" } } }),
    ],
    2,
  ],
};

for (const [title, [manifests, expectedWithoutSlot, ...requestCases]] of Object.entries(MAX_VM_SIZE_CASES)) {
  t.test(title, async (t) => {
    const cluster = await TestCluster.create(manifests, { reconcile: false });
    t.equal(cluster.getMaxVmSize("h1"), expectedWithoutSlot, "for a project without a slot");
    for (const [request, expected] of requestCases)
      t.equal(cluster.getMaxVmSize("h1", request), expected, `for ${JSON.stringify(request)}`);
  });
}

t.test("the capacity is the minimum of Placement's limit and the capacity minus headroom", async (t) => {
  const cluster = await TestCluster.create([buildH1()], { config: { hosts: { headroom: { cpu: 3 } } } });
  t.equal(cluster.getMaxVmSize("h1"), 13);
  cluster.ledger.updateHostFacts("h1", { provider: buildProvider({ limit: toSize(14) }) });
  t.equal(cluster.getMaxVmSize("h1"), 13);
  cluster.ledger.updateHostFacts("h1", { provider: buildProvider({ limit: { cpu: Infinity, memory: 40 * GIB } }) });
  t.equal(cluster.getMaxVmSize("h1"), 10);
});

t.test("a slot's startTime and endTime take effect without an event", async (t) => {
  const cluster = await TestCluster.create(
    [
      buildH1(),
      buildCommittedSlot("c", "h1", 10, { spec: { startTime: getTimestampAt(60), endTime: getTimestampAt(120) } }),
    ],
    {
      reconcile: false,
    },
  );
  const maxVmSizes = [];
  for (let minute = 0; minute < 3; minute++, await cluster.advanceSeconds(60))
    maxVmSizes.push({ otherProject: cluster.getMaxVmSize("h1"), owner: cluster.getMaxVmSize("h1", OWNER_REQUEST) });
  t.strictSame(maxVmSizes, [
    { otherProject: 6, owner: 6 },
    { otherProject: 6, owner: 16 },
    { otherProject: 16, owner: 16 },
  ]);
});

t.test("a hold stays landed after its new VM is deleted", async (t) => {
  const cluster = await TestCluster.create([buildH1(), buildHold("f", "h1", 10, 1)], { reconcile: false });
  await cluster.applyManifests(buildH1({ vms: { 1: 10 } }), buildH1());
  t.equal(cluster.getMaxVmSize("h1"), 16);
});

t.test("no hold expires while the cache is stale", async (t) => {
  const cluster = await TestCluster.create([
    buildH1(),
    buildHold("f", "h1", 10, 1, { spec: { endTime: getTimestampAt(60) } }),
  ]);
  cluster.replica.cache.onStale(0);
  await cluster.advanceSeconds(3600);
  t.equal(cluster.getMaxVmSize("h1"), 6);
  cluster.replica.cache.onSynced();
  t.equal(cluster.getMaxVmSize("h1"), 16);
});

t.test("chooseSlot applies its criteria in priority order", async (t) => {
  const buildSlotUsage = (name, cpu, gib = cpu * 4) => ({
    reservation: { name },
    credit: createResources(cpu, gib * 1024),
  });
  const chooseSlotName = (free, ...slotUsages) =>
    chooseSlot({ free, physical: toSize(99) }, toSize(4), slotUsages)?.reservation.name;
  t.equal(
    chooseSlotName(toSize(9), buildSlotUsage("a", 2), buildSlotUsage("b", 3)),
    "b",
    "prefers the largest covered share",
  );
  t.equal(chooseSlotName(toSize(9), buildSlotUsage("a", 8), buildSlotUsage("b", 5)), "b", "then the smallest credit");
  t.equal(chooseSlotName(toSize(9), buildSlotUsage("b", 5), buildSlotUsage("a", 5)), "a", "then the first name");
  t.equal(
    chooseSlotName({ cpu: 0, memory: 99 * GIB }, buildSlotUsage("a", 1, 16), buildSlotUsage("b", 4, 1)),
    "b",
    "a slot with which the VM fits has top priority",
  );
  t.equal(chooseSlotName(toSize(9), buildSlotUsage("a", 4, 0)), undefined, "skips a slot without memory credit");
});

t.test("countFittingVms equals the number of VMs that can be placed sequentially", async (t) => {
  const slotSizeArbitrary = fc
    .tuple(fc.integer({ min: 1, max: 12 }), fc.integer({ min: 1, max: 48 }))
    .map(([cpu, gib]) => createResources(cpu, gib * 1024));
  const demandArbitrary = fc
    .tuple(fc.integer({ min: 1, max: 4 }), fc.integer({ min: 1, max: 12 }))
    .map(([cpu, gib]) => createResources(cpu, gib * 1024));
  const property = fc.property(
    fc.integer({ min: 0, max: 20 }),
    fc.array(slotSizeArbitrary, { maxLength: 4 }),
    demandArbitrary,
    (extraAllocation, slotSizes, demand) => {
      const ledger = new Ledger();
      ledger.setHost("a", parseHypervisor(buildHost("a", { size: 32, extraAllocation })));
      for (const [index, size] of slotSizes.entries())
        ledger.setReservation(`c${index}`, parseReservation(buildCommittedSlot(`c${index}`, "a", size)));
      const request = createVmRequest({}, { vm: "", demand, project: OWNER_PROJECT, resourceGroup: RESOURCE_GROUP });
      const fittingCount = runToCompletion(countFittingVms(ledger.getHostUsage("a", EPOCH), demand, request));
      for (let placedCount = 0; ; placedCount++) {
        const usage = ledger.getHostUsage("a", EPOCH);
        const slot = chooseSlot(usage, demand, getEligibleSlots(usage, request));
        if (!canFit(usage, demand, slot?.credit)) return placedCount === fittingCount;
        ledger.setReservation(
          `f${placedCount}`,
          parseReservation(buildHold(`f${placedCount}`, "a", demand, placedCount, { slot: slot?.reservation.name })),
        );
      }
    },
  );
  await assertProperty(t, property, 1000);
});
