// Extends the fake OpenStack with compute hosts, cell outages, and the Placement allocations of moving VMs.
import { toUuid } from "./manifests.js";
import { OpenStackServer } from "./openstack.js";

const NOT_FOUND = [404, { itemNotFound: { code: 404 } }];
const CELL_DOWN = [500, {}, { "retry-after": "0" }];

export class ComputeOpenStackServer extends OpenStackServer {
  /** By name. Set `isCellDown`, `isDown` or `disabledReason` on a host to simulate an outage. */
  hosts = new Map();
  aggregates = [];
  /** By consumer (a VM's UUID, or `migration-UUID`), the number of allocated cores on each host. */
  allocations = {};
  #nodeCount = 0;
  #hostsByProviderId = new Map();

  /** The host has 4 GiB for each core. Two cores and 8 GiB are reserved, and the CPU allocation ratio is 2. */
  addHost(name, { cores = 18, ...options } = {}) {
    const host = { name, id: toUuid(9e11 + ++this.#nodeCount), zone: "az-a", type: "QEMU", traits: [], ...options };
    this.hosts.set(name, host);
    this.#hostsByProviderId.set(host.id, host);
    this.providers[host.id] = {
      VCPU: { total: cores, reserved: 2, allocation_ratio: 2 },
      MEMORY_MB: { total: cores * 4096, reserved: 8192, allocation_ratio: 1 },
      DISK_GB: { total: 1000, reserved: 0, allocation_ratio: 1 },
    };
    return host;
  }

  /** Creates or updates a server, and records the time for `changes-since`. */
  setServer(vm, fields) {
    this.servers.set(toUuid(vm), { ...this.servers.get(toUuid(vm)), updatedAt: this.now(), ...fields });
  }

  getTraits(provider) {
    return this.#hostsByProviderId.get(provider).traits;
  }

  #isInDownCell(server) {
    return this.hosts.get(server?.host)?.isCellDown;
  }

  listServerIds(query) {
    const changedSince = Date.parse(query.get("changes-since"));
    const ids = [];
    for (const [id, server] of this.servers)
      if (
        (changedSince ? server.updatedAt >= changedSince : server.status !== "DELETED") &&
        !this.#isInDownCell(server)
      )
        ids.push(id);
    return ids;
  }

  handlePlacement(path) {
    const [collection, consumer] = path;
    if (collection !== "allocations") return super.handlePlacement(path);
    const allocations = Object.entries(this.allocations[consumer] ?? {}).map(([name, cores]) => [
      this.hosts.get(name).id,
      { resources: { VCPU: cores, MEMORY_MB: cores * 4096 } },
    ]);
    return [200, { allocations: Object.fromEntries(allocations) }];
  }

  handleCompute(path, query) {
    const [collection, id] = path;
    if (collection === "os-services") return [200, { services: this.#listServices() }];
    if (collection === "os-aggregates") return [200, { aggregates: this.aggregates }];
    if (collection === "os-migrations")
      return [200, { migrations: [{ uuid: `migration-${query.get("instance_uuid")}` }] }];
    if (collection === "os-hypervisors") return this.#handleHypervisors(id, query);
    const server = collection === "servers" ? this.servers.get(id) : undefined;
    if (this.#isInDownCell(server)) return CELL_DOWN;
    return server?.status === "DELETED" ? NOT_FOUND : super.handleCompute(path, query);
  }

  #listServices() {
    return [...this.hosts.values()]
      .filter(({ isCellDown }) => !isCellDown)
      .map(({ name, zone, isDown, disabledReason }) => ({
        host: name,
        zone,
        state: isDown ? "down" : "up",
        status: disabledReason ? "disabled" : "enabled",
        disabled_reason: disabledReason ?? null,
      }));
  }

  #handleHypervisors(id, query) {
    const hosts = [...this.hosts.values()];
    if (hosts.some(({ isCellDown }) => isCellDown)) return CELL_DOWN;
    if (id !== "detail") return hosts.some((host) => host.id === id) ? [200, { hypervisor: { id } }] : NOT_FOUND;
    const startIndex = hosts.findIndex((host) => host.id === query.get("marker")) + 1;
    const page = hosts.slice(startIndex, startIndex + Math.min(this.pageSize, query.get("limit")));
    const serversByHost = new Map(page.map(({ name }) => [name, []]));
    for (const [vm, { host, status }] of this.servers)
      if (status !== "DELETED") serversByHost.get(host)?.push({ uuid: vm });
    const hypervisors = page.map(({ id, name, type }) => ({
      id,
      hypervisor_type: type,
      service: { host: name },
      cpu_info: { arch: "x86_64" },
      servers: serversByHost.get(name),
    }));
    return [200, { hypervisors }];
  }
}
