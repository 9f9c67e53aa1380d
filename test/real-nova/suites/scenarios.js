// Operations of tenants and administrators through Nova's API. In each scenario's `Zone`, the project `owner` has a
// committed slot for one large VM on the first host.
import { isBound } from "#berth/domain/reservation.ts";
import { waitUntil } from "../../support/process.js";
import { WAIT_TIMEOUT_SECONDS } from "../server-client.js";
import { toResources } from "../zone.js";

const REFUSED = { status: "ERROR", fault: { message: "No valid host" } };
const buildPlacement = (host, status = "ACTIVE") => ({ status, host });
const getPlacements = (servers) => servers.map(({ status, host }) => ({ status, host }));
const waitForCondition = (condition) => waitUntil(condition, WAIT_TIMEOUT_SECONDS);

/** Boots a VM of the owner, and waits until it is recorded in the slot. */
async function bootInSlot(t, zone, flavor) {
  const server = await zone.bootServer("owner", flavor);
  t.match(server, buildPlacement(zone.hosts[0]), "the owner's VM is placed in its slot");
  await zone.waitForSlot(zone.hosts[0], server);
  await zone.waitUntilReconciled();
  return server;
}

async function testBoot(t, zone) {
  const [slotHost, otherHost] = zone.hosts;
  const server = await bootInSlot(t, zone, "small");
  const { vms, capacity, attributes } = await zone.getHypervisor(slotHost);
  t.same(
    { vms: [...vms], capacity },
    { vms: [[server.id, true]], capacity: toResources(3) },
    "the Hypervisor lists it",
  );
  t.match(attributes, { zone: zone.name, hypervisorType: "QEMU", cpuArch: "x86_64" });
  t.ok(attributes.traits.has("COMPUTE_NODE") && attributes.aggregates.size === 1);
  t.match(await zone.bootServer("other", "large"), buildPlacement(otherHost));
  t.match(await zone.bootServer("other", "large"), REFUSED, "another project does not get the slot's unused part");
}

async function testBatches(t, zone) {
  t.match(await zone.bootBatch("other", 5), Array(5).fill(REFUSED), "a batch that needs the slot fails completely");
  await zone.waitUntilReconciled();
  const ownerServers = await zone.bootBatch("owner", 2);
  t.strictSame(getPlacements(ownerServers), Array(2).fill(buildPlacement(zone.hosts[0])));
  t.match(await zone.bootBatch("other", 3), Array(3).fill({ status: "ACTIVE" }));
  await zone.waitForSlot(zone.hosts[0], ...ownerServers);
}

async function testAlternateHost(t, zone) {
  // The owner's first attempt lasts long enough for the mirror to observe the VM building on the slot's host.
  for (const [user, delay] of Object.entries({ other: "0", owner: "7" })) {
    const server = await zone.bootServer(user, "small", { metadata: { fail_once: "yes", delay } });
    const [decision] = await zone.berth.getDecisions(server);
    t.equal(server.status, "ACTIVE");
    t.notOk(
      [decision.hosts[0].host, zone.hosts[0]].includes(server.host),
      `the VM of user ${user} is on an alternate other than the slot's host`,
    );
  }
  await zone.waitUntilReconciled();
  await zone.waitForSlot(zone.hosts[0]);
}

async function testDeleteDuringBuild(t, zone) {
  const request = { user: "owner", flavor: "large", zone: zone.name, metadata: { delay: "10" } };
  const { server } = await zone.servers.createServer(request);
  const hold = await waitForCondition(async () => (await zone.listReservations("hold"))[0]);
  t.match(hold, { vm: server.id, slot: zone.name });
  await zone.servers.deleteServer(server);
}

async function testShelve(t, zone) {
  const server = await bootInSlot(t, zone, "large");
  await zone.servers.shelveServer(server);
  await zone.waitUntilReconciled();
  t.equal((await zone.fillFreeCapacity()).length, 4, "another project does not get the shelved VM's capacity");
  t.match(await zone.servers.unshelveServer(server), buildPlacement(zone.hosts[0]));
}

