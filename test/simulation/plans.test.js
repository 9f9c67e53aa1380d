// Each plan is applied through the real scheduler and controllers. Set SEEDS=1000 to test more regions.
import t from "tap";
import { planDrain } from "#berth/simulation/drain.ts";
import { planMakeRoom } from "#berth/simulation/make-room.ts";
import { runToCompletion } from "#berth/util/async/cooperative-tasks.ts";
import { bookCommitment, buildSpec } from "../support/commitments.js";
import {
  buildCommittedSlot,
  buildFailoverSlot,
  buildHold,
  buildHost,
  OWNER_PROJECT,
  toUuid,
} from "../support/manifests.js";
import { FakeOpenStack, TestCluster } from "../support/test-cluster.js";
import { TestRegion } from "./regions.js";

const SEEDS = Array.from({ length: Number(process.env.SEEDS ?? 100) }, (_, index) => index + 1);

const runDrain = ({ replica }, hosts) => runToCompletion(planDrain(hosts, replica.getContext(), replica.openstack));

function runMakeRoom(cluster, size) {
  const { request } = cluster.buildRequest([], { size });
  return runToCompletion(
    planMakeRoom(
      { ...request, isFromNova: false },
      cluster.ledger.getHostNames(),
      cluster.replica.getContext(),
      cluster.replica.openstack,
    ),
  );
}

/** Returns a failure message for the first refused migration, or an empty list. */
async function applyMigrations(region, migrations) {
  for (const migration of migrations)
    if (!(await region.migrateVm(migration))) return [`refused: ${JSON.stringify(migration)}`];
  return [];
}

async function findLostGuarantees(region, initialGuarantees) {
  await region.cluster.advanceSeconds(600);
  const finalGuarantees = region.getGuarantees();
  return initialGuarantees.filter((guarantee) => !finalGuarantees.includes(guarantee));
}

t.test("a drain plan with isPossible loses no slot, VM or protection", async (t) => {
  const [failures, coverageCounts] = [[], { fullDrains: 0, partialDrains: 0, slotMoves: 0, migrations: 0 }];
  for (const seed of SEEDS) {
    const region = await TestRegion.create(seed);
    const requestedHosts = region.random
      .shuffleItems([...region.hosts.keys()])
      .slice(0, 1 + region.random.nextInteger(3));
    const { reservationVersions } = region.cluster;
    const initialPlan = runDrain(region.cluster, requestedHosts);
    if (region.cluster.reservationVersions !== reservationVersions)
      failures.push(`seed ${seed}: planning modified a reservation`);
    const hosts = initialPlan.isPossible ? requestedHosts : initialPlan.drainableHosts;
    if (hosts.length === 0) continue;
    const [plan, initialGuarantees] = [runDrain(region.cluster, hosts), region.getGuarantees()];
    await region.startMaintenance(hosts);
    const seedFailures = [
      ...(plan.isPossible ? [] : ["the plan for drainableHosts is not possible"]),
      ...(await applyMigrations(region, plan.migrations)),
    ];
    seedFailures.push(
      ...(await findLostGuarantees(region, initialGuarantees)),
      ...hosts.filter((name) => region.cluster.ledger.getHost(name).vms.size > 0),
    );
    failures.push(...seedFailures.map((failure) => `seed ${seed}: ${failure}`));
    coverageCounts[initialPlan.isPossible ? "fullDrains" : "partialDrains"]++;
    coverageCounts.slotMoves += plan.slotMoves.length;
    coverageCounts.migrations += plan.migrations.length;
  }
  t.strictSame(failures, []);
  t.ok(
    Object.values(coverageCounts).every((count) => count > 10),
    JSON.stringify(coverageCounts),
  );
});

t.test("after the migrations of a make-room plan the VM fits, and no slot or protection is lost", async (t) => {
  const failures = [];
  let planCount = 0;
  for (const seed of SEEDS) {
    const region = await TestRegion.create(seed, { utilizationRange: [0.4, 0.8] });
    const [size, initialGuarantees] = [region.random.pickItem([12, 16, 20]), region.getGuarantees()];
    const { host, migrations } = runMakeRoom(region.cluster, size);
    if (migrations.length === 0) continue;
    planCount++;
    const seedFailures = await applyMigrations(region, migrations);
    if (region.cluster.getMatchingHosts([host], { size }).length === 0)
      seedFailures.push(`${size} does not fit ${host}`);
    failures.push(
      ...[...seedFailures, ...(await findLostGuarantees(region, initialGuarantees))].map(
        (failure) => `seed ${seed}: ${failure}`,
      ),
    );
  }
  t.strictSame(failures, []);
  t.ok(planCount > 20, `${planCount} plans had migrations`);
});

