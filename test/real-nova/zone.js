// An availability zone that one scenario uses exclusively. Sizes are in units of one core and 1 GiB.
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { isBound } from "#berth/domain/reservation.ts";
import { createResources } from "#berth/domain/resources.ts";
import { parseHypervisor } from "#berth/manifests/parse-hypervisor.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import { HYPERVISORS_PATH, RESERVATIONS_PATH } from "../support/control-plane.js";
import { buildCommittedSlot } from "../support/manifests.js";
import { waitUntil } from "../support/process.js";
import { WAIT_TIMEOUT_SECONDS } from "./server-client.js";

const HOST_UNITS = 3;
const SLOT_UNITS = 2;
export const FLAVOR_UNITS = { small: 1, large: SLOT_UNITS, protected: 2 };
export const toResources = (unitCount) => createResources(unitCount, unitCount * 1024);

/** The zone's part of the `hosts` option of `startOpenStack`. Nova reserves 2 cores and 8 GiB of each host. */
export const buildZoneHosts = (zone, hostCount = 2) =>
  Object.fromEntries(
    Array.from({ length: hostCount }, (_, index) => [
      `${zone}-${index + 1}`,
      { zone, cpu: 2 + HOST_UNITS, mib: 8192 + HOST_UNITS * 1024 },
    ]),
  );

/** Polls `getActual` until it resolves to `expected`. A timeout throws an error with the last actual value. */
function waitUntilEqual(description, getActual, expected) {
  return waitUntil(async () => {
    await sleep(400);
    const actual = await getActual();
    if (isDeepStrictEqual(actual, expected)) return true;
    throw new Error(`${description}: expected ${JSON.stringify(expected)}, found ${JSON.stringify(actual)}`);
  }, WAIT_TIMEOUT_SECONDS).catch((error) => Promise.reject(error.cause));
}

export class Zone {
  /** The hosts whose compute service has been forced down. */
  downHosts = [];
  ownerServers = [];

  constructor({ openstack, servers, controlPlane, berth }, name, hosts) {
    Object.assign(this, { openstack, servers, controlPlane, berth, name, hosts });
  }

  /** Gives the project `owner` a committed slot for one large VM on the first host. */
  async createOwnerSlot() {
    const project = await this.openstack.getProjectId("owner");
    const options = { project, spec: { availabilityZone: this.name } };
    await this.controlPlane.create(buildCommittedSlot(this.name, this.hosts[0], toResources(SLOT_UNITS), options));
    await this.waitUntilReconciled();
  }

  async bootServer(user, flavor, options) {
    const server = await this.servers.bootServer({ user, flavor, zone: this.name, ...options });
    if (user === "owner") this.ownerServers.push(server);
    return server;
  }

  async bootBatch(user, count, options) {
    const batch = await this.servers.bootBatch(count, { user, flavor: "small", zone: this.name, ...options });
    if (user === "owner") this.ownerServers.push(...batch);
    return batch;
  }

  async getHypervisor(name) {
    return parseHypervisor(await this.controlPlane.sendRequest("GET", `${HYPERVISORS_PATH}/${name}`));
  }

  async listReservations(type) {
    return (await this.controlPlane.list(RESERVATIONS_PATH))
      .map(parseReservation)
      .filter((reservation) => reservation.type === type && this.hosts.includes(reservation.targetHost));
  }

  /** Waits until the owner's slot is bound to `host`, and its allocations are exactly `servers`. */
  waitForSlot(host, ...servers) {
    const getSlotSummary = async () => {
      const [slot] = await this.listReservations("committed");
      return { host: isBound(slot) && slot.targetHost, vmIds: [...slot.allocations.keys()].sort() };
    };
    const vmIds = servers.map(({ id }) => id).sort();
    return waitUntilEqual(`the slot of zone ${this.name}`, getSlotSummary, { host, vmIds });
  }

  /** The resources that Placement has allocated, by host name, except on `downHosts`. */
  async getPlacementUsage() {
    const usageByHost = {};
    for (const name of this.hosts.filter((host) => !this.downHosts.includes(host))) {
      const providerId = await waitUntil(async () => (await this.getHypervisor(name)).providerId, WAIT_TIMEOUT_SECONDS);
      const { usages } = await this.openstack.placement("GET", `/resource_providers/${providerId}/usages`);
      usageByHost[name] = createResources(usages.VCPU, usages.MEMORY_MB);
    }
    return usageByHost;
  }

  /** Waits until the zone has no hold, and each Hypervisor's allocation equals Placement's. Nova must be idle. */
  async waitUntilReconciled() {
    const getHoldNames = async () => (await this.listReservations("hold")).map(({ name }) => name);
    await waitUntilEqual(`the holds in zone ${this.name}`, getHoldNames, []);
    // Nova deletes the source allocation of a move shortly after it reports the server as finished.
    await waitUntil(async () => {
      await sleep(1000);
      for (const [name, usage] of Object.entries(await this.getPlacementUsage())) {
        const { allocated } = await this.getHypervisor(name);
        if (!isDeepStrictEqual(allocated, usage))
          throw new Error(`Hypervisor ${name} differs from Placement: ${JSON.stringify({ allocated, usage })}`);
      }
      return true;
    }, WAIT_TIMEOUT_SECONDS).catch((error) => Promise.reject(error.cause));
  }

  /** Boots small VMs of the project `other` until one is refused, and resolves to those that are active. */
  async fillFreeCapacity() {
    const activeServers = [];
    for (;;) {
      const server = await this.bootServer("other", "small");
      if (server.status !== "ACTIVE") return activeServers;
      activeServers.push(server);
    }
  }

  /** The invariant after every scenario: another project gets all capacity except the slot, and the owner the slot. */
  async assertSlotGuarantee(t) {
    await this.waitUntilReconciled();
    for (const server of this.ownerServers) await this.servers.deleteServer(server);
    if (this.ownerServers.length > 0) await this.waitUntilReconciled();
    await this.fillFreeCapacity();
    const [slot] = await this.listReservations("committed");
    const server = await this.bootServer("owner", "large");
    t.match(server, { status: "ACTIVE", host: slot.targetHost }, "the owner's VM boots in the slot");
    for (const [name, usage] of Object.entries(await this.getPlacementUsage()))
      t.same(usage, toResources(HOST_UNITS), `no capacity of ${name} remains blocked`);
    await this.waitUntilReconciled();
  }
}
