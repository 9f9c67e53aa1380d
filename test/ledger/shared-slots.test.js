import { deepStrictEqual } from "node:assert";
import * as fc from "fast-check";
import t from "tap";
import { CORE } from "#berth/domain/resources.ts";
import { isOversubscribed } from "#berth/ledger/host-usage.ts";
import { Ledger } from "#berth/ledger/ledger.ts";
import { ANNOTATIONS } from "#berth/manifests/manifest-keys.ts";
import { parseHypervisor } from "#berth/manifests/parse-hypervisor.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import { bookCommitment, buildSpec, getCommitments } from "../support/commitments.js";
import {
  buildCommittedSlot,
  buildFailoverSlot,
  buildHold,
  buildHost,
  EPOCH,
  getTimestampAt,
  OWNER_PROJECT,
} from "../support/manifests.js";
import { assertProperty } from "../support/property.js";
import { assertReservation, FakeOpenStack, TestCluster } from "../support/test-cluster.js";

const OWNER = { project: OWNER_PROJECT };
const buildSlots = (...names) => names.map((name) => buildCommittedSlot(name, "a", 4));
const getMaxVmSizes = (cluster, host = "a") => ({
  stranger: cluster.getMaxVmSize(host),
  owner: cluster.getMaxVmSize(host, OWNER),
});

/** A host with slots s1 to s3, of which VM 1 uses `vmSize`. */
async function createCluster(vmSize, { size = 16, manifests = buildSlots("s1", "s2", "s3"), openstack } = {}) {
  const cluster = await TestCluster.create([buildHost("a", { size }), ...manifests], { openstack });
  await cluster.scheduleVm(["a"], { vm: 1, size: vmSize, ...OWNER });
  await cluster.applyManifests(buildHost("a", { size, vms: { 1: vmSize } }));
  return cluster;
}

t.test("a VM draws on all of its owner's slots before free capacity, and is recorded in one", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), ...buildSlots("s1", "s2", "s3")]);
  t.strictSame(getMaxVmSizes(cluster), { stranger: 4, owner: 16 });
  await cluster.scheduleVm(["a"], { vm: 1, size: 10, ...OWNER });
  t.strictSame(getMaxVmSizes(cluster), { stranger: 4, owner: 6 }, "while it is held");
  await cluster.applyManifests(buildHost("a", { vms: { 1: 10 } }));
  t.strictSame(getMaxVmSizes(cluster), { stranger: 4, owner: 6 }, "after it has landed");
  assertReservation(t, cluster, "s1", { allocations: { 1: 10 } });
  await cluster.applyManifests(buildHost("a"));
  t.strictSame(getMaxVmSizes(cluster), { stranger: 4, owner: 16 }, "as soon as it is gone, all slots block again");
});

t.test("a VM does not draw on slots of another owner, or that have not started", async (t) => {
  const manifests = [
    ...buildSlots("s1"),
    buildCommittedSlot("other-project", "a", 4, { project: "x" }),
    buildCommittedSlot("other-group", "a", 4, { group: "x" }),
    buildCommittedSlot("later", "a", 4, { spec: { startTime: getTimestampAt(3600) } }),
  ];
  t.strictSame(getMaxVmSizes(await createCluster(6, { size: 20, manifests })), { stranger: 2, owner: 2 });
});

t.test("an evacuation does not add a failover slot to its committed slots", async (t) => {
  const cluster = await TestCluster.create([
    buildHost("a", { size: 14 }),
    buildHost("h0", { vms: { 1: 8 } }),
    ...buildSlots("s1", "s2"),
    buildFailoverSlot("failover", "a", 6, { 1: "h0" }),
  ]);
  t.equal(cluster.getMaxVmSize("a", { capture: "evacuate", vm: 1, ...OWNER }), 8);
});

t.test("a repair leaves the slots that a VM on the host uses", async (t) => {
  const cluster = await createCluster(6);
  await cluster.applyManifests(buildHost("b"), buildHost("a", { vms: { 1: 6 }, spec: { maintenance: "manual" } }));
  await cluster.advanceSeconds(600);
  t.strictSame(
    ["s1", "s2", "s3"].map((name) => cluster.ledger.getReservation(name).targetHost),
    ["a", "a", "b"],
  );
});

t.test("a slot does not follow one VM while another that stays needs it to use further slots", async (t) => {
  const slot = buildCommittedSlot("s1", "a", 4, { allocations: { 1: 7, 2: 1 }, observedVmHosts: { 1: "a", 2: "a" } });
  const cluster = await TestCluster.create([
    buildHost("a", { size: 8, vms: { 1: 7, 2: 1 } }),
    slot,
    ...buildSlots("s2"),
  ]);
  await cluster.applyManifests(buildHost("a", { size: 8, vms: { 1: 7 } }), buildHost("b", { vms: { 2: 1 } }));
  assertReservation(t, cluster, "s1", { targetHost: "a", misplacedReason: "MigratedToFullHost" });
  t.notOk(isOversubscribed(cluster.ledger.getHostUsage("a", cluster.clock.now())));
});

