import t from "tap";
import { createFlavor } from "#berth/demo/flavors.ts";
import { EXTERNAL_TRAIT, HANA_TRAIT } from "#berth/domain/request.ts";
import { getCondition } from "#berth/domain/reservation.ts";
import { createResources } from "#berth/domain/resources.ts";
import { ANNOTATIONS } from "#berth/manifests/manifest-keys.ts";
import { applyMergePatch } from "#berth/util/merge-patch.ts";
import {
  buildCommittedSlot,
  buildCondition,
  buildFailoverSlot,
  buildHold,
  buildHost,
  getTimestampAt,
  OWNER_PROJECT,
  toSizeQuantities,
  toUuid,
} from "../../support/manifests.js";
import { assertReservation, FakeOpenStack, TestCluster } from "../../support/test-cluster.js";

const NO_STATUS = { status: null };
const WITH_VM_ON_A = { allocations: { 1: 4 }, observedVmHosts: { 1: "a" } };
const HOST_A_WITH_VM = buildHost("a", { vms: { 1: 4 } });
const HOST_B_WITH_VM = buildHost("b", { vms: { 1: 4 } });
const HOST_FAILED = { spec: { maintenance: "ha" } };
const withCommittedSpec = (fields) => ({ spec: { committedResourceReservation: fields } });
const withTrait = (name) => ({ status: { traits: [name] } });
const withUncheckedGrowth = (size) => ({
  metadata: { annotations: { [ANNOTATIONS.uncheckedGrowth]: JSON.stringify({ resources: toSizeQuantities(size) }) } },
});
const withEvacuee = (vm, size) => ({
  metadata: {
    annotations: {
      [ANNOTATIONS.evacuees]: JSON.stringify({
        [toUuid(vm)]: { creationTimestamp: getTimestampAt(0), resources: toSizeQuantities(size) },
      }),
    },
  },
});

/**
 * Each scenario is the initial manifests, followed by steps. An array is applied as manifests, a number advances the
 * clock by that many seconds, and an object is the expected summary of reservation "s".
 */