/** Breadth-first search for the fewest migrations after which a VM of `size` fits, up to `maxMigrationCount`. */
function findMinMigrationCount({ hosts, vms }, size, maxMigrationCount) {
  const hostSizes = [...hosts.values()].map((host) => host.size);
  const getFreeSize = (state, hostIndex) =>
    state[hostIndex].reduce((freeSize, vmSize) => freeSize - vmSize, hostSizes[hostIndex]);
  let states = [
    [...hosts.keys()].map((name) => [...vms.values()].filter((vm) => vm.host === name).map((vm) => vm.size)),
  ];
  for (let count = 0; count <= maxMigrationCount; count++) {
    if (states.some((state) => hostSizes.some((_, hostIndex) => getFreeSize(state, hostIndex) >= size))) return count;
    const nextStates = new Map();
    for (const state of count < maxMigrationCount ? states : [])
      for (const [from, vmSizes] of state.entries())
        for (const vmSize of new Set(vmSizes))
          for (const to of hostSizes.keys()) {
            if (to === from || getFreeSize(state, to) < vmSize) continue;
            const nextState = state
              .with(from, vmSizes.toSpliced(vmSizes.indexOf(vmSize), 1))
              .with(to, [...state[to], vmSize].sort());
            nextStates.set(JSON.stringify(nextState), nextState);
          }
    states = [...nextStates.values()];
  }
  return undefined;
}

t.test("make-room needs no more migrations than an exhaustive search, in 95 of 100 cases that need any", async (t) => {
  let [caseCount, optimalCount] = [0, 0];
  for (let seed = 1; caseCount < 100; seed++) {
    const region = await TestRegion.create(seed, {
      hostCountRange: [3, 5],
      utilizationRange: [0.6, 1],
      hasReservations: false,
    });
    const size = region.random.pickItem([10, 12, 16, 20]);
    const minMigrationCount = findMinMigrationCount(region, size, 4);
    if (!minMigrationCount) continue;
    const { host, migrations } = runMakeRoom(region.cluster, size);
    caseCount++;
    if (host !== null && migrations.length <= minMigrationCount) optimalCount++;
  }
  t.ok(optimalCount >= 95, `${optimalCount} of 100`);
});

t.test("a drain plan lists each blocker with its reason", async (t) => {
  const openstack = new FakeOpenStack({
    2: { host: "a", status: "VERIFY_RESIZE" },
    3: { host: "a", status: "ERROR" },
    4: { host: "a", size: 12 },
    6: { host: "c", size: 1 },
  });
  const manifests = [
    buildHost("a", { size: 32, vms: { 1: 1, 2: 4, 3: 4, 4: 12 } }),
    buildHost("b", { extraAllocation: 10 }),
    buildHost("c", { vms: { 6: 1 }, extraAllocation: 15 }),
  ];
  const cluster = await TestCluster.create([...manifests, buildHold("f", "a", 1, 5), buildCommittedSlot("s", "a", 8)], {
    openstack,
  });
  const { isPossible, blocked, drainableHosts } = runDrain(cluster, ["a", "c"]);
  const reasons = Object.fromEntries(blocked.map(({ vm, slot, reason }) => [slot ?? Number(vm.slice(-12)), reason]));
  t.match(reasons, {
    1: /size is unknown/,
    2: /confirmed/,
    3: /ERROR/,
    4: /needs 12 CPU/,
    5: /on its way to a/,
    s: /cannot go elsewhere/,
  });
  t.strictSame({ isPossible, drainableHosts }, { isPossible: false, drainableHosts: ["c"] });
});

t.test(
  "a drain keeps a VM off its failover slot's host, cold-migrates a stopped VM, and is unproven with a stale cache",
  async (t) => {
    const openstack = new FakeOpenStack({ 1: { host: "a" }, 2: { host: "a", status: "SHUTOFF", size: 1 } });
    const manifests = [
      buildHost("a", { vms: { 1: 4 }, stoppedVms: { 2: 1 } }),
      buildHost("b", { size: 64 }),
      buildHost("c", { extraAllocation: 12 }),
      buildFailoverSlot("f", "b", 4, { 1: "a" }),
    ];
    const cluster = await TestCluster.create(manifests, { openstack });
    t.match(runDrain(cluster, ["a"]), {
      isPossible: true,
      migrations: [
        { vm: toUuid(1), to: "c", isLive: true },
        { vm: toUuid(2), isLive: false },
      ],
    });
    cluster.replica.cache.onStale(0);
    t.match(runDrain(cluster, ["a"]), { isPossible: false, blocked: { length: 0 }, uncertainties: [/stale/] });
  },
);

t.test("a drain respects maxPerHost", async (t) => {
  const openstack = new FakeOpenStack().addFlavors({ g_test: 4 });
  const cluster = await TestCluster.create([buildHost("a"), buildHost("b")], { openstack });
  await bookCommitment(cluster, buildSpec(2, { maxPerHost: 1 }));
  t.notOk(runDrain(cluster, ["a"]).isPossible);
  await bookCommitment(cluster, { maxPerHost: 2 });
  t.ok(runDrain(cluster, ["a"]).isPossible);
});

t.test("a drain moves a VM that uses two slots, and then the slot that does not follow it", async (t) => {
  const openstack = new FakeOpenStack({ 1: { size: 8, project: OWNER_PROJECT, host: "a" } }).addFlavors({ g_test: 4 });
  const slots = ["s1", "s2"].map((name) => buildCommittedSlot(name, "a", 4));
  const cluster = await TestCluster.create(
    [buildHost("a", { vms: { 1: 8 } }), buildHost("b", { size: 12 }), ...slots],
    {
      openstack,
    },
  );
  await cluster.advanceSeconds(600);
  t.match(runDrain(cluster, ["a"]), { isPossible: true, migrations: [{ to: "b" }] });
});