t.test("a VM keeps using the other slots when the slot that records it ends", async (t) => {
  const manifests = [buildCommittedSlot("s1", "a", 4, { spec: { endTime: getTimestampAt(600) } }), ...buildSlots("s2")];
  const cluster = await createCluster(7, { size: 8, manifests });
  await cluster.advanceSeconds(600);
  t.strictSame(getMaxVmSizes(cluster), { stranger: 0, owner: 1 });
});

t.test("a commitment that shrinks passes a large VM to the slot that remains", async (t) => {
  const cluster = await TestCluster.create([buildHost("a", { size: 12 })]);
  await bookCommitment(cluster, buildSpec(3));
  await cluster.scheduleVm(["a"], { vm: 1, size: 4, ...OWNER });
  await cluster.scheduleVm(["a"], { vm: 2, size: 8, ...OWNER });
  await cluster.applyManifests(buildHost("a", { size: 12, vms: { 1: 4, 2: 8 } }));
  for (const count of [2, 1]) {
    await bookCommitment(cluster, { count });
    t.match(getCommitments(cluster), [{ state: "active", backed: count, used: count }]);
  }
});

t.test("a running VM that needs several slots is adopted", async (t) => {
  const openstack = new FakeOpenStack({ 1: { size: 7, host: "a", ...OWNER }, 2: { size: 7, host: "a", ...OWNER } });
  const hosts = [buildHost("a", { size: 32, vms: { 1: 7, 2: 7 } })];
  const cluster = await TestCluster.create([...hosts, ...buildSlots("s1", "s2", "s3")], { openstack });
  t.strictSame(getMaxVmSizes(cluster), { stranger: 13, owner: 18 }, "and the second VM, which no longer fits, is not");
});

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function computeUsage(manifests, vms = {}) {
  const ledger = new Ledger();
  ledger.setHost("a", parseHypervisor(buildHost("a", { size: 1000, vms })));
  for (const manifest of manifests) ledger.setReservation(manifest.metadata.name, parseReservation(manifest));
  return ledger.getHostUsage("a", EPOCH);
}

t.test("one owner's slots on a host act as one slot of their total size", (t) => {
  const sizeArbitrary = fc.integer({ min: 1, max: 12 });
  const vmArbitrary = fc.record({ size: sizeArbitrary, slotIndex: fc.nat(), isRunning: fc.boolean() });
  const property = fc.property(
    fc.array(sizeArbitrary, { minLength: 1, maxLength: 6 }),
    fc.array(vmArbitrary, { maxLength: 6 }),
    (slotSizes, vmRecords) => {
      const vms = vmRecords.map((vm, index) => ({ ...vm, id: index + 1, slotIndex: vm.slotIndex % slotSizes.length }));
      const getSizesById = (selectedVms) => Object.fromEntries(selectedVms.map(({ id, size }) => [id, size]));
      const runningVms = vms.filter(({ isRunning }) => isRunning);
      const slots = slotSizes.map((size, index) =>
        buildCommittedSlot(`s${index}`, "a", size, {
          allocations: getSizesById(runningVms.filter(({ slotIndex }) => slotIndex === index)),
        }),
      );
      const holds = vms
        .filter(({ isRunning }) => !isRunning)
        .map(({ id, size, slotIndex }) => buildHold(`h${id}`, "a", size, id, { slot: `s${slotIndex}` }));
      const [total, demand] = [sum(slotSizes), sum(vms.map(({ size }) => size))];
      for (const manifests of [[...slots, ...holds], [...slots, ...holds].reverse()]) {
        const { free, reservationUsages } = computeUsage(manifests, getSizesById(runningVms));
        deepStrictEqual(
          { free: free.cpu / CORE, credit: sum(reservationUsages.map(({ credit }) => credit.cpu / CORE)) },
          { free: 1000 - Math.max(total, demand), credit: Math.max(total - demand, 0) },
        );
      }
    },
  );
  return assertProperty(t, property, 300);
});

t.test("one owner's commitments block the most that they need at any one time", (t) => {
  const periodArbitrary = fc.record({
    start: fc.integer({ min: 1, max: 6 }),
    duration: fc.integer({ min: 1, max: 4 }),
    sizes: fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 1, maxLength: 3 }),
  });
  const property = fc.property(fc.array(periodArbitrary, { minLength: 1, maxLength: 6 }), (periods) => {
    const slots = periods.flatMap(({ start, duration, sizes }, commitmentIndex) =>
      sizes.map((size, index) =>
        buildCommittedSlot(`c${commitmentIndex}-${index}`, "a", size, {
          metadata: { annotations: { [ANNOTATIONS.commitmentUid]: `uid-${commitmentIndex}` } },
          spec: { startTime: getTimestampAt(start), endTime: getTimestampAt(start + duration) },
        }),
      ),
    );
    const getTotalAt = (time) =>
      sum(periods.flatMap(({ start, duration, sizes }) => (start <= time && time < start + duration ? sizes : [])));
    deepStrictEqual(computeUsage(slots).blocked.cpu / CORE, Math.max(...periods.map(({ start }) => getTotalAt(start))));
  });
  return assertProperty(t, property, 300);
});
