import type { Host, ProviderFacts } from "../domain/host.ts";
import type { HostFacts } from "../domain/host-facts.ts";
import { createResources, type Resources } from "../domain/resources.ts";
import { chunkCooperatively, forEachCooperatively } from "../util/async/cooperative-tasks.ts";
import { isObject } from "../util/json.ts";
import { MINUTE } from "../util/time.ts";
import { filterStrings, isCount, isNonNegativeNumber } from "../util/validators.ts";
import { createOffThreadParser } from "./client/parse-in-worker.ts";
import type { ProviderSummary } from "./client/response-parsers.ts";
import type { Session } from "./client/session.ts";

const INVENTORY_REFRESH_INTERVAL_MS = 60 * MINUTE;
/** How often the provider of a host that has none is searched for again. */
const MISSING_PROVIDER_RETRY_INTERVAL_MS = 10 * MINUTE;
/** After this many failures Placement is assumed to be down. Trying every host, each with retries, would take hours. */
const MAX_CONSECUTIVE_FAILURES = 3;
/**
 * Placement summarizes only the providers that can satisfy the query. It asks for disk, because hosts often exhaust
 * their CPU or memory, and rarely their disk.
 */
const SUMMARIES_PATH = "/allocation_candidates?resources=DISK_GB:1";

export type ProviderHost = Pick<Host, "name" | "providerId">;

/** A host's resource provider. */
export interface Provider extends ProviderFacts {
  readonly uuid: string;
  /** The physical capacity, without reserves or overcommit. An unknown amount is `Infinity`. */
  readonly total: Resources;
}

type RawInventory = Partial<Record<"total" | "reserved" | "allocation_ratio" | "max_unit", unknown>> | null;

interface ProviderEntry {
  readonly providerId: string | undefined;
  readonly provider: Provider | undefined;
  /** The value in the provider's summary just before its inventories were fetched. */
  readonly capacityFingerprint: string | undefined;
  /** On the monotonic clock. */
  readonly refreshAt: number;
}

/**
 * Converts amounts by resource class to `Resources`. Shared (VCPU) and pinned (PCPU) CPUs are summed. A resource
 * without a valid amount gets `defaultAmount`.
 */
export function toResources(amountsByClass: Readonly<Record<string, number>>, defaultAmount: number): Resources {
  const sumClasses = (...resourceClasses: string[]): number => {
    const amounts = resourceClasses.flatMap((name) => amountsByClass[name] ?? []).filter((amount) => amount >= 0);
    return amounts.length > 0 ? amounts.reduce((sum, amount) => sum + amount, 0) : defaultAmount;
  };
  return createResources(sumClasses("VCPU", "PCPU"), sumClasses("MEMORY_MB"));
}

/** Returns `Infinity` for an invalid inventory, so that it imposes no limit. */
function getAllocatableAmount(inventory: RawInventory): number {
  const { total, reserved = 0, allocation_ratio: ratio } = inventory ?? {};
  const isValid = isCount(total) && isCount(reserved) && reserved <= total && isNonNegativeNumber(ratio);
  return isValid ? Math.floor((total - reserved) * ratio) : Infinity;
}

/** Returns `Infinity` unless `value` is a positive integer. */
const parseLimit = (value: unknown): number => (isCount(value) && value > 0 ? value : Infinity);

interface ProviderListener {
  onHostFacts(host: string, facts: HostFacts): void;
  /** Called after each fetch of the summaries. `used` is undefined for a host that has no summary. */
  onUsage(host: string, used: Resources | undefined): void;
}

/**
 * Polls the hosts' resource providers. One request returns the summaries of all providers, so a host's inventories are
 * fetched again only when the capacity in its summary changes, or after `INVENTORY_REFRESH_INTERVAL_MS`.
 */
export class ProviderPoller {
  /** When the last successful fetch of the summaries started, on the monotonic clock. */
  fetchedAt = -Infinity;
  private summaries: ReadonlyMap<string, ProviderSummary> | undefined;
  private readonly entriesByHost = new Map<string, ProviderEntry>();
  private readonly session: Session;
  private readonly listener: ProviderListener;

  constructor(session: Session, listener: ProviderListener) {
    this.session = session;
    this.listener = listener;
  }

  getProvider(host: string): Provider | undefined {
    const provider = this.entriesByHost.get(host)?.provider;
    const capabilities = provider && this.summaries?.get(provider.uuid)?.capabilities;
    if (!provider || !capabilities) return provider;
    const { traits, nestedTraits, nestedClasses } = capabilities;
    return { ...provider, traits, nestedTraits, maxUnits: { ...nestedClasses, ...provider.maxUnits } };
  }

  async refresh(hosts: readonly ProviderHost[]): Promise<void> {
    if (hosts.length === 0 || !(await this.session.hasEndpoint("placement"))) return;
    try {
      const startedAt = performance.now();
      const summaries = await this.session.get("placement", SUMMARIES_PATH, createOffThreadParser("summaries"));
      if (!summaries) throw new Error("placement answered 404 to GET /allocation_candidates");
      this.summaries = summaries;
      this.fetchedAt = startedAt;
      await forEachCooperatively(hosts, ({ name }) => this.notifyListener(name));
    } finally {
      // An account may be allowed to read inventories but not summaries. The inventories alone still provide limits.
      await this.refreshInventories(await this.selectDueHosts(hosts));
    }
  }

  private notifyListener(host: string): void {
    const provider = this.getProvider(host);
    const used = provider && this.summaries?.get(provider.uuid)?.used;
    this.listener.onHostFacts(host, { provider });
    this.listener.onUsage(host, used && toResources(used, 0));
  }

