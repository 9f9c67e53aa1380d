import { type Flavor, FlavorCatalog } from "../domain/flavors.ts";
import type { LookupResult, Lookups, OpenStackCache, Server, ServerCache } from "../domain/openstack-cache.ts";
import { RESOURCE_GROUP_SPEC, type VmRequest } from "../domain/request.ts";
import type { MemoryStore } from "../store/memory/store.ts";
import { FLAVORS } from "./flavors.ts";
import { buildHypervisorManifest, createServer, type DemoHost } from "./region.ts";

const toLookupResult = <T>(value: T | undefined): LookupResult<T> =>
  value === undefined ? { state: "absent" } : { state: "found", value };

function createFlavorFromRequest({ flavor: name = "custom", demand, resourceGroup }: VmRequest): Flavor {
  const extraSpecs = {
    ...FLAVORS.find((flavor) => flavor.name === name)?.extraSpecs,
    ...(resourceGroup && { [RESOURCE_GROUP_SPEC]: resourceGroup }),
  };
  return { name, size: demand, extraSpecs };
}

/** Simulates Nova, and the agents that update the Hypervisors. */
export class SimulatedOpenStack implements OpenStackCache {
  readonly isReady = true;
  readonly authorizationError = undefined;
  readonly pollError = undefined;
  readonly servers: ServerCache = {
    isComplete: true,
    isCurrent: true,
    getServer: (id) => this.serversById.get(id),
    getProjects: () => new Set([...this.serversById.values()].map(({ project }) => project)),
    getProjectServers: (project) => [...this.serversById.values()].filter((server) => server.project === project),
    getServerGroup: () => undefined,
  };
  private readonly catalog = new FlavorCatalog(FLAVORS);
  private readonly serversById = new Map<string, Server>();
  private readonly hostsByName: Map<string | undefined, DemoHost>;
  private onServersChange: (servers: readonly Server[]) => void = () => {};
  private readonly store: MemoryStore;

  constructor(hosts: readonly DemoHost[], store: MemoryStore) {
    this.store = store;
    this.hostsByName = new Map(hosts.map((demoHost) => [demoHost.name, demoHost]));
    for (const { servers } of hosts) for (const server of servers) this.serversById.set(server.id, server);
  }

  createLookups(): Lookups {
    return {
      // An unknown VM may still be booting, so it is not reported as absent.
      getServer: (id) => (this.serversById.has(id) ? toLookupResult(this.serversById.get(id)) : { state: "waiting" }),
      getFlavors: () => toLookupResult(this.catalog),
      getDomainName: () => ({ state: "absent" }),
      // The demo accepts any project, and its ID is its name.
      searchProjects: (input) =>
        toLookupResult({ isPermitted: true, matches: [{ id: input, name: input, domainId: "default" }], similar: [] }),
    };
  }

  subscribe(listener: (servers: readonly Server[]) => void): void {
    this.onServersChange = listener;
  }

  /** The simulation has no pollers to start or stop. */
  start(): void {}

  stop(): void {}

  /** Boots the VM on `host`, or moves it there if it exists already. */
  bootVm(request: VmRequest, host: string): void {
    const previousServer = this.serversById.get(request.vm);
    const server = createServer(request.vm, request.project ?? "", createFlavorFromRequest(request), host);
    this.serversById.set(server.id, server);
    if (previousServer) this.hostsByName.get(previousServer.host)?.servers.delete(previousServer);
    this.hostsByName.get(host)?.servers.add(server);
    for (const name of new Set([host, previousServer?.host])) {
      const demoHost = this.hostsByName.get(name);
      if (demoHost) this.store.put(buildHypervisorManifest(demoHost));
    }
    this.onServersChange([server]);
  }
}
