import type { ReservationType } from "./reservation.ts";
import type { Resources } from "./resources.ts";

export const INTENTS = ["create", "rebuild", "live_migration", "resize", "evacuate", "unshelve"] as const;
export type Intent = (typeof INTENTS)[number];

export const SPREADING_PIPELINE = "kvm-general-purpose-load-balancing";
export const PACKING_PIPELINE = "kvm-hana-bin-packing";
export const PIPELINES = [SPREADING_PIPELINE, PACKING_PIPELINE] as const;
export type Pipeline = (typeof PIPELINES)[number];

export const HANA_TRAIT = "CUSTOM_HANA_EXCLUSIVE_HOST";
export const EXTERNAL_TRAIT = "CUSTOM_EXTERNAL_CUSTOMER_EXCLUSIVE";
export const RESOURCE_GROUP_SPEC = "quota:hw_version";
export const HYPERVISOR_TYPE_SPEC = "capabilities:hypervisor_type";

export type ExtraSpecs = Readonly<Record<string, string>>;

export interface ServerGroup {
  readonly id: string | undefined;
  /** `affinity`, `anti-affinity`, `soft-affinity` or `soft-anti-affinity`. */
  readonly policy: string;
  readonly members: readonly string[];
  readonly hosts: readonly string[];
  readonly maxPerHost: number;
}

/** The options with which Cortex's controllers and Berth's controllers modify a scheduling decision. */
export interface SchedulingOptions {
  readonly committedCredit: boolean;
  readonly failoverCredit: boolean;
  readonly tenantFilter: boolean;
  readonly ignoredTypes: readonly ReservationType[];
  readonly emptyHosts: boolean;
  readonly maxHosts: number;
}

export const DEFAULT_SCHEDULING_OPTIONS: SchedulingOptions = {
  committedCredit: true,
  failoverCredit: true,
  tenantFilter: true,
  ignoredTypes: [],
  emptyHosts: false,
  maxHosts: Infinity,
};

export interface Batch {
  /** Shared by all VMs of the batch. */
  readonly id: string | undefined;
  /** Whether this is the batch's last request, which only selects alternates. `undefined` if the caller omits it. */
  readonly isForAlternates?: boolean;
}

/** One VM that needs a host. */
export interface VmRequest {
  readonly vm: string;
  readonly intent: Intent;
  /** Explains how `intent` was inferred. */
  readonly intentReason: string;
  /**
   * Whether Nova sent the request, and so has just filtered the offered hosts. Otherwise Berth applies Nova's filters.
   */
  readonly isFromNova: boolean;
  readonly demand: Resources;
  /** The size of one VM, which differs from `demand` in a slot's request. Zero if it is unknown. */
  readonly vmSize: Resources;
  readonly extraSpecs: ExtraSpecs;
  readonly flavor: string | undefined;
  readonly project: string | undefined;
  readonly user: string | undefined;
  readonly domain: string | undefined;
  readonly zone: string | undefined;
  readonly resourceGroup: string | undefined;
  /** The flavor's `capabilities:` expressions, in Nova's operator syntax. */
  readonly hypervisorType: string | undefined;
  readonly cpuArch: string | undefined;
  readonly imageType: string | undefined;
  /** Also included in `requiredTraits`. */
  readonly imageTraits: readonly string[];
  readonly requiredTraits: readonly string[];
  readonly forbiddenTraits: readonly string[];
  /** The host that a moving VM leaves. */
  readonly sourceHost: string | undefined;
  /** The cell that the VM must stay in, if it is known independently of `sourceHost`. */
  readonly cell: string | undefined;
  readonly ignoreHosts: readonly string[];
  readonly forceHosts: readonly string[];
  readonly destination: string | undefined;
  /** An AND of ORs: the host must be in at least one aggregate of each inner list. */
  readonly aggregates: readonly (readonly string[])[];
  readonly forbiddenAggregates: readonly string[];
  readonly group: ServerGroup | undefined;
  /** Set for a create that is part of a multi-create. */
  readonly batch: Batch | undefined;
  readonly pipeline: Pipeline;
  readonly options: SchedulingOptions;
  /** The names of the filters that are skipped because their inputs are unknown. */
  readonly skippedFilters: readonly string[];
}

/** The hosts to choose from, in Nova's order, and Nova's weights for them. */
export interface HostCandidates {
  readonly hosts: readonly string[];
  readonly weights?: Readonly<Record<string, unknown>>;
}

/** A flavor without `RESOURCE_GROUP_SPEC` forms its own resource group, which has the name of the flavor. */
export const getResourceGroup = (flavor: { name: string | undefined; extraSpecs: ExtraSpecs }): string | undefined =>
  flavor.extraSpecs[RESOURCE_GROUP_SPEC] || flavor.name || undefined;

/**
 * Creates a request from a flavor's extra specs and `fields`. `intent` defaults to `create`; traits of both are merged.
 */
export function createVmRequest(
  specs: ExtraSpecs,
  fields: Partial<VmRequest> & Pick<VmRequest, "vm" | "demand">,
): VmRequest {
  const getTraitsByValue = (value: string): string[] =>
    Object.keys(specs)
      .filter((key) => key.startsWith("trait:") && specs[key] === value)
      .map((key) => key.slice("trait:".length));
  const requiredFlavorTraits = getTraitsByValue("required");
  if (specs["accel:device_profile"]) requiredFlavorTraits.push("COMPUTE_ACCELERATORS");
  return {
    vm: fields.vm,
    intent: fields.intent ?? "create",
    intentReason: fields.intentReason ?? "",
    isFromNova: fields.isFromNova ?? false,
    demand: fields.demand,
    vmSize: fields.vmSize ?? fields.demand,
    extraSpecs: specs,
    flavor: fields.flavor,
    project: fields.project,
    user: fields.user,
    domain: fields.domain,
    zone: fields.zone,
    resourceGroup: fields.resourceGroup ?? getResourceGroup({ name: fields.flavor, extraSpecs: specs }),
    // Cortex's failover controller sends the type in lowercase.
    hypervisorType: specs[HYPERVISOR_TYPE_SPEC]?.replace(/\b(qemu|ch)\b/gi, (type) => type.toUpperCase()),
    cpuArch: specs["capabilities:cpu_arch"],
    imageType: fields.imageType,
    imageTraits: fields.imageTraits ?? [],
    requiredTraits: requiredFlavorTraits.concat(fields.imageTraits ?? [], fields.requiredTraits ?? []),
    forbiddenTraits: getTraitsByValue("forbidden").concat(fields.forbiddenTraits ?? []),
    sourceHost: fields.sourceHost,
    cell: fields.cell,
    ignoreHosts: fields.ignoreHosts ?? [],
    forceHosts: fields.forceHosts ?? [],
    destination: fields.destination,
    aggregates: fields.aggregates ?? [],
    forbiddenAggregates: fields.forbiddenAggregates ?? [],
    group: fields.group,
    batch: fields.batch,
    pipeline: fields.pipeline ?? (requiredFlavorTraits.includes(HANA_TRAIT) ? PACKING_PIPELINE : SPREADING_PIPELINE),
    options: fields.options ?? DEFAULT_SCHEDULING_OPTIONS,
    skippedFilters: fields.skippedFilters ?? [],
  };
}
