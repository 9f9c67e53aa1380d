import { LRUCache } from "lru-cache";
import { isMoving, type Server } from "../domain/openstack-cache.ts";
import type { ListedNode } from "../openstack/client/compute-hosts.ts";
import { fetchServer } from "../openstack/client/servers.ts";
import type { Session } from "../openstack/client/session.ts";
import type { ServerPoller } from "../openstack/server-poller.ts";
import { systemClock, waitWithTimeout } from "../util/async/clock.ts";
import { forEachCooperatively } from "../util/async/cooperative-tasks.ts";
import { UuidMap } from "../util/collections/uuid-map.ts";
import { SECOND } from "../util/time.ts";
import { MigrationAllocations } from "./migration-allocations.ts";

/** Beyond this many concurrent lookups of single servers, a full list is cheaper. */
const MAX_PENDING_LOOKUPS = 20;
/** How long `refresh` waits for the lookups that the previous pass started. */
const LOOKUP_WAIT_TIMEOUT_MS = SECOND;

function addToIndex(index: Map<string, Set<Server>>, key: string, server: Server): void {
  index.getOrInsertComputed(key, () => new Set()).add(server);
}

/**
 * Nova's servers at the start of a pass, indexed by host and by provider. Nova silently omits a cell that is down from
 * its lists, so a missing VM is not assumed to be deleted, but looked up by ID.
 */
export class ServerSnapshot {
  readonly migrationAllocations: MigrationAllocations;
  /** A copy of `serverPoller`'s cache, which keeps changing while a pass writes the hosts. */
  private readonly servers = new UuidMap<Server>();
  private readonly serversByHost = new Map<string, Set<Server>>();
  private readonly serversByProvider = new Map<string, Set<Server>>();
  /** The servers for which Nova has returned 404. */
  private readonly deletedVms = new LRUCache<string, true>({ max: 50_000 });
  private readonly pendingLookups = new Map<string, Promise<void>>();
  /** The nodes whose `vms` have been found consistent with `servers`. */
  private readonly verifiedNodes = new WeakSet<ListedNode>();
  private readonly session: Session;
  private readonly serverPoller: ServerPoller;
  private readonly onError: (error: unknown) => void;

  constructor(session: Session, serverPoller: ServerPoller, onError: (error: unknown) => void) {
    this.session = session;
    this.serverPoller = serverPoller;
    this.onError = onError;
    this.migrationAllocations = new MigrationAllocations(session, onError);
  }

  /**
   * Rejects unless all projects' servers can be listed. So no pass acts on the 404 that an account without the admin
   * role gets for another project's server.
   */
  async refresh(): Promise<void> {
    await waitWithTimeout(systemClock, LOOKUP_WAIT_TIMEOUT_MS, Promise.all(this.pendingLookups.values()));
    await this.serverPoller.listChanges();
    const movingServers: Server[] = [];
    await forEachCooperatively(this.serverPoller.getAllServers(), (server) => {
      this.setServer(server.id, server);
      if (isMoving(server)) movingServers.push(server);
    });
    await forEachCooperatively(this.servers.values(), ({ id }) => {
      if (!this.serverPoller.getServer(id)) this.setServer(id, undefined);
    });
    await this.migrationAllocations.refresh(movingServers);
    this.serversByProvider.clear();
    for (const server of movingServers)
      for (const providerId of this.migrationAllocations.getAllocations(server)?.keys() ?? [])
        addToIndex(this.serversByProvider, providerId, server);
  }

  /**
   * Returns the servers that Nova has on `host`, the moving ones with an allocation on `providerId`, and `listedVms`.
   */
  getHostServers(host: string, providerId: string | undefined, listedVms: Iterable<string>): Set<Server> {
    const servers = new Set([
      ...(this.serversByHost.get(host) ?? []),
      ...(this.serversByProvider.get(providerId ?? "") ?? []),
    ]);
    for (const vm of listedVms) {
      const server = this.servers.get(vm);
      if (server) servers.add(server);
    }
    return servers;
  }

  /** Whether the snapshot accounts for every VM in `listedVms` and `node.vms`. Starts a lookup for each other VM. */
  verifyListedVms(listedVms: Iterable<string>, node: ListedNode | undefined): boolean {
    const isUnknown = (vm: string): boolean => !this.servers.has(vm) && !this.deletedVms.has(vm);
    const unverifiedVms = [...listedVms].filter((vm) => {
      const server = this.servers.get(vm);
      if (server && this.serverPoller.wasMissingFromFullList(server)) this.startLookup(vm);
      return isUnknown(vm);
    });
    if (node && !this.verifiedNodes.has(node)) {
      const inconsistentVms = node.vms.filter((vm) => {
        const server = this.servers.get(vm);
        return server ? server.host !== node.host && server.fetchedAt < node.fetchedAt : isUnknown(vm);
      });
      if (inconsistentVms.length === 0) this.verifiedNodes.add(node);
      unverifiedVms.push(...inconsistentVms);
    }
    for (const vm of unverifiedVms) this.startLookup(vm);
    return unverifiedVms.length === 0;
  }

  /** An undefined `server` removes the entry. */
  private setServer(id: string, server: Server | undefined): void {
    const previous = this.servers.get(id);
    if (previous === server) return;
    if (previous?.host) this.serversByHost.get(previous.host)?.delete(previous);
    if (server?.host) addToIndex(this.serversByHost, server.host, server);
    if (server) this.servers.set(id, server);
    else this.servers.delete(id);
  }

  private startLookup(vm: string): void {
    if (this.pendingLookups.has(vm)) return;
    if (this.pendingLookups.size >= MAX_PENDING_LOOKUPS) return void this.serverPoller.expediteFullList();
    const lookup = fetchServer(this.session, vm)
      .then((server) => {
        if (server) return this.serverPoller.updateServers([server]);
        this.serverPoller.removeServer(vm);
        this.deletedVms.set(vm, true);
      })
      .catch(this.onError)
      .finally(() => this.pendingLookups.delete(vm));
    this.pendingLookups.set(vm, lookup);
  }
}