async function testConfirmedResize(t, zone) {
  const [slotHost] = zone.hosts;
  const server = await bootInSlot(t, zone, "small");
  const resizedServer = await zone.servers.resizeServer(server, "large");
  t.match(resizedServer, buildPlacement(slotHost, "VERIFY_RESIZE"), "the VM is resized in place, in its slot");
  await waitForCondition(async () => (await zone.listReservations("hold")).length === 0);
  const { allocated } = await zone.getHypervisor(slotHost);
  t.same(allocated, toResources(3), "when the hold ends, the host's allocation includes both sizes");
  t.match(await zone.servers.confirmResize(server), buildPlacement(slotHost));
}

async function testRevertedResize(t, zone) {
  const [slotHost, otherHost] = zone.hosts;
  const server = await zone.bootServer("admin", "small", { host: slotHost });
  await zone.waitUntilReconciled();
  const resizedServer = await zone.servers.resizeServer(server, "large");
  t.match(resizedServer, buildPlacement(otherHost, "VERIFY_RESIZE"), "the new size does not fit on the slot's host");
  await zone.waitUntilReconciled();
  const competingServer = await zone.bootServer("admin", "small", { host: slotHost });
  t.match(competingServer, REFUSED, "the source allocation is kept for a revert");
  t.match(await zone.servers.revertResize(server), buildPlacement(slotHost));
}

async function testColdMigration(t, zone) {
  const [, otherHost] = zone.hosts;
  const server = await bootInSlot(t, zone, "large");
  t.match(await zone.servers.migrateServer(server), buildPlacement(otherHost, "VERIFY_RESIZE"));
  await zone.waitUntilReconciled();
  t.match(await zone.servers.confirmResize(server), buildPlacement(otherHost));
  await zone.waitForSlot(otherHost, server);
}

async function testLiveMigration(t, zone) {
  const [firstHost, secondHost] = zone.hosts;
  const ownerServer = await bootInSlot(t, zone, "small");
  const adminServer = await zone.bootServer("admin", "small", { host: secondHost });
  t.match(await zone.servers.liveMigrateServer(ownerServer), buildPlacement(secondHost));
  await zone.waitForSlot(secondHost, ownerServer);
  await zone.waitUntilReconciled();
  t.match(await zone.servers.liveMigrateServer(adminServer), buildPlacement(firstHost));
}

async function testRebuild(t, zone) {
  const server = await bootInSlot(t, zone, "large");
  await zone.fillFreeCapacity();
  t.match(await zone.servers.rebuildServer(server), buildPlacement(zone.hosts[0]), "a rebuild needs no free capacity");
  t.match((await zone.berth.getDecisions(server))[0], { intent: "rebuild" });
}

async function testServerGroups(t, zone) {
  const antiAffinity = { hints: { group: await zone.servers.createServerGroup("anti-affinity") } };
  const members = await Promise.all([1, 2, 3].map(() => zone.bootServer("other", "small", antiAffinity)));
  const memberHosts = members.flatMap(({ host }) => host ?? []).sort();
  t.strictSame(memberHosts, zone.hosts, "each host gets exactly one of three concurrent members");
  const affinity = { hints: { group: await zone.servers.createServerGroup("affinity") } };
  t.strictSame(getPlacements(await zone.bootBatch("other", 2, affinity)), Array(2).fill(buildPlacement(zone.hosts[1])));
}

async function testEvacuation(t, zone) {
  const server = await zone.bootServer("other", "protected");
  const protectsServer = (slot) => isBound(slot) && slot.protectedVmHosts.has(server.id);
  const slot = await waitForCondition(async () => (await zone.listReservations("failover")).find(protectsServer));
  t.equal((await zone.fillFreeCapacity()).length, 3, "another project gets all capacity except the two slots");
  await zone.waitUntilReconciled();
  await zone.servers.forceServiceDown(server.host);
  zone.downHosts.push(server.host);
  const evacuatedServer = await zone.servers.evacuateServer(server);
  t.match(evacuatedServer, buildPlacement(slot.targetHost), "the VM is evacuated into its failover slot");
  const outage = await waitForCondition(async () => (await zone.getHypervisor(server.host)).outage);
  t.match(outage, { reason: "forced down" });
}

