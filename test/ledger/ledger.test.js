import { deepStrictEqual } from "node:assert";
import * as fc from "fast-check";
import t from "tap";
import { Ledger } from "#berth/ledger/ledger.ts";
import { locateVm } from "#berth/ledger/locate-vm.ts";
import { ANNOTATIONS } from "#berth/manifests/manifest-keys.ts";
import { parseHypervisor } from "#berth/manifests/parse-hypervisor.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import {
  buildCommittedSlot,
  buildFailoverSlot,
  buildHold,
  buildHost,
  EPOCH,
  getTimestampAt,
  OWNER_PROJECT,
  toSize,
  toUuid,
} from "../support/manifests.js";
import { assertProperty } from "../support/property.js";
import { TestCluster } from "../support/test-cluster.js";

t.test("locateVm chooses among the hosts that report a VM", async (t) => {
  const [active, stopped, inMaintenance] = [
    { vms: { 1: 1 } },
    { stoppedVms: { 1: 1 } },
    { spec: { maintenance: "auto" } },
  ];
  const slotWithStaleHost = buildCommittedSlot("c", "a", 1, {
    allocations: { 1: 1 },
    metadata: { annotations: { [ANNOTATIONS.staleHostsByVm]: `{"${toUuid(1)}":["a"]}` } },
  });
  for (const [title, manifests, expected] of [
    [
      "prefers a host that is in service",
      [buildHost("a", { ...active, ...inMaintenance }), buildHost("b", stopped)],
      "b",
    ],
    ["then a host on which the VM is active", [buildHost("a", stopped), buildHost("b", active)], "b"],
    ["then the recorded host", [buildHost("0", active), buildHost("a", active)], "a"],
    [
      "chooses the target host of an evacuation",
      [
        buildHost("a", active),
        buildHost("b", stopped),
        buildHold("f", "b", 1, 1, { intent: "evacuate", sourceHosts: ["a"] }),
      ],
      "b",
    ],
    ["never chooses a stale host", [buildHost("a", active), slotWithStaleHost], undefined],
    [
      "chooses a dead host until the VM is evacuated",
      [buildHost("a", { ...active, spec: { maintenance: "ha" } })],
      "a",
    ],
  ]) {
    t.equal(
      locateVm((await TestCluster.create(manifests, { reconcile: false })).ledger, toUuid(1), "a"),
      expected,
      title,
    );
  }
});

const [HOSTS, RESERVATION_NAMES, VMS] = [
  ["a", "b", "c"],
  ["r1", "r2", "r3", "r4", "r5"],
  [1, 2, 3, 4],
];
const [hostArbitrary, nameArbitrary, vmArbitrary] = [HOSTS, RESERVATION_NAMES, VMS].map((values) =>
  fc.constantFrom(...values),
);
const GROUP_MEMBERS = [1, 2, 3].map(toUuid);
const sizeArbitrary = fc.integer({ min: 1, max: 9 });
const toOptional = (arbitrary) => fc.option(arbitrary, { nil: undefined });
const toRecordByVm = (value) => fc.dictionary(vmArbitrary.map(String), value, { noNullPrototype: true });
const timeArbitrary = toOptional(fc.integer({ min: 0, max: 30 }).map(getTimestampAt));
const patchArbitrary = fc.record({
  spec: fc.record({ startTime: timeArbitrary, endTime: timeArbitrary }),
  status: fc.record({ host: toOptional(hostArbitrary) }),
});
const reservationArbitrary = fc.oneof(
  fc
    .tuple(
      toOptional(hostArbitrary),
      sizeArbitrary,
      toRecordByVm(sizeArbitrary),
      toRecordByVm(hostArbitrary),
      patchArbitrary,
    )
    .map(([host, size, allocations, observedVmHosts, patch]) =>
      buildCommittedSlot("x", host, size, { allocations, observedVmHosts, ...patch }),
    ),
  fc
    .tuple(toOptional(hostArbitrary), sizeArbitrary, toRecordByVm(hostArbitrary), patchArbitrary)
    .map((args) => buildFailoverSlot("x", ...args)),
  // No creates: their landed state depends on history, which a rebuilt ledger does not have.
  fc
    .tuple(
      hostArbitrary,
      sizeArbitrary,
      vmArbitrary,
      fc.record({
        intent: fc.constantFrom("resize", "evacuate"),
        slot: toOptional(nameArbitrary),
        sourceHosts: fc.subarray(HOSTS),
      }),
      patchArbitrary,
    )
    .map(([host, size, vm, options, patch]) => buildHold("x", host, size, vm, { ...options, ...patch })),
);
const eventArbitrary = fc.oneof(
  fc.record({
    host: hostArbitrary,
    state: toOptional(
      fc.record({ size: fc.constantFrom(16, 32), vms: toRecordByVm(sizeArbitrary), zone: fc.constantFrom("y", "z") }),
    ),
  }),
  fc.record({ name: nameArbitrary, state: toOptional(reservationArbitrary) }),
  fc.record({ clockJumpSeconds: fc.integer({ min: -5, max: 10 }) }),
);

