import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import type { FlavorCatalog } from "../domain/flavors.ts";
import type { HostFacts } from "../domain/host-facts.ts";
import type { LookupResult, Lookups, OpenStackCache, Server } from "../domain/openstack-cache.ts";
import type { ProjectSearch } from "../domain/project.ts";
import type { Ledger } from "../ledger/ledger.ts";
import { runPeriodically } from "../util/async/repeat.ts";
import { getErrorMessage } from "../util/errors.ts";
import { createRateLimiter } from "../util/rate-limit.ts";
import { MINUTE, SECOND } from "../util/time.ts";
import type { Credentials } from "./client/credentials.ts";
import { searchProjects } from "./client/projects.ts";
import { fetchServer, listFlavors, NotAdminError } from "./client/servers.ts";
import { type ServiceType, Session } from "./client/session.ts";
import { LookupCache } from "./lookup-cache.ts";
import { type ProviderHost, ProviderPoller } from "./provider-poller.ts";
import { ServerPoller } from "./server-poller.ts";
import { ServicePoller } from "./service-poller.ts";
import { UnexplainedUsage } from "./unexplained-usage.ts";

const POLL_INTERVAL_MS = 10 * SECOND;
const SERVICE_POLL_INTERVAL_MS = 15 * SECOND;
const ERROR_LOG_INTERVAL_MS = 10 * SECOND;
const SERVER_TTL_MS = 10 * SECOND;
const FLAVOR_TTL_MS = MINUTE;
const PROJECT_TTL_MS = MINUTE;
const DOMAIN_TTL_MS = 60 * MINUTE;
/** The 404 responses that arrive within this time share one access check. */
const ACCESS_CHECK_DELAY_MS = SECOND / 2;

/** The points at which the mirror extends the OpenStack client. */
export interface MirrorHooks {
  /** Resolves when the OpenStack client has been stopped. */
  run(): Promise<void>;
  getProviderHosts(): readonly ProviderHost[];
  /** A lookup that has found `server` stays pending until this resolves, and fails if this rejects. */
  waitUntilMirrored(server: Server): Promise<void>;
}

interface OpenStackOptions {
  readonly credentials: Credentials;
  readonly ledger: Ledger;
  readonly log: Logger;
  /** Called once for each request, after its last retry. */
  onRequest(service: ServiceType, isOk: boolean): void;
  readonly createMirror?: (openstack: OpenStack) => MirrorHooks;
}

/** Polls and caches Keystone, Nova and Placement in the background, and records host facts in the ledger. */
export class OpenStack implements OpenStackCache {
  readonly servers: ServerPoller;
  readonly providers: ProviderPoller;
  readonly services: ServicePoller;
  readonly session: Session;
  private readonly mirror: MirrorHooks | undefined;
  private readonly stopController = new AbortController();
  /** Aborted by `stop`. */
  readonly stopSignal = this.stopController.signal;
  private readonly listeners: ((changedServers: readonly Server[]) => void)[] = [];
  private readonly unexplainedUsage: UnexplainedUsage;
  private readonly serverLookups: LookupCache<Server>;
  private readonly flavorLookups: LookupCache<FlavorCatalog>;
  private readonly domainLookups: LookupCache<string>;
  private readonly projectLookups: LookupCache<ProjectSearch>;
  private lastFoundFlavors: LookupResult<FlavorCatalog> | undefined;
  /** The access check that is scheduled and has not started yet. */
  private nextAccessCheck: Promise<void> | undefined;
  /** For each poll function whose last run failed, the error message. */
  private readonly pollErrors = new Map<unknown, string>();
  private isStarted = false;
  private hasPolledHosts = false;
  private readonly mayLog = createRateLimiter(ERROR_LOG_INTERVAL_MS);
  private readonly ledger: Ledger;
  private readonly log: Logger;

  constructor({ credentials, ledger, log, onRequest, createMirror }: OpenStackOptions) {
    this.ledger = ledger;
    this.log = log;
    const session = new Session(credentials, this.stopSignal, onRequest);
    const onHostFacts = (host: string, facts: HostFacts): void => ledger.updateHostFacts(host, facts);
    const isReportedByHost = (vm: string): boolean => ledger.getReportingHosts(vm).length > 0;
    const onError = (error: unknown): void => this.handleError(error);
    this.session = session;
    this.servers = new ServerPoller(session, isReportedByHost, (servers) => this.notifyListeners(servers));
    this.unexplainedUsage = new UnexplainedUsage(ledger, this.servers);
    this.providers = new ProviderPoller(session, {
      onHostFacts,
      onUsage: (host, used) => this.unexplainedUsage.recordUsage(host, used),
    });
    this.services = new ServicePoller(session, onHostFacts);
    this.serverLookups = new LookupCache(SERVER_TTL_MS, (id) => this.lookUpServer(id), onError);
    this.flavorLookups = new LookupCache(FLAVOR_TTL_MS, () => listFlavors(session), onError);
    this.domainLookups = new LookupCache(DOMAIN_TTL_MS, (id) => this.fetchDomainName(id), onError);
    this.projectLookups = new LookupCache(PROJECT_TTL_MS, (input) => searchProjects(session, input), onError);
    this.mirror = createMirror?.(this);
    void this.mirror?.run();
  }