const SCENARIOS = {
  "a slot with a targetHost becomes Ready": [
    [buildHost("a"), buildCommittedSlot("s", "a", 4, NO_STATUS)],
    { statusHost: "a", readyReason: "ReservationActive" },
  ],
  "a slot is HostNotFound until its targetHost exists": [
    [buildCommittedSlot("s", "a", 4, NO_STATUS)],
    { readyReason: "HostNotFound" },
    [buildHost("a")],
    { readyReason: "ReservationActive" },
  ],
  "a slot is NoHostsFound until a host has capacity": [
    [buildHost("a", { extraAllocation: 14 }), buildHost("z", { zone: "az-b" }), buildCommittedSlot("s", undefined, 4)],
    { readyReason: "NoHostsFound" },
    [buildHost("a")],
    { statusHost: "a" },
  ],
  "a slot is NoHostsFound until another slot expires": [
    [
      buildHost("a"),
      buildCommittedSlot("x", "a", 16, { spec: { endTime: getTimestampAt(60) } }),
      buildCommittedSlot("s", undefined, 4),
    ],
    { readyReason: "NoHostsFound" },
    60,
    { statusHost: "a" },
  ],
  "placement uses no credit, and respects allowedProjects": [
    [
      buildHost("a"),
      buildCommittedSlot("x", "a", 14),
      buildHost("b", { spec: { allowedProjects: ["other"] } }),
      buildCommittedSlot("s", undefined, 4),
    ],
    { readyReason: "NoHostsFound" },
  ],
  "a slot expires at its endTime": [
    [buildHost("a"), buildCommittedSlot("s", "a", 4, { spec: { endTime: getTimestampAt(30) } })],
    { readyReason: "ReservationActive" },
    30,
    { readyReason: "Expired" },
  ],
  "a slot without its spec section is MissingSpec": [
    [buildHost("a"), buildCommittedSlot("s", "a", 4, withCommittedSpec(null))],
    { readyReason: "MissingSpec" },
  ],
  "a slot with another type's spec section is UnexpectedType": [
    [buildHost("a"), buildHold("s", "a", 4, 1, { spec: { type: "CommittedResourceReservation" } })],
    { readyReason: "UnexpectedType" },
  ],
  "a slot with an unparsable size is Unreadable": [
    [buildHost("a"), buildCommittedSlot("s", "a", 4, { spec: { resources: { cpu: "1e50" } } })],
    { readyReason: "Unreadable" },
  ],

  "a pinned slot stays on a host without capacity until repair moves it": [
    [buildHost("a", { extraAllocation: 14 }), buildHost("b"), buildCommittedSlot("s", "a", 4, NO_STATUS)],
    { statusHost: "a", readyReason: "ReservationActive", unbackedReason: "HostOversubscribed" },
    600,
    { targetHost: "b", statusHost: "b", unbackedReason: undefined },
  ],
  "a placement by the previous leader is rolled back if the capacity is taken": [
    [
      buildHost("a", { extraAllocation: 14 }),
      buildHost("b"),
      buildCommittedSlot("s", "a", 4, { ...NO_STATUS, metadata: { annotations: { "berth/chosen-host": "a" } } }),
    ],
    { targetHost: "b", statusHost: "b" },
  ],
  "a pinned slot stays on a host that its own VM oversubscribes": [
    [
      buildHost("a", { vms: { 1: 4 }, extraAllocation: 10 }),
      buildHost("b"),
      buildCommittedSlot("s", "a", 8, { allocations: { 1: 4 }, ...NO_STATUS }),
    ],
    { statusHost: "a", readyReason: "ReservationActive", unbackedReason: "HostOversubscribed" },
  ],
  "slots that have lost their status are bound to their targetHost again": [
    [
      buildHost("a", { vms: { 1: 8, 2: 4 } }),
      buildHost("b"),
      buildCommittedSlot("x", "a", 8, { allocations: { 1: 8 }, ...NO_STATUS }),
      buildCommittedSlot("s", "a", 8, { allocations: { 2: 4 }, ...NO_STATUS }),
    ],
    { statusHost: "a", unbackedReason: undefined },
  ],
  "a pinned slot waits until its host's capacity is known": [
    [buildHost("a", NO_STATUS), buildHost("b"), buildCommittedSlot("s", "a", 4, NO_STATUS)],
    600,
    { targetHost: "a", readyReason: "HostUnknown" },
    [buildHost("a")],
    { statusHost: "a", readyReason: "ReservationActive" },
  ],
  "a move by the previous leader is completed": [
    [buildHost("a"), buildHost("b"), buildCommittedSlot("s", "b", 4, { status: { host: "a" } })],
    { targetHost: "b", statusHost: "b" },
  ],
  "a move by the previous leader is rolled back if the capacity is taken": [
    [
      buildHost("a"),
      buildHost("b", { extraAllocation: 14 }),
      buildCommittedSlot("s", "b", 4, { status: { host: "a" } }),
    ],
    { targetHost: "a", statusHost: "a" },
  ],
  "unchecked growth by the previous leader is kept": [
    [HOST_A_WITH_VM, buildHost("b"), buildFailoverSlot("s", "b", 8, { 1: "a" }, withUncheckedGrowth(4))],
    { size: 8, hasUncheckedGrowth: false },
  ],
  "unchecked growth by the previous leader is rolled back if the capacity is taken": [
    [
      HOST_A_WITH_VM,
      buildHost("b", { extraAllocation: 10 }),
      buildFailoverSlot("s", "b", 8, { 1: "a" }, withUncheckedGrowth(4)),
    ],
    { size: 4, hasUncheckedGrowth: false },
  ],

  "the host of a reported VM is recorded in the status": [
    [HOST_A_WITH_VM, buildCommittedSlot("s", "a", 8, { allocations: { 1: 4 }, ...NO_STATUS })],
    { vmHosts: { 1: "a" } },
  ],
  "a VM that never appears is removed after allocationGrace": [
    [buildHost("a"), buildCommittedSlot("s", "a", 8, { allocations: { 1: 4 }, createdAtSeconds: 0 })],
    890,
    { allocations: { 1: 4 } },
    10,
    { allocations: {} },
  ],
  "a missing VM is removed after missingGrace, which restarts when the VM reappears": [
    [HOST_A_WITH_VM, buildCommittedSlot("s", "a", 8, WITH_VM_ON_A)],
    [buildHost("a")],
    50,
    [HOST_A_WITH_VM],
    [buildHost("a")],
    50,
    { allocations: { 1: 4 } },
    10,
    { allocations: {}, vmHosts: {} },
  ],
  "a missing VM is not removed while it has a hold": [
    [
      HOST_A_WITH_VM,
      buildHost("b"),
      buildCommittedSlot("s", "a", 8, WITH_VM_ON_A),
      buildHold("h", "b", 4, 1, { intent: "evacuate", sourceHosts: ["a"] }),
    ],
    [buildHost("a")],
    800,
    { allocations: { 1: 4 } },
    200,
    { allocations: {} },
  ],
  "a VM is not missing while its host has no status": [
    [HOST_A_WITH_VM, buildCommittedSlot("s", "a", 8, WITH_VM_ON_A)],
    [buildHost("a", NO_STATUS)],
    170,
    { allocations: { 1: 4 } },
    [buildHost("a")],
    61,
    { allocations: {} },
  ],
  "a slot follows a live migration": [
    [HOST_A_WITH_VM, buildHost("b"), buildCommittedSlot("s", "a", 8, WITH_VM_ON_A)],
    [HOST_B_WITH_VM],
    { targetHost: "a" },
    [buildHost("a")],
    { targetHost: "b", statusHost: "b", vmHosts: { 1: "b" } },
  ],
  "a slot follows a cold migration": [
    [HOST_A_WITH_VM, buildHost("b"), buildCommittedSlot("s", "a", 8, WITH_VM_ON_A)],
    [buildHost("a", { stoppedVms: { 1: 4 } }), HOST_B_WITH_VM],
    { statusHost: "b" },
  ],
  "a slot that follows its VM needs capacity only for its unused resources": [
    [HOST_A_WITH_VM, buildHost("b"), buildCommittedSlot("s", "a", 8, WITH_VM_ON_A)],
    [buildHost("a"), buildHost("b", { vms: { 1: 4 }, extraAllocation: 8 })],
    { statusHost: "b" },
  ],
  "a VM is misplaced until its host has capacity for the slot": [
    [HOST_A_WITH_VM, buildHost("b"), buildCommittedSlot("s", "a", 8, WITH_VM_ON_A)],
    [buildHost("a"), buildHost("b", { vms: { 1: 4 }, extraAllocation: 9 })],
    { targetHost: "a", vmHosts: { 1: "b" }, misplacedReason: "MigratedToFullHost" },
    [HOST_B_WITH_VM],
    { targetHost: "b", misplacedReason: undefined },
  ],
  "a VM in another zone is misplaced until it returns": [
    [HOST_A_WITH_VM, buildCommittedSlot("s", "a", 8, WITH_VM_ON_A)],
    [buildHost("a"), buildHost("b", { vms: { 1: 4 }, zone: "az-b" })],
    { misplacedReason: "MigratedToFullHost" },
    [HOST_A_WITH_VM, buildHost("b", { zone: "az-b" })],
    { targetHost: "a", vmHosts: { 1: "a" }, misplacedReason: undefined },
  ],
  "a slot does not move back to a VM that stayed on the old host": [
    [
      buildHost("a", { vms: { 1: 4, 2: 4 } }),
      buildHost("b"),
      buildCommittedSlot("s", "a", 12, { allocations: { 1: 4, 2: 4 }, observedVmHosts: { 1: "a", 2: "a" } }),
    ],
    [buildHost("a", { vms: { 2: 4 } }), HOST_B_WITH_VM],
    600,
    { targetHost: "b", vmHosts: { 1: "b", 2: "a" }, misplacedReason: undefined },
  ],
  "a slot waits for a pending VM before it follows a migration": [
    [
      HOST_A_WITH_VM,
      buildHost("b"),
      buildCommittedSlot("s", "a", 12, WITH_VM_ON_A),
      buildHold("h", "a", 4, 2, { slot: "s" }),
    ],
    [buildHost("a"), HOST_B_WITH_VM],
    { targetHost: "a" },
    [buildHost("a", { vms: { 2: 4 } })],
    { targetHost: "b", vmHosts: { 1: "b", 2: "a" } },
  ],
  "a failover slot tracks its VMs": [
    [
      buildHost("a", { vms: { 1: 1, 2: 1, 3: 1 } }),
      buildHost("b"),
      buildHost("c"),
      buildFailoverSlot("s", "c", 4, { 1: "a", 2: "a", 3: "a" }),
    ],
    [buildHost("a"), buildHost("b", { vms: { 1: 1 } }), buildHost("c", { vms: { 2: 1 } })],
    { vmHosts: { 1: "b", 3: "a" } },
    60,
    { vmHosts: { 1: "b" } },
  ],
  "a failover slot is not placed on its VM's host": [
    [
      HOST_A_WITH_VM,
      buildHost("b", { extraAllocation: 12 }),
      applyMergePatch(buildFailoverSlot("s", "x", 4, { 1: "a" }), {
        spec: { targetHost: null },
        status: { host: null },
      }),
    ],
    { statusHost: "b" },
  ],

  "a failover slot is not moved to a host that has another slot of its VM": [
    [
      HOST_A_WITH_VM,
      buildHost("b", { size: 64 }),
      buildHost("c", { extraAllocation: 12 }),
      buildHost("x", HOST_FAILED),
      buildFailoverSlot("other", "b", 4, { 1: "a" }),
      buildFailoverSlot("s", "x", 4, { 1: "a" }),
    ],
    180,
    { statusHost: "c" },
  ],

  "repair waits for repairGrace": [
    [buildHost("a"), buildHost("b"), buildCommittedSlot("s", "a", 4)],
    [buildHost("a", HOST_FAILED)],
    170,
    { targetHost: "a" },
    10,
    { targetHost: "b", statusHost: "b" },
  ],
  "a host that recovers keeps its slots": [
    [buildHost("a"), buildHost("b"), buildCommittedSlot("s", "a", 4)],
    [buildHost("a", HOST_FAILED)],
    170,
    [buildHost("a")],
    [buildHost("a", HOST_FAILED)],
    170,
    { targetHost: "a" },
  ],
  "a host that loses its status loses no slot": [
    [buildHost("a"), buildHost("b"), buildCommittedSlot("s", "a", 4)],
    [buildHost("a", NO_STATUS)],
    600,
    { targetHost: "a", unbackedReason: undefined },
  ],
  "a host that reports VMs but no allocation loses no slot": [
    [buildHost("a", { vms: { 1: 4 }, status: { allocation: null } }), buildHost("b"), buildCommittedSlot("s", "a", 4)],
    600,
    { targetHost: "a", unbackedReason: undefined },
  ],
  "a slot stays with its VM on a host in maintenance that has lost its status": [
    [HOST_A_WITH_VM, buildHost("b"), buildCommittedSlot("s", "a", 8, WITH_VM_ON_A)],
    [buildHost("a", { ...NO_STATUS, ...HOST_FAILED })],
    600,
    { targetHost: "a", allocations: { 1: 4 } },
  ],
  "a slot is moved off a host without a Hypervisor": [
    [buildHost("b"), buildCommittedSlot("s", "a", 4)],
    180,
    { statusHost: "b" },
  ],
  "a slot on a failed host is Unbacked until another host has capacity": [
    [buildHost("a", HOST_FAILED), buildHost("b", { extraAllocation: 14 }), buildCommittedSlot("s", "a", 4)],
    180,
    { targetHost: "a", unbackedReason: "HostOutOfService" },
    [buildHost("b")],
    { statusHost: "b", unbackedReason: undefined },
  ],
  "Unbacked is removed when the host recovers": [
    [buildHost("a", { extraAllocation: 14 }), buildCommittedSlot("s", "a", 4)],
    180,
    { unbackedReason: "HostOversubscribed" },
    [buildHost("a")],
    { unbackedReason: undefined },
  ],
  "a slot stays with its running VM": [
    [buildHost("a", { vms: { 1: 4 }, ...HOST_FAILED }), buildHost("b"), buildCommittedSlot("s", "a", 8, WITH_VM_ON_A)],
    600,
    { targetHost: "a", unbackedReason: "HostOutOfService" },
  ],
  "a slot stays for its pending VM": [
    [
      buildHost("a", { extraAllocation: 14 }),
      buildHost("b"),
      buildCommittedSlot("s", "a", 4, { allocations: { 1: 1 }, createdAtSeconds: 0 }),
    ],
    890,
    { targetHost: "a" },
    60,
    { targetHost: "b" },
  ],
  "a slot stays while its VMs' host is down": [
    [
      buildHost("x", { vms: { 1: 4 }, ...HOST_FAILED }),
      buildHost("a", { extraAllocation: 14 }),
      buildHost("b"),
      buildFailoverSlot("s", "a", 4, { 1: "x" }),
    ],
    600,
    { targetHost: "a" },
  ],
  "a used failover slot is refilled": [
    [HOST_A_WITH_VM, buildHost("x", { vms: { 2: 4 } }), buildFailoverSlot("s", "a", 4, { 2: "x" }, withEvacuee(1, 4))],
    170,
    { allocations: { 1: 4 } },
    10,
    { targetHost: "a", allocations: {} },
  ],
  "a used failover slot is moved if its host cannot refill it": [
    [
      buildHost("a", { vms: { 1: 4 }, extraAllocation: 10 }),
      buildHost("b"),
      buildHost("x", { vms: { 2: 4 } }),
      buildFailoverSlot("s", "a", 4, { 2: "x" }, withEvacuee(1, 4)),
    ],
    180,
    { statusHost: "b", allocations: {} },
  ],
  "a used failover slot is Unbacked if it can be neither refilled nor moved": [
    [
      buildHost("a", { vms: { 1: 4 }, extraAllocation: 10 }),
      buildHost("x", { vms: { 2: 4 } }),
      buildFailoverSlot("s", "a", 4, { 2: "x" }, withEvacuee(1, 4)),
    ],
    180,
    { statusHost: "a", unbackedReason: "UsedByEvacuation" },
  ],
};