async function testCommitment(t, zone) {
  const { berth } = zone;
  const request = { project: "Default/admin", zone: zone.name, flavor: "small" };
  const bookSlots = (count) => berth.callAsAdmin("PUT", `/commitments/${zone.name}`, { ...request, count });
  t.match(await bookSlots(5), { fit: 4 });
  const project = await zone.openstack.getProjectId("admin");
  t.match(await bookSlots(3), { booked: 3, backed: 3, project, projectName: "admin" });
  for (const [input, expected] of [
    ["admin", { project }],
    ["admni", { error: /the nearest is admin/ }],
    ["0".repeat(32), { error: /is not the ID or name/ }],
  ])
    t.match(await berth.callAsAdmin("PUT", `/commitments/${zone.name}?dryRun=true`, { project: input }), expected);
  t.equal((await zone.fillFreeCapacity()).length, 1, "another project gets only the capacity outside all slots");
  for (let index = 0; index < 3; index++) t.match(await zone.bootServer("admin", "small"), { status: "ACTIVE" });
  await waitForCondition(async () => (await berth.callAsAdmin("GET", "/commitments")).commitments[0].used === 3);
  t.match(await berth.callAsAdmin("DELETE", `/commitments/${zone.name}`), { dropped: 3 });
}

async function testDrain(t, zone) {
  const [drainedHost] = zone.hosts;
  const ownerServer = await bootInSlot(t, zone, "small");
  const adminServer = await zone.bootServer("admin", "small", { host: drainedHost });
  await zone.waitUntilReconciled();
  const plan = await waitForCondition(async () => {
    const response = await zone.berth.callAsAdmin("POST", "/drain", { hosts: [drainedHost] });
    return response.possible && response;
  });
  await zone.servers.disableService(drainedHost, "firmware");
  for (const { vm: id, to: targetHost } of plan.migrations) {
    t.match(await zone.servers.liveMigrateServer({ id }, targetHost), buildPlacement(targetHost));
    await zone.waitUntilReconciled();
  }
  t.strictSame(plan.migrations.map(({ vm }) => vm).sort(), [ownerServer.id, adminServer.id].sort());
  await zone.waitForSlot(plan.slots[0].to, ownerServer);
  await zone.servers.enableService(drainedHost);
}

/** `hostCount` is 2 by default. */
export const SCENARIOS = [
  { zoneName: "boot", title: "a boot", runTest: testBoot },
  { zoneName: "batch", title: "batches", runTest: testBatches },
  { zoneName: "alternate", title: "a build that is retried on an alternate", runTest: testAlternateHost, hostCount: 3 },
  { zoneName: "deleted", title: "a delete during the build", runTest: testDeleteDuringBuild },
  { zoneName: "shelve", title: "shelve and unshelve", runTest: testShelve },
  { zoneName: "confirm", title: "a confirmed resize", runTest: testConfirmedResize },
  { zoneName: "revert", title: "a reverted resize", runTest: testRevertedResize },
  { zoneName: "cold", title: "a cold migration", runTest: testColdMigration },
  { zoneName: "live", title: "live migrations", runTest: testLiveMigration },
  { zoneName: "rebuild", title: "a rebuild", runTest: testRebuild },
  { zoneName: "groups", title: "server groups", runTest: testServerGroups },
  { zoneName: "contract", title: "a commitment", runTest: testCommitment },
  { zoneName: "drain", title: "a drain", runTest: testDrain, hostCount: 3 },
  {
    zoneName: "evacuate",
    title: "an evacuation in a zone without free capacity",
    runTest: testEvacuation,
    hostCount: 3,
  },
];