  get isReady(): boolean {
    return this.servers.isComplete && this.hasPolledHosts;
  }

  get authorizationError(): string | undefined {
    return this.servers.authorizationError;
  }

  get pollError(): string | undefined {
    return this.pollErrors.values().next().value;
  }

  createLookups(onSettled: () => void): Lookups {
    return {
      getServer: (id, notBefore) => this.serverLookups.get(id, onSettled, notBefore),
      getDomainName: (id) => this.domainLookups.get(id, onSettled),
      searchProjects: (input, notBefore) => this.projectLookups.get(input, onSettled, notBefore),
      getFlavors: (notBefore) => {
        const result = this.flavorLookups.get("all", onSettled, notBefore);
        if (result.state === "found") this.lastFoundFlavors = result;
        return notBefore === undefined ? (this.lastFoundFlavors ?? result) : result;
      },
    };
  }

  subscribe(listener: (changedServers: readonly Server[]) => void): void {
    this.listeners.push(listener);
  }

  start(): void {
    if (this.isStarted) return;
    this.isStarted = true;
    const { servers, services, providers } = this;
    void this.startPolling(POLL_INTERVAL_MS, () =>
      servers.refresh(POLL_INTERVAL_MS).finally(() => this.unexplainedUsage.onServersChange()),
    );
    // A full list can block the loop above for minutes, so this loop fetches the changes meanwhile.
    void this.startPolling(POLL_INTERVAL_MS, async () => {
      if (servers.isComplete && servers.ageMs > 1.5 * POLL_INTERVAL_MS) await servers.listChanges();
    });
    void Promise.all([
      this.startPolling(SERVICE_POLL_INTERVAL_MS, async () => {
        if (this.authorizationError === undefined) await services.refresh();
      }),
      this.startPolling(POLL_INTERVAL_MS, async () => {
        if (this.authorizationError === undefined)
          await providers.refresh(this.mirror?.getProviderHosts() ?? this.ledger.getHosts());
      }),
    ]).then(() => {
      this.hasPolledHosts = true;
      this.notifyListeners([]);
    });
  }

  stop(): void {
    this.stopController.abort();
  }

  /** Runs `poll` periodically until `stop` is called. Resolves after the first run, even if that failed. */
  private startPolling(intervalMs: number, poll: () => Promise<void>): Promise<void> {
    const firstRun = Promise.withResolvers<void>();
    void runPeriodically(intervalMs, this.stopSignal, async () => {
      try {
        await poll();
        this.pollErrors.delete(poll);
      } catch (error) {
        this.pollErrors.set(poll, getErrorMessage(error));
        this.handleError(error);
      }
      firstRun.resolve();
    });
    return firstRun.promise;
  }

  private notifyListeners(changedServers: readonly Server[]): void {
    this.unexplainedUsage.onServersChange();
    for (const listener of this.listeners) listener(changedServers);
  }

  private async lookUpServer(id: string): Promise<Server | undefined> {
    const server = await fetchServer(this.session, id);
    if (server) {
      this.servers.updateServers([server]);
      await this.mirror?.waitUntilMirrored(server);
      return server;
    }
    // An account without the admin role gets a 404 for other projects' servers. So a 404 is trusted only if a later
    // access check, a list of all projects' changed servers, succeeds.
    if (!this.servers.isComplete)
      throw new Error("a 404 for a server is not trusted until all projects' servers have been listed");
    this.nextAccessCheck ??= sleep(ACCESS_CHECK_DELAY_MS).then(() => {
      this.nextAccessCheck = undefined;
      return this.servers.listChanges();
    });
    await this.nextAccessCheck;
    return undefined;
  }

  private async fetchDomainName(id: string): Promise<string | undefined> {
    if (!/^[\w-]+$/.test(id)) return undefined;
    const name = (await this.session.get<{ domain?: { name?: unknown } }>("identity", `/domains/${id}`))?.domain?.name;
    return typeof name === "string" ? name : undefined;
  }

  /**
   * A `NotAdminError` bypasses the log's rate limit, and notifies the listeners, since it sets `authorizationError`.
   */
  private handleError(error: unknown): void {
    if (this.stopSignal.aborted) return;
    const mayLog = this.mayLog();
    if (error instanceof NotAdminError) {
      this.log.error({ cause: error.message }, "OpenStack's account is used for nothing");
      this.notifyListeners([]);
    } else if (mayLog) {
      this.log.warn({ cause: getErrorMessage(error) }, "OpenStack could not be read");
    }
  }
}
