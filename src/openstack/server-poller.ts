import type { Server, ServerCache } from "../domain/openstack-cache.ts";
import type { ServerGroup } from "../domain/request.ts";
import { chunkCooperatively, forEachCooperatively } from "../util/async/cooperative-tasks.ts";
import { UuidMap } from "../util/collections/uuid-map.ts";
import { MINUTE, SECOND } from "../util/time.ts";
import { listServerGroups, listServers, NotAdminError } from "./client/servers.ts";
import type { Session } from "./client/session.ts";

/** Between full lists, only the servers that changed are fetched. */
const FULL_LIST_INTERVAL_MS = 30 * MINUTE;
const EXPEDITED_FULL_LIST_INTERVAL_MS = 5 * MINUTE;
/** Groups are polled separately, because a server can join one at any time without a change to its own record. */
const GROUP_LIST_INTERVAL_MS = 45 * SECOND;
const STALE_AFTER_MS = 30 * SECOND;
/** Subtracted from `changes-since`, to tolerate clock skew between Nova's machines. */
const CLOCK_SKEW_MARGIN_MS = 2 * MINUTE;

export const isSameServer = (a: Server | undefined, b: Server): boolean =>
  a?.flavor === b.flavor && a.host === b.host && a.status === b.status && a.hasTask === b.hasTask;

function* iterateMemberships(groups: Iterable<ServerGroup>): Generator<[vm: string, group: ServerGroup]> {
  for (const group of groups) for (const vm of group.members) yield [vm, group];
}

/**
 * Caches Nova's servers and server groups. No list result evicts a VM that a Hypervisor still reports. All timestamps,
 * including `Server.fetchedAt`, are on the monotonic clock unless they are named as wall time.
 */
export class ServerPoller implements ServerCache {
  isComplete = false;
  /** Set when Nova denies the account a list of all projects' servers, and cleared by the next successful list. */
  authorizationError: string | undefined;
  private readonly servers = new UuidMap<Server>();
  private readonly serversByProject = new Map<string, Set<Server>>();
  private groupsByVm = new UuidMap<ServerGroup>();
  private groupsListedAt = -Infinity;
  /** The start of the last successful list. `wallTime` is `startedAt`, converted when that list ended. */
  private lastList = { startedAt: -Infinity, wallTime: -Infinity };
  private fullListStartedAt = -Infinity;
  private fullListIntervalMs = FULL_LIST_INTERVAL_MS;
  /** Whether a server has been added since the server groups were last listed. */
  private hasNewServers = false;
  private readonly session: Session;
  private readonly isReportedByHost: (vm: string) => boolean;
  private readonly onChange: (servers: readonly Server[]) => void;

  constructor(
    session: Session,
    isReportedByHost: (vm: string) => boolean,
    onChange: (servers: readonly Server[]) => void,
  ) {
    this.session = session;
    this.isReportedByHost = isReportedByHost;
    this.onChange = onChange;
  }

  getServer(id: string): Server | undefined {
    return this.servers.get(id);
  }

  get isCurrent(): boolean {
    return this.isComplete && !this.authorizationError && this.ageMs < STALE_AFTER_MS;
  }

  /** The time since the start of the last successful list. */
  get ageMs(): number {
    return performance.now() - this.lastList.startedAt;
  }

  getProjects(): string[] {
    return [...this.serversByProject.keys()];
  }

  getProjectServers(project: string): Server[] {
    return [...(this.serversByProject.get(project) ?? [])];
  }

  getServerGroup(id: string): ServerGroup | undefined {
    return this.groupsByVm.get(id);
  }

  updateServers(servers: readonly Server[]): void {
    const changedServers: Server[] = [];
    for (const server of servers) {
      const cached = this.servers.get(server.id);
      if (cached && cached.fetchedAt > server.fetchedAt) continue;
      this.hasNewServers ||= !cached && server.status !== "DELETED";
      if (server.status === "DELETED" && !this.isReportedByHost(server.id)) this.removeServer(server.id);
      else this.replaceServer(cached, server);
      if (!isSameServer(cached, server)) changedServers.push(server);
    }
    if (changedServers.length > 0) this.onChange(changedServers);
  }

  /** The result may include servers with the status DELETED. */
  getAllServers(): Iterable<Server> {
    return this.servers.values();
  }

  /** Whether the last full list omitted the server. It may be deleted, or only in a cell that was down. */
  wasMissingFromFullList({ fetchedAt }: Server): boolean {
    return fetchedAt < this.fullListStartedAt;
  }