for (const [name, [objects, ...steps]] of Object.entries(SCENARIOS)) {
  t.test(name, async (t) => {
    const cluster = await TestCluster.create(objects);
    for (const step of steps) {
      if (typeof step === "number") await cluster.advanceSeconds(step);
      else if (Array.isArray(step)) await cluster.applyManifests(...step);
      else assertReservation(t, cluster, "s", step);
    }
    await cluster.advanceSeconds(3600);
    const { reservationVersions } = cluster;
    await cluster.advanceSeconds(3600);
    t.equal(cluster.reservationVersions, reservationVersions, "the converged state causes no further write");
  });
}

t.test("in a large zone a slot finds the only host with capacity, in any chunk", async (t) => {
  for (const freeHostIndex of [0, 299, 300, 699]) {
    const hosts = Array.from({ length: 700 }, (_, index) =>
      buildHost(`h${index}`, { extraAllocation: index === freeHostIndex ? 0 : 16 }),
    );
    assertReservation(t, await TestCluster.create([...hosts, buildCommittedSlot("s", undefined, 4)]), "s", {
      statusHost: `h${freeHostIndex}`,
    });
  }
});

t.test("repair moves the fewest slots that suffice", async (t) => {
  const slots = Object.entries({ both: [6, 24], cpu: [10, 1], memory: [1, 40] }).map(([name, [cpu, gib]]) =>
    buildCommittedSlot(name, "a", createResources(cpu, gib * 1024)),
  );
  const cluster = await TestCluster.create([
    buildHost("a", { size: 32, status: { allocation: toSizeQuantities(createResources(25, 103 * 1024)) } }),
    buildHost("b", { size: 64 }),
    ...slots,
  ]);
  await cluster.advanceSeconds(181);
  t.strictSame(cluster.events.sort(), ["cpu Moved", "memory Moved"]);
});