function applyEvent(ledger, event) {
  if (event.host) ledger.setHost(event.host, event.state && parseHypervisor(buildHost(event.host, event.state)));
  if (event.name)
    ledger.setReservation(event.name, event.state && { ...parseReservation(event.state), name: event.name });
}

function snapshotLedger(ledger, now) {
  const getSortedNames = (items) => items.map(({ name }) => name).sort();
  const serializeUsages = (usages) =>
    usages.map((usage) => JSON.stringify({ ...usage, reservation: usage.reservation.name })).sort();
  return {
    hostUsages: HOSTS.map((name) => ledger.getHostUsage(name, now)).map((usage) => ({
      free: usage.free,
      physical: usage.physical,
      reservationUsages: serializeUsages(usage.reservationUsages),
      failoverSlots: serializeUsages(usage.failoverSlots),
      committedSlots: serializeUsages([...usage.committedSlotsByProject.values()].flat()),
    })),
    candidates: HOSTS.map((name) => ({ ...ledger.getHostState(name)?.getCandidate(now), usage: undefined })),
    vms: VMS.map(toUuid).map((vm) => ({
      reportingHosts: ledger.getReportingHosts(vm).toSorted(),
      slots: getSortedNames(ledger.getSlotsByVm(vm)),
      holds: getSortedNames(ledger.getHoldsByVm(vm)),
    })),
    hostsByZone: [undefined, "y", "z"].map((zone) => ledger.getHostNames(zone).toSorted()),
    slotHosts: [...ledger.getSlotHostsByProject(OWNER_PROJECT)].sort(),
    resourceGroups: ledger.getResourceGroupsByProject(OWNER_PROJECT),
    holdsBySlot: RESERVATION_NAMES.flatMap((name) =>
      HOSTS.map((targetHost) => getSortedNames(ledger.getHoldsBySlot({ name, targetHost }))),
    ),
    groupPlacement: [...ledger.getGroupPlacement(GROUP_MEMBERS).byHost]
      .map(([host, vms]) => `${host}:${[...vms]}`)
      .sort(),
    reservations: getSortedNames(ledger.getReservations()),
    hostStates: getSortedNames(ledger.getHostStates()),
    memberHolds: getSortedNames(ledger.getHoldsByVms(new Set(GROUP_MEMBERS))),
  };
}

t.test("after any sequence of events, forks and clock jumps, each ledger equals a rebuilt one", async (t) => {
  const stepArbitrary = fc.record({
    event: eventArbitrary,
    ledgerIndex: fc.nat(),
    shouldFork: fc.constantFrom(false, false, true),
  });
  const property = fc.property(fc.array(stepArbitrary, { minLength: 10, maxLength: 40 }), (steps) => {
    const trackedLedgers = [{ ledger: new Ledger(), latestEvents: new Map() }];
    let now = EPOCH;
    for (const { event, ledgerIndex, shouldFork } of steps) {
      const selected = trackedLedgers[ledgerIndex % trackedLedgers.length];
      if (shouldFork)
        trackedLedgers.push({ ledger: selected.ledger.fork(), latestEvents: new Map(selected.latestEvents) });
      now += (event.clockJumpSeconds ?? 0) * 1000;
      applyEvent(selected.ledger, event);
      selected.latestEvents.set(event.host ?? event.name, event);
      // Read only some ledgers in each step, so that forks accumulate unread changes, as they do while a task waits.
      for (const { ledger, latestEvents } of trackedLedgers.filter(
        (tracked, index) => tracked === selected || (index + ledgerIndex) % 3 === 0,
      )) {
        const rebuiltLedger = new Ledger();
        for (const latestEvent of [...latestEvents.values()].reverse()) applyEvent(rebuiltLedger, latestEvent);
        deepStrictEqual(snapshotLedger(ledger, now), snapshotLedger(rebuiltLedger, now));
      }
    }
  });
  await assertProperty(t, property, 200);
});

t.test("a fork inherits the landed state of holds", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildHold("f", "a", 10, 1)], { reconcile: false });
  await cluster.applyManifests(buildHost("a", { vms: { 1: 10 } }), buildHost("a"));
  const fork = cluster.ledger.fork();
  fork.setHost("a", parseHypervisor(buildHost("a", { extraAllocation: 1 })));
  t.strictSame(fork.getHostUsage("a", EPOCH).free, toSize(15));
});