  /** Evicts a server that no longer exists in Nova. */
  removeServer(id: string): void {
    const cached = this.servers.get(id);
    if (cached) this.serversByProject.get(cached.project)?.delete(cached);
    this.servers.delete(id);
  }

  /** Shortens the interval until the next full list, for a caller that has found many servers to be missing. */
  expediteFullList(): void {
    this.fullListIntervalMs = EXPEDITED_FULL_LIST_INTERVAL_MS;
  }

  /**
   * Lists all servers if that is due, and otherwise the changed ones, unless `ageMs` is less than `maxAgeMs`. A failure
   * evicts nothing, and keeps the pages that were received.
   */
  async refresh(maxAgeMs = 0): Promise<void> {
    const startedAt = performance.now();
    // An empty cache may result from an incorrectly empty response, so it is no basis for an incremental list.
    const isFullList = startedAt - this.fullListStartedAt > this.fullListIntervalMs || this.servers.size === 0;
    if (isFullList) await this.loadServers(undefined);
    else if (startedAt - this.lastList.startedAt >= maxAgeMs) await this.listChanges();
    if (isFullList || this.hasNewServers || startedAt - this.groupsListedAt >= GROUP_LIST_INTERVAL_MS)
      await this.refreshGroups();
    if (isFullList) {
      this.fullListStartedAt = startedAt;
      this.fullListIntervalMs = FULL_LIST_INTERVAL_MS;
      await forEachCooperatively(this.servers, ([id, server]) => {
        if (this.wasMissingFromFullList(server) && !this.isReportedByHost(id)) this.removeServer(id);
      });
    }
    if (this.isComplete) return;
    this.isComplete = true;
    this.onChange([]);
  }

  /** Once `isComplete` is true, this may run concurrently with `refresh`, whose full list can take minutes. */
  listChanges(): Promise<void> {
    return this.loadServers(this.getChangesSinceTime());
  }

  private replaceServer(cached: Server | undefined, server: Server): void {
    if (cached) this.serversByProject.get(cached.project)?.delete(cached);
    this.serversByProject.getOrInsertComputed(server.project, () => new Set()).add(server);
    this.servers.set(server.id, server);
  }

  private async loadServers(changedSince: number | undefined): Promise<void> {
    const startedAt = performance.now();
    try {
      for await (const batch of listServers(this.session, changedSince)) this.updateServers(batch);
    } catch (error) {
      if (error instanceof NotAdminError) this.authorizationError = error.message;
      throw error;
    }
    if (this.authorizationError) {
      this.authorizationError = undefined;
      this.onChange([]);
    }
    if (startedAt > this.lastList.startedAt)
      this.lastList = { startedAt, wallTime: this.session.toWallTime(startedAt) };
  }

  /**
   * A wall clock may have stepped since the last list. The earlier conversion costs a longer list, but misses nothing.
   */
  private getChangesSinceTime(): number {
    const { startedAt, wallTime } = this.lastList;
    return Math.min(wallTime, this.session.toWallTime(startedAt)) - CLOCK_SKEW_MARGIN_MS;
  }

  private async refreshGroups(): Promise<void> {
    this.hasNewServers = false;
    this.groupsListedAt = performance.now();
    const groups = await listServerGroups(this.session).catch((error) => {
      this.hasNewServers = true;
      throw error;
    });
    const previousGroupsByVm = this.groupsByVm;
    const groupsByVm = new UuidMap<ServerGroup>();
    const groupsWithNewMembers = new Set<ServerGroup>();
    await forEachCooperatively(iterateMemberships(groups), ([vm, group]) => {
      groupsByVm.set(vm, group);
      if (previousGroupsByVm.get(vm)?.id !== group.id) groupsWithNewMembers.add(group);
    });
    const ungroupedVms: string[] = [];
    await forEachCooperatively(previousGroupsByVm, ([vm, group]) => {
      // An empty response may be incorrect, so the VMs that a Hypervisor still reports keep their groups.
      if (groups.length === 0 && this.isReportedByHost(vm)) groupsByVm.set(vm, group);
      else if (!groupsByVm.has(vm)) ungroupedVms.push(vm);
    });
    this.groupsByVm = groupsByVm;
    // A new member changes the valid hosts of every other member.
    for await (const batch of chunkCooperatively(iterateMemberships(groupsWithNewMembers)))
      this.notifyVmsChanged(batch.map(([vm]) => vm));
    for await (const batch of chunkCooperatively(ungroupedVms)) this.notifyVmsChanged(batch);
  }

  private notifyVmsChanged(vms: readonly string[]): void {
    this.onChange(vms.flatMap((vm) => this.servers.get(vm) ?? []));
  }
}