t.test("placement respects a slot's flavor and domain", async (t) => {
  const objects = [
    buildHost("plain"),
    buildHost("hana", { extraAllocation: 8, ...withTrait(HANA_TRAIT) }),
    buildHost("external", { extraAllocation: 8, ...withTrait(EXTERNAL_TRAIT) }),
  ];
  const openstack = new FakeOpenStack();
  openstack.flavors.set("hana_x", createFlavor("hana_x", 1, 1));
  openstack.domains.set("d1", "iaas-shop");
  const plainConfig = { resourceGroups: { 2101: { extraSpecs: {} } } };
  const hanaConfig = { resourceGroups: { 2101: { extraSpecs: { [`trait:${HANA_TRAIT}`]: "required" } } } };
  for (const [fields, options, expected] of [
    [{}, { config: hanaConfig }, "hana"],
    [{ resourceName: "hana_x" }, { openstack }, "hana"],
    [{ domainID: "d1" }, { openstack, config: plainConfig }, "external"],
    [{ domainID: "d1" }, { config: { ...plainConfig, domains: { names: { d1: "iaas-shop" } } } }, "external"],
  ]) {
    assertReservation(
      t,
      await TestCluster.create([...objects, buildCommittedSlot("s", undefined, 4, withCommittedSpec(fields))], options),
      "s",
      {
        statusHost: expected,
      },
    );
  }
  const cluster = await TestCluster.create(
    [
      buildHost("plain"),
      buildCommittedSlot("s", undefined, 4, withCommittedSpec({ resourceName: "hana_x", domainID: "d1" })),
    ],
    { openstack: Object.assign(openstack, { isDown: true }) },
  );
  assertReservation(
    t,
    cluster,
    "s",
    { statusHost: undefined },
    "placement waits for failing lookups until the timeout",
  );
  await cluster.advanceSeconds(10);
  t.match(
    getCondition(cluster.ledger.getReservation("s"), "Ready").message,
    /without knowing the extra specs .* or the name of domain d1/,
  );
});