  /** Sorts the longest overdue host first, so that hosts which always fail cannot starve the others. */
  private async selectDueHosts(hosts: readonly ProviderHost[]): Promise<ProviderHost[]> {
    const now = performance.now();
    const dueHosts: { host: ProviderHost; dueAt: number }[] = [];
    await forEachCooperatively(hosts, (host) => {
      const entry = this.entriesByHost.get(host.name);
      if (!entry || entry.refreshAt <= now) dueHosts.push({ host, dueAt: entry?.refreshAt ?? 0 });
      else if (this.hasChanged(host, entry)) dueHosts.push({ host, dueAt: now });
    });
    return dueHosts.sort((a, b) => a.dueAt - b.dueAt).map(({ host }) => host);
  }

  private hasChanged({ providerId }: ProviderHost, entry: ProviderEntry): boolean {
    return (
      providerId !== entry.providerId ||
      this.getCapacityFingerprint(entry.provider?.uuid ?? providerId) !== entry.capacityFingerprint
    );
  }

  private getCapacityFingerprint(uuid: string | undefined): string | undefined {
    return this.summaries?.get(uuid ?? "")?.capabilities.capacityFingerprint;
  }

  /** Fetches sequentially, which leaves the rest of the session's concurrency limit to latency-sensitive lookups. */
  private async refreshInventories(hosts: readonly ProviderHost[]): Promise<void> {
    let uuidsByName: Map<string, string> | undefined;
    let lastError: unknown;
    let consecutiveFailureCount = 0;
    for await (const batch of chunkCooperatively(hosts)) {
      for (const { name, providerId } of batch) {
        const previous = this.entriesByHost.get(name);
        const cachedUuid = previous && previous.providerId === providerId ? previous.provider?.uuid : undefined;
        let uuid = this.summaries?.has(providerId ?? "") ? providerId : cachedUuid;
        if (!uuid) {
          uuidsByName ??= await listProviderUuids(this.session);
          uuid = uuidsByName.get(providerId ?? name) ?? uuidsByName.get(name);
        }
        const capacityFingerprint = this.getCapacityFingerprint(uuid ?? providerId);
        try {
          const provider = uuid === undefined ? undefined : await this.fetchProvider(uuid);
          if (uuid) consecutiveFailureCount = 0;
          // The first delay is a random fraction of the interval, which spreads all later fetches evenly over it.
          const refreshDelayMs = INVENTORY_REFRESH_INTERVAL_MS * (previous?.provider ? 1 : Math.random());
          const searchDelayMs = cachedUuid ? 0 : MISSING_PROVIDER_RETRY_INTERVAL_MS;
          const refreshAt = performance.now() + (provider ? refreshDelayMs : searchDelayMs);
          this.entriesByHost.set(name, { providerId, provider, capacityFingerprint, refreshAt });
          if (previous?.provider) this.listener.onHostFacts(name, { provider: this.getProvider(name) });
          else this.notifyListener(name);
        } catch (error) {
          const provider = cachedUuid ? previous?.provider : undefined;
          this.entriesByHost.set(name, { providerId, provider, capacityFingerprint, refreshAt: performance.now() });
          lastError = error;
          if (++consecutiveFailureCount >= MAX_CONSECUTIVE_FAILURES) throw error;
        }
      }
    }
    if (lastError) throw lastError;
  }

  private async fetchProvider(uuid: string): Promise<Provider | undefined> {
    const path = `/resource_providers/${encodeURIComponent(uuid)}`;
    const body = await this.session.get<{ inventories?: unknown }>("placement", `${path}/inventories`);
    if (!body) return undefined;
    if (!isObject(body.inventories))
      throw new Error(`placement's response to GET ${path}/inventories has no "inventories" object`);
    const inventories = Object.entries(body.inventories as Record<string, RawInventory>);
    const mapInventories = (getAmount: (inventory: RawInventory) => number): Record<string, number> =>
      Object.fromEntries(inventories.map(([resourceClass, inventory]) => [resourceClass, getAmount(inventory)]));
    // Traits normally come from the summary, so only a provider without one needs the extra request.
    const isMissingFromSummaries = this.summaries && !this.summaries.has(uuid);
    const traitsBody = isMissingFromSummaries
      ? await this.session.get<{ traits?: unknown }>("placement", `${path}/traits`)
      : undefined;
    const totals = mapInventories((inventory) => parseLimit(inventory?.total));
    return {
      uuid,
      total: toResources(totals, Infinity),
      limit: toResources(mapInventories(getAllocatableAmount), Infinity),
      maxUnits: mapInventories((inventory) => parseLimit(inventory?.max_unit)),
      traits: traitsBody && filterStrings(traitsBody.traits).sort(),
      nestedTraits: [],
    };
  }
}

/**
 * Maps each key by which a Hypervisor may refer to a provider (short name, full name or UUID) to the provider's UUID.
 */
async function listProviderUuids(session: Session): Promise<Map<string, string>> {
  const providers = (await session.get("placement", "/resource_providers", createOffThreadParser("providers"))) ?? [];
  const uuids = new Map<string, string>();
  // A provider is named after its compute node, which is often the host's FQDN. An exact name takes precedence.
  await forEachCooperatively(providers, ([name, uuid]) => uuids.set(name.replace(/\..*/, ""), uuid));
  await forEachCooperatively(providers, ([name, uuid]) => uuids.set(name, uuid).set(uuid, uuid));
  return uuids;
}
