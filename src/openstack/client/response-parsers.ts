// Parsers that reduce OpenStack's unpaginated responses to the fields that Berth uses.

import type { ServiceState } from "../../domain/outage.ts";
import { filterStrings, isNonNegativeNumber, requireObjectList } from "../../util/validators.ts";

/** The traits and capacities of a host's provider tree. Hosts with equal values share one object. */
interface ProviderCapabilities {
  /** An opaque value that changes whenever the capacity of one of the root provider's resource classes does. */
  readonly capacityFingerprint: string;
  /** `traits` and `nestedTraits` are sorted. */
  readonly traits: readonly string[];
  readonly nestedTraits: readonly string[];
  /** By resource class, the largest capacity of any single nested provider. */
  readonly nestedClasses: Readonly<Record<string, number>>;
}

/** A root provider's entry in the `provider_summaries` of an allocation candidates response. */
export interface ProviderSummary {
  readonly capabilities: ProviderCapabilities;
  /** By resource class. */
  readonly used: Readonly<Record<string, number>>;
}

/** A nova-compute service. */
export interface ComputeService extends ServiceState {
  readonly host: string;
  readonly zone: string;
}

interface RawSummary {
  readonly resources?: Record<string, { capacity?: unknown; used?: unknown } | null>;
  readonly traits?: unknown;
  readonly root_provider_uuid?: string;
}

interface RawService {
  readonly host: string;
  readonly zone: string;
  readonly state: string;
  readonly status: string;
  readonly forced_down?: boolean;
  readonly disabled_reason?: string | null;
}

function parseProviders(text: string): [name: string, uuid: string][] {
  const body = JSON.parse(text) as { resource_providers?: { name: string; uuid: string }[] };
  return (body.resource_providers ?? []).map(({ name, uuid }) => [name.toLowerCase(), uuid]);
}

function getAmounts({ resources }: RawSummary, key: "capacity" | "used"): [resourceClass: string, amount: number][] {
  return Object.entries(resources ?? {}).flatMap(([resourceClass, amounts]) => {
    const amount = amounts?.[key];
    return isNonNegativeNumber(amount) ? [[resourceClass, amount]] : [];
  });
}

function buildCapabilities(root: RawSummary, nested: readonly RawSummary[]): ProviderCapabilities {
  // In ascending order, so that `Object.fromEntries` keeps the largest capacity of each resource class.
  const nestedCapacities = nested.flatMap((summary) => getAmounts(summary, "capacity")).sort((a, b) => a[1] - b[1]);
  return {
    capacityFingerprint: getAmounts(root, "capacity").sort().join(),
    traits: filterStrings(root.traits).sort(),
    nestedTraits: [...new Set(nested.flatMap(({ traits }) => filterStrings(traits)))].sort(),
    nestedClasses: Object.fromEntries(nestedCapacities),
  };
}

/** Keyed by the UUID of the root provider. */
function parseSummaries(text: string): Map<string, ProviderSummary> {
  const body = JSON.parse(text) as { provider_summaries?: Record<string, RawSummary> };
  const rawSummaries = body.provider_summaries ?? {};
  const nestedByRootUuid = new Map<string, RawSummary[]>();
  for (const [uuid, summary] of Object.entries(rawSummaries)) {
    const rootUuid = summary.root_provider_uuid ?? uuid;
    const nested = nestedByRootUuid.getOrInsert(rootUuid, []);
    if (rootUuid !== uuid) nested.push(summary);
  }
  const internedCapabilities = new Map<string, ProviderCapabilities>();
  const summaries = new Map<string, ProviderSummary>();
  for (const [uuid, nested] of nestedByRootUuid) {
    const root = rawSummaries[uuid];
    if (!root) continue;
    const capabilities = buildCapabilities(root, nested);
    summaries.set(uuid, {
      capabilities: internedCapabilities.getOrInsert(JSON.stringify(capabilities), capabilities),
      used: Object.fromEntries(getAmounts(root, "used")),
    });
  }
  return summaries;
}

const isValidService = ({ host, state, status }: RawService): boolean =>
  typeof host === "string" && ["up", "down"].includes(state) && ["enabled", "disabled"].includes(status);

function parseServices(text: string): ComputeService[] {
  const body = JSON.parse(text) as { services?: RawService[] };
  const rawServices = requireObjectList(body.services, "compute", "services");
  return rawServices.filter(isValidService).map(({ host, zone, state, status, forced_down, disabled_reason }) => ({
    host: host.toLowerCase(),
    zone: String(zone),
    state: forced_down ? "forced_down" : state === "up" ? "up" : "down",
    disabledReason: status === "enabled" ? undefined : String(disabled_reason ?? ""),
  }));
}

/** A worker thread cannot receive a function, so it looks the parser up here by name. */
export const RESPONSE_PARSERS = { providers: parseProviders, summaries: parseSummaries, services: parseServices };
export type ResponseParserName = keyof typeof RESPONSE_PARSERS;
