import type { Flavor, FlavorCatalog } from "./flavors.ts";
import type { ProjectSearch } from "./project.ts";
import type { ServerGroup } from "./request.ts";

/** A VM as Nova's API describes it. */
export interface Server {
  readonly id: string;
  readonly project: string;
  readonly flavor: Flavor;
  readonly host: string | undefined;
  readonly status: string;
  /** Whether Nova is running a task on it. */
  readonly hasTask: boolean;
  /** The monotonic time at which the request was sent. The data is at least that recent. */
  readonly fetchedAt: number;
}

export const RESIZE_STATUSES = ["RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE"];

/** An evacuation has the status REBUILD, and an unshelve is a task on a server that is still SHELVED_OFFLOADED. */
export const isMoving = ({ status, hasTask }: Server): boolean =>
  RESIZE_STATUSES.includes(status) ||
  status === "MIGRATING" ||
  status === "REBUILD" ||
  (hasTask && status === "SHELVED_OFFLOADED");

export const isIdle = (server: Server): boolean => !server.hasTask && !isMoving(server);

export type LookupResult<T> =
  { readonly state: "found"; readonly value: T } | { readonly state: "absent" | "waiting" | "failed" };

export const getFoundValue = <T>(result: LookupResult<T> | undefined): T | undefined =>
  result?.state === "found" ? result.value : undefined;

export const isUnresolved = (result: LookupResult<unknown> | undefined): boolean =>
  result?.state === "waiting" || result?.state === "failed";

/** The cached servers and server groups. No method sends a request. */
export interface ServerCache {
  /** Whether a full list of servers and server groups has succeeded at least once. */
  readonly isComplete: boolean;
  /** Whether the cache is complete, and was refreshed within the last 30 seconds. */
  readonly isCurrent: boolean;
  getServer(id: string): Server | undefined;
  getProjects(): Iterable<string>;
  getProjectServers(project: string): Iterable<Server>;
  getServerGroup(id: string): ServerGroup | undefined;
}

/**
 * Lookups of single objects. Each returns the cached result immediately, and starts a fetch if it is missing or stale.
 */
export interface Lookups {
  getServer(id: string, notBefore: number): LookupResult<Server>;
  /** Without `notBefore`, returns the previous catalog while a newer one is being fetched. */
  getFlavors(notBefore?: number): LookupResult<FlavorCatalog>;
  getDomainName(id: string): LookupResult<string>;
  /** `input` is an ID, a name or `DOMAIN/NAME`. */
  searchProjects(input: string, notBefore?: number): LookupResult<ProjectSearch>;
}

/** The cached state of OpenStack. No member blocks on the network. */
export interface OpenStackCache {
  readonly servers: ServerCache;
  /** Whether `servers` is complete, and Nova and Placement have been polled once for every host. */
  readonly isReady: boolean;
  /** Set while the OpenStack account is unusable. No cached data may be used during that time. */
  readonly authorizationError: string | undefined;
  /** The error of a background poll whose last run failed, if there is one. */
  readonly pollError: string | undefined;
  /** Calls `onFetched` whenever a fetch that one of these lookups is waiting for has finished. */
  createLookups(onFetched: () => void): Lookups;
  /** Calls `listener` with the servers that a refresh of `servers` found to be new or changed. */
  subscribe(listener: (changedServers: readonly Server[]) => void): void;
  /** Called whenever the cluster cache has synced. Calls after the first have no effect. */
  start(): void;
  stop(): void;
}

export const getAuthorizedCache = (openstack: OpenStackCache | undefined): OpenStackCache | undefined =>
  openstack?.authorizationError ? undefined : openstack;
