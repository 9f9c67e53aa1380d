import t from "tap";
import { CORE } from "#berth/domain/resources.ts";
import {
  bookCommitment,
  buildSpec,
  countSlotsByHost,
  crashAtEachWrite,
  getCommitments,
  getStates,
} from "../../support/commitments.js";
import { buildHost, getTimestampAt, OWNER_PROJECT } from "../../support/manifests.js";
import { TestCluster } from "../../support/test-cluster.js";

const BOUNDARY = getTimestampAt(600);
const OWNER = { project: OWNER_PROJECT };

/** Books two consecutive commitments, and boots `vms` in the first, on host "a". */
async function createRenewedCluster({
  size = 16,
  firstCount = 4,
  secondCount = 4,
  secondStart = BOUNDARY,
  vms = {},
} = {}) {
  const cluster = await TestCluster.create([buildHost("a", { size })]);
  await bookCommitment(cluster, buildSpec(firstCount, { end: BOUNDARY }), "first");
  for (const [vm, vmSize] of Object.entries(vms)) await cluster.scheduleVm(["a"], { vm, size: vmSize, ...OWNER });
  await cluster.applyManifests(buildHost("a", { size, vms }));
  await bookCommitment(cluster, buildSpec(secondCount, { start: secondStart }), "second");
  return cluster;
}

/** Collects the free cores of host "a" after every change of the ledger. */
function recordFreeCores({ ledger, clock }) {
  const freeCores = new Set();
  ledger.observers.add({
    onReservationChange: () => freeCores.add(ledger.getHostUsage("a", clock.now()).free.cpu / CORE),
  });
  return freeCores;
}

t.test("consecutive commitments of one owner block their capacity once", async (t) => {
  const cluster = await createRenewedCluster({ size: 24, secondCount: 5 });
  t.strictSame(
    {
      states: getStates(cluster),
      maxVmSize: cluster.getMaxVmSize("a"),
      ownerMaxVmSize: cluster.getMaxVmSize("a", OWNER),
    },
    { states: { first: "active 4", second: "scheduled 5" }, maxVmSize: 4, ownerMaxVmSize: 20 },
  );
  for (const [title, spec] of Object.entries({
    "another project": buildSpec(2, { start: BOUNDARY, project: "other" }),
    "another resource group": buildSpec(2, { start: BOUNDARY, resourceGroup: "other" }),
    "a second successor": buildSpec(2, { start: BOUNDARY }),
  }))
    await t.rejects(bookCommitment(cluster, spec, "third"), { statusCode: 409, fittingCount: 1 }, title);
  await t.rejects(bookCommitment(cluster, { end: getTimestampAt(601) }, "first"), {
    statusCode: 409,
    message: /would overlap/,
  });
  await t.rejects(bookCommitment(cluster, { start: null }, "second"), { statusCode: 409, message: /would overlap/ });
});

t.test("a commitment can precede one that was booked earlier", async (t) => {
  const cluster = await TestCluster.create([buildHost("a")]);
  await bookCommitment(cluster, buildSpec(4, { start: BOUNDARY }), "second");
  await bookCommitment(cluster, buildSpec(4, { end: BOUNDARY }), "first");
  t.equal(cluster.getMaxVmSize("a", OWNER), 16);
});

for (const [title, vms] of Object.entries({ "one slot each": { 1: 4, 2: 4, 3: 2 }, "several slots": { 1: 10 } })) {
  for (const [period, secondStart] of Object.entries({ "at once": BOUNDARY, "after a gap": getTimestampAt(700) })) {
    t.test(`VMs in ${title} pass to a successor that starts ${period}`, async (t) => {
      const cluster = await createRenewedCluster({ vms, secondStart });
      const freeCores = recordFreeCores(cluster);
      await cluster.advanceSeconds(800);
      t.strictSame([...freeCores], [0], "the host is neither oversubscribed nor free at any step");
      t.match(getCommitments(cluster), [
        { state: "ended", booked: 0 },
        { state: "active", backed: 4, used: 3 },
      ]);
      t.equal(cluster.getMaxVmSize("a", OWNER), 6);
    });
  }
}

t.test("the handover at the boundary survives a crash at any write", async (t) => {
  const outcomes = await crashAtEachWrite({
    createCluster: () => createRenewedCluster({ vms: { 1: 4, 2: 7 } }),
    startChange() {},
    durationSeconds: 700,
    describeState: (cluster) => ({
      states: getStates(cluster),
      vmCount: cluster.getReservations("committed").reduce((total, { allocations }) => total + allocations.size, 0),
      freeCores: cluster.ledger.getHostUsage("a", cluster.clock.now()).free.cpu / CORE,
    }),
  });
  t.strictSame(outcomes, [{ states: { first: "ended 0", second: "active 4" }, vmCount: 2, freeCores: 0 }]);
});

t.test("the VMs pass on if the first commitment is deleted early", async (t) => {
  const cluster = await createRenewedCluster({ vms: { 1: 4, 2: 8 } });
  const freeCores = recordFreeCores(cluster);
  await cluster.clock.advanceUntilSettled(cluster.replica.commitments.end("first"));
  t.strictSame(
    { states: getStates(cluster), freeCores: [...freeCores] },
    { states: { second: "scheduled 4" }, freeCores: [0] },
  );
});

t.test("a VM that is scheduled before the boundary and lands after it is recorded in the successor", async (t) => {
  const cluster = await createRenewedCluster();
  await cluster.advanceSeconds(590);
  await cluster.scheduleVm(["a"], { vm: 1, size: 6, ...OWNER });
  const freeCores = recordFreeCores(cluster);
  await cluster.advanceSeconds(20);
  t.equal(cluster.getMaxVmSize("a", OWNER), 10);
  await cluster.applyManifests(buildHost("a", { vms: { 1: 6 } }));
  t.strictSame(
    { freeCores: [...freeCores], heldHosts: cluster.heldHosts, ownerMaxVmSize: cluster.getMaxVmSize("a", OWNER) },
    { freeCores: [0], heldHosts: [], ownerMaxVmSize: 10 },
  );
});

t.test("a repair keeps a slot and its successor together", async (t) => {
  const cluster = await createRenewedCluster();
  await cluster.applyManifests(buildHost("b"));
  await cluster.applyManifests(buildHost("a", { spec: { maintenance: "manual" } }));
  await cluster.advanceSeconds(2);
  t.strictSame(
    { slotCounts: countSlotsByHost(cluster), states: getStates(cluster) },
    { slotCounts: { b: 8 }, states: { first: "active 4", second: "scheduled 4" } },
  );
});

t.test("a successor moves to the host to which its predecessor has followed a VM", async (t) => {
  const cluster = await createRenewedCluster({ firstCount: 1, secondCount: 1, vms: { 1: 4 } });
  await cluster.applyManifests(buildHost("b", { size: 4, vms: { 1: 4 } }), buildHost("a"));
  await cluster.advanceSeconds(5);
  t.strictSame(
    { slotCounts: countSlotsByHost(cluster), maxVmSize: cluster.getMaxVmSize("a") },
    { slotCounts: { b: 2 }, maxVmSize: 16 },
  );
});