t.test("a write preserves other writers' fields, and sets observedParentGeneration", async (t) => {
  const foreignFields = {
    metadata: { annotations: { foreign: "x" }, labels: { foreign: "y" } },
    spec: {
      resources: { cpu: "8000m", gpu: "1" },
      committedResourceReservation: { creator: "syncer", parentGeneration: 7 },
    },
  };
  const cluster = await TestCluster.create([
    buildHost("a"),
    HOST_B_WITH_VM,
    buildCommittedSlot("s", "a", 8, {
      ...WITH_VM_ON_A,
      ...foreignFields,
      status: { conditions: [{ ...buildCondition("Foreign", "True"), observedGeneration: 3 }] },
    }),
  ]);
  t.has(cluster.store.list("Reservation").get("s"), foreignFields);
  t.has(cluster.store.list("Reservation").get("s").status, {
    host: "b",
    conditions: [{ type: "Foreign", observedGeneration: 3 }],
    committedResourceReservation: { observedParentGeneration: 7 },
  });
  t.strictSame(cluster.events, ["s Moved"]);
});

t.test("a committed slot adopts running VMs", async (t) => {
  const openstack = new FakeOpenStack({
    1: { size: 6, project: OWNER_PROJECT },
    2: { size: 2, project: OWNER_PROJECT },
    3: { size: 4, project: OWNER_PROJECT },
    4: { size: 1 },
    5: { size: 1, project: OWNER_PROJECT, extraSpecs: { "quota:hw_version": "other" } },
  });
  const cluster = await TestCluster.create(
    [buildHost("a", { size: 32, vms: { 1: 6, 2: 2, 3: 4, 4: 1, 5: 1, 6: 1 } }), buildCommittedSlot("s", "a", 9)],
    { openstack },
  );
  assertReservation(
    t,
    cluster,
    "s",
    { allocations: { 1: 6, 2: 2 }, vmHosts: { 1: "a", 2: "a" } },
    "it adopts the project's VMs that fit",
  );
  openstack.setServer(6, { size: 1, project: OWNER_PROJECT });
  openstack.setServer(1, { size: 2, project: OWNER_PROJECT });
  await cluster.advanceSeconds(1);
  assertReservation(
    t,
    cluster,
    "s",
    { allocations: { 1: 2, 2: 2, 3: 4, 6: 1 } },
    "it is updated for new and shrunk VMs",
  );
});

t.test("many slots leave a failed host without taking the same capacity", async (t) => {
  const slots = Array.from({ length: 150 }, (_, index) => buildCommittedSlot(`s${index}`, "a", 1));
  const cluster = await TestCluster.create([
    buildHost("a", { size: 150, ...HOST_FAILED }),
    buildHost("b", { size: 70 }),
    buildHost("c", { size: 70 }),
    ...slots,
  ]);
  await cluster.advanceSeconds(181);
  const countSlots = (name) =>
    cluster.getReservations("committed").filter(({ statusHost }) => statusHost === name).length;
  t.strictSame({ a: countSlots("a"), b: countSlots("b"), c: countSlots("c") }, { a: 10, b: 70, c: 70 });
  t.equal(cluster.events.filter((event) => event.endsWith("Unbacked")).length, 10);
});
