import t from "tap";
import { formatDrillVerdict } from "#berth/format/summaries.ts";
import { recordCells } from "#berth/nova/cells.ts";
import { reportDrill } from "#berth/reports/drill.ts";
import { reportFailover } from "#berth/reports/failover.ts";
import { runToCompletion } from "#berth/util/async/cooperative-tasks.ts";
import { buildNovaBody, loadCapture } from "../support/bodies.js";
import { buildCommittedSlot, buildFailoverSlot, buildHost, toUuid } from "../support/manifests.js";
import { FakeOpenStack, TestCluster } from "../support/test-cluster.js";

const config = { failover: { flavors: { "hana_*": 1 } } };
const buildHanaServer = (host, overrides) => ({ name: "hana_x", size: 8, host, ...overrides });
const SERVICE_DOWN = { service: { state: "down", disabledReason: undefined } };

/** VM 1 on `a` is protected, and has a slot on `b`. */
async function createProtectedCluster(otherHosts) {
  const openstack = new FakeOpenStack({ 1: buildHanaServer("a") });
  const cluster = await TestCluster.create([buildHost("a", { vms: { 1: 8 } }), buildHost("b"), ...otherHosts], {
    config,
    openstack,
  });
  await cluster.advanceSeconds(2);
  return Object.assign(cluster, { openstack });
}

t.test("a drill evacuates unprotected VMs first, and writes nothing", async (t) => {
  const openstack = new FakeOpenStack({ 1: { size: 8, host: "a" }, 2: buildHanaServer("a") });
  const manifests = [
    buildHost("a", { vms: { 1: 8, 2: 8 }, size: 32 }),
    buildHost("b", { extraAllocation: 4 }),
    buildFailoverSlot("f", "b", 8, { 2: "a" }),
  ];
  const cluster = await TestCluster.create(manifests, { openstack });
  const { reservationVersions } = cluster;
  const outcome = cluster.runDrill("a");
  t.match(outcome, {
    verdict: "safe",
    isSafe: true,
    placed: [{ vm: toUuid(2), sourceHost: "a", host: "b", slot: "f" }],
    stranded: [{ vm: toUuid(1), reason: /blocked by f/ }],
  });
  t.notMatch(
    formatDrillVerdict(runToCompletion(reportDrill(["a"], cluster.replica.getContext(), openstack))),
    /safe/i,
    "the formatted verdict does not say safe while a VM is stranded",
  );
  t.match(cluster.runDrill("a", "b"), { verdict: "unsafe", isSafe: false, placed: { length: 0 } });
  t.strictSame(
    { reservationVersions: cluster.reservationVersions, heldHosts: cluster.heldHosts },
    { reservationVersions, heldHosts: [] },
  );
});

/** Each case is [a change to a cluster whose drill is safe, the uncertainty that the drill then reports]. */
const UNCERTAINTY_CASES = {
  "a stale cluster cache": [(cluster) => cluster.replica.cache.onStale(0), /view of the cluster is stale/],
  "a stale server cache": [
    ({ openstack }) => Object.assign(openstack.servers, { isCurrent: false }),
    /servers is stale/,
  ],
  "compute services and Placement not yet read": [
    ({ openstack }) => Object.assign(openstack, { isReady: false }),
    /not been read yet/,
  ],
  "an OpenStack authorization error": [
    ({ openstack }) => Object.assign(openstack, { authorizationError: "no" }),
    /flavor of VM .*1 is unknown/,
  ],
  "a VM that Nova does not know": [
    (cluster) => cluster.applyManifests(buildHost("a", { vms: { 1: 8, 2: 1 } })),
    /flavor of VM .*2 is unknown/,
  ],
  "a host without a status": [
    (cluster) => cluster.applyManifests({ ...buildHost("a"), status: {} }),
    /VMs of a have not been reported/,
  ],
  "a VM with a GPU": [
    ({ openstack }) => openstack.setServer(1, buildHanaServer("a", { extraSpecs: { "resources:VGPU": "1" } })),
    /no slot reserves/,
  ],
  "three of five services down": [
    ({ ledger }) => {
      for (const name of "abcde")
        ledger.updateHostFacts(name, name < "c" ? { service: { state: "up" } } : SERVICE_DOWN);
    },
    /message queue/,
  ],
  "moves that name two cells": [
    ({ ledger }) => {
      for (const cell of ["one", "two"])
        recordCells(buildNovaBody(["b"], { destination: { cell: { "nova_object.data": { uuid: cell } } } }), ledger);
    },
    /several cells, and that of a, b is unknown/,
  ],
  "cells that the plugin reports only for other hosts": [
    ({ ledger }) => recordCells({ ...loadCapture("create"), cells: { hostName: ["B"], two: ["c"] } }, ledger),
    /that of a is unknown/,
  ],
};

for (const [name, [injectFault, expectedUncertainty]] of Object.entries(UNCERTAINTY_CASES)) {
  t.test(`with ${name}, a drill is unproven`, async (t) => {
    const cluster = await createProtectedCluster(
      [..."cde"].map((hostName) => buildHost(hostName, { extraAllocation: 16 })),
    );
    t.match(cluster.runDrill("a"), { verdict: "safe", uncertainties: { length: 0 } });
    await injectFault(cluster);
    t.match(cluster.runDrill("a"), { verdict: "unproven", isSafe: false, uncertainties: [expectedUncertainty] });
  });
}

t.test("without Nova's API, a committed slot provides a VM's size but not its flavor", async (t) => {
  const manifests = [
    buildHost("a", { vms: { 1: 8, 3: 1 } }),
    buildHost("b"),
    buildCommittedSlot("c", "a", 8, { allocations: { 1: 8 }, observedVmHosts: { 1: "a" } }),
  ];
  const expectedOutcome = { placed: [{ vm: toUuid(1), host: "b" }], unknownVms: [toUuid(3)] };
  t.match(
    (await TestCluster.create(manifests)).runDrill("a"),
    { verdict: "safe", ...expectedOutcome },
    "no flavor is configured as protected",
  );
  t.match((await TestCluster.create(manifests, { config })).runDrill("a"), { verdict: "unproven", ...expectedOutcome });
});

t.test(
  "the failover report lists a VM that cannot be evacuated because more hosts are down than planned for",
  async (t) => {
    const openstack = new FakeOpenStack({ 1: buildHanaServer("a"), 2: buildHanaServer("b") });
    const manifests = [
      buildHost("a", { size: 8, vms: { 1: 8 } }),
      buildHost("b", { size: 8, vms: { 2: 8 } }),
      buildHost("c", { size: 8 }),
    ];
    const cluster = await TestCluster.create(manifests, { config, openstack });
    const getUnprotectedVms = async () => {
      await cluster.advanceSeconds(2);
      return runToCompletion(
        reportFailover(cluster.replica.failoverController.coverage, cluster.replica.getContext(), openstack),
      ).unprotected;
    };
    cluster.ledger.updateHostFacts("a", SERVICE_DOWN);
    t.strictSame(await getUnprotectedVms(), []);
    cluster.ledger.updateHostFacts("b", SERVICE_DOWN);
    t.match(await getUnprotectedVms(), { length: 1, 0: { reason: /host is down, and it cannot come back/ } });
  },
);
