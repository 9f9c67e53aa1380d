// Expresses a slot's host requirements as a `VmRequest`.

import type { Flavor, FlavorCatalog } from "../../domain/flavors.ts";
import type { Host } from "../../domain/host.ts";
import { getExclusiveTraits } from "../../domain/host-attributes.ts";
import { getFoundValue, isUnresolved } from "../../domain/openstack-cache.ts";
import { createVmRequest, DEFAULT_SCHEDULING_OPTIONS, type ExtraSpecs, type VmRequest } from "../../domain/request.ts";
import type { CommittedSlot, FailoverSlot, Slot } from "../../domain/reservation.ts";
import { fitsWithin, type Resources, ZERO_RESOURCES } from "../../domain/resources.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { EvacuationTargets, type HostPredicate } from "../../scheduler/evacuation-targets.ts";
import { isolationFilter } from "../../scheduler/filters/aggregate-metadata.ts";
import { resourceClassesFilter } from "../../scheduler/filters/resources.ts";
import { externalHostsFilter } from "../../scheduler/filters/tenant.ts";
import { getUnsuitableReason } from "../../scheduler/suitability.ts";
import { forEachInTask, type Task } from "../../util/async/cooperative-tasks.ts";
import { SECOND } from "../../util/time.ts";
import type { ReconcileContext } from "../framework/plan.ts";

export interface SlotRequest {
  readonly slot: Slot;
  readonly request: VmRequest;
  /** Additional host requirements: all VMs of a failover slot can evacuate there, and all flavors of a pool suit it. */
  readonly hostPredicates: readonly HostPredicate[];
  /** Descriptions of the inputs that are unavailable, and are therefore ignored. */
  readonly unknownInputs: readonly string[];
  readonly hasExtraSpecs: boolean;
  /**
   * The filters that depend on unknown inputs. They apply to new hosts, but never evict a slot from its current host.
   */
  readonly uncertainFilters: readonly string[];
  /** Whether an OpenStack lookup is unresolved, so that `request` may still change. */
  readonly isLookupPending: boolean;
}

const NO_CREDIT_OPTIONS = { ...DEFAULT_SCHEDULING_OPTIONS, committedCredit: false, failoverCredit: false };
const EXTRA_SPEC_FILTERS = [resourceClassesFilter.name, isolationFilter.name];

export type LookupContext = SchedulingContext & Pick<ReconcileContext, "lookups">;

interface FlavorRequirements {
  readonly extraSpecs: ExtraSpecs | undefined;
  /** For a pool, the distinct extra specs of all matching flavors. */
  readonly poolSpecs: readonly ExtraSpecs[];
  /** The size of the largest VM that fits in the slot. */
  readonly size: Resources;
  readonly isLookupPending: boolean;
}

const distinctSpecsCache = new WeakMap<readonly Flavor[], readonly ExtraSpecs[]>();

const getDistinctSpecs = (flavors: readonly Flavor[]): readonly ExtraSpecs[] =>
  distinctSpecsCache.getOrInsertComputed(flavors, () => [
    ...new Map(flavors.map(({ extraSpecs }) => [JSON.stringify(extraSpecs), extraSpecs])).values(),
  ]);

/** Returns the requirements of the VMs that can use `slot`, as far as they are known. */
function resolveFlavorRequirements(slot: CommittedSlot, { settings, lookups }: LookupContext): FlavorRequirements {
  const containsSlotFlavor = (catalog: FlavorCatalog | undefined): boolean =>
    (slot.flavor ? catalog?.byName.get(slot.flavor) : catalog?.getGroup(slot.resourceGroup)) !== undefined;
  const cachedLookup = lookups?.getFlavors();
  // The flavor may have been created just before the slot, and after the cached flavor list was fetched.
  const latestLookup = containsSlotFlavor(getFoundValue(cachedLookup))
    ? cachedLookup
    : lookups?.getFlavors(slot.createdAt + SECOND);
  const catalog = getFoundValue(latestLookup) ?? getFoundValue(cachedLookup);
  const isLookupPending = isUnresolved(latestLookup) && (catalog === undefined || latestLookup?.state === "waiting");
  const findLargestFlavor = (flavors: readonly Flavor[] = []): Flavor | undefined =>
    flavors.find(({ size }) => fitsWithin(size, slot.size));
  if (slot.flavorPatterns) {
    const flavors = catalog?.getMatchingFlavors(slot.flavorPatterns) ?? [];
    const { extraSpecs = flavors[0]?.extraSpecs, size = ZERO_RESOURCES } = findLargestFlavor(flavors) ?? {};
    return { extraSpecs, poolSpecs: getDistinctSpecs(flavors), size, isLookupPending };
  }
  const [namedFlavor, group] = [catalog?.byName.get(slot.flavor ?? ""), catalog?.getGroup(slot.resourceGroup)];
  return {
    extraSpecs: settings.resourceGroups.get(slot.resourceGroup ?? "") ?? namedFlavor?.extraSpecs ?? group?.sharedSpecs,
    poolSpecs: [],
    size: (namedFlavor ?? findLargestFlavor(group?.flavorsBySizeDescending))?.size ?? ZERO_RESOURCES,
    isLookupPending,
  };
}

export function buildCommittedSlotRequest(slot: CommittedSlot, demand: Resources, context: LookupContext): SlotRequest {
  const { resourceGroup, domainId, project, zone } = slot;
  const { extraSpecs, poolSpecs, size: vmSize, isLookupPending } = resolveFlavorRequirements(slot, context);
  const configuredName = context.settings.domains.names.get(domainId ?? "");
  const domainLookup = !configuredName && domainId ? context.lookups?.getDomainName(domainId) : undefined;
  const domain = configuredName ?? getFoundValue(domainLookup);
  const fields = { vm: slot.name, demand, project, zone, domain, options: NO_CREDIT_OPTIONS };
  const createPoolPredicate = (specs: ExtraSpecs): HostPredicate => {
    const skippedFilters = domain ? [] : [externalHostsFilter.name];
    const poolRequest = createVmRequest(specs, { ...fields, vmSize: ZERO_RESOURCES, skippedFilters });
    return (host) => getUnsuitableReason(host, poolRequest, context) === undefined;
  };
  return {
    slot,
    request: createVmRequest(extraSpecs ?? {}, { ...fields, vmSize }),
    hostPredicates: poolSpecs.length > 1 ? poolSpecs.map(createPoolPredicate) : [],
    unknownInputs: [
      ...(extraSpecs ? [] : [`the extra specs of resource group ${resourceGroup ?? "(none)"}`]),
      ...(domainId && !domain ? [`the name of domain ${domainId}`] : []),
    ],
    hasExtraSpecs: extraSpecs !== undefined,
    uncertainFilters: [...(extraSpecs ? [] : EXTRA_SPEC_FILTERS), ...(domain ? [] : [externalHostsFilter.name])],
    isLookupPending: isLookupPending || isUnresolved(domainLookup),
  };
}

function* buildFailoverSlotRequest(
  slot: FailoverSlot,
  demand: Resources,
  context: ReconcileContext,
): Task<SlotRequest> {
  const { ledger, settings, servers } = context;
  const evacuationTargets = servers && new EvacuationTargets(context, servers);
  const configuredSpecs = settings.resourceGroups.get(slot.resourceGroup ?? "");
  // A single host failure must affect neither a VM together with its slot, nor two of the VM's slots.
  const excludedHosts = new Set<string | undefined>();
  const [predicates, cells] = [new Set<HostPredicate | undefined>(), new Set<string | undefined>()];
  let [zone, resolvedVmCount] = [slot.zone, 0];
  yield* forEachInTask(slot.protectedVmHosts, ([vm, recordedHost]) => {
    for (const name of [recordedHost, ...ledger.getReportingHosts(vm)]) excludedHosts.add(name);
    for (const otherSlot of ledger.getSlotsByVm(vm))
      if (otherSlot.type === "failover" && otherSlot.name !== slot.name) excludedHosts.add(otherSlot.targetHost);
    const [server, host] = [servers?.getServer(vm), ledger.getHost(recordedHost)];
    zone ??= host?.attributes.zone;
    cells.add(host?.attributes.cell);
    if (!server || !host) return;
    predicates
      .add(evacuationTargets?.getSuitabilityPredicate(server, host))
      .add(evacuationTargets?.getGroupPredicate(vm, host, 1));
    resolvedVmCount++;
  });
  const areAllVmsResolved = resolvedVmCount > 0 && resolvedVmCount === slot.protectedVmHosts.size;
  const flavorGroup =
    areAllVmsResolved || configuredSpecs
      ? undefined
      : getFoundValue(context.lookups?.getFlavors())?.getGroup(slot.resourceGroup);
  const extraSpecs = configuredSpecs ?? flavorGroup?.sharedSpecs;
  const request = createVmRequest(extraSpecs ?? {}, {
    vm: slot.name,
    demand,
    vmSize: ZERO_RESOURCES,
    zone: zone ?? ledger.getHost(slot.targetHost)?.attributes.zone,
    cell: [...cells].find((cell) => cell !== undefined),
    ignoreHosts: [...excludedHosts].filter((name) => name !== undefined),
    options: { ...NO_CREDIT_OPTIONS, tenantFilter: false },
    // The per-VM `hostPredicates` are more accurate than these filters are without extra specs.
    skippedFilters: areAllVmsResolved ? EXTRA_SPEC_FILTERS : [],
  });
  return {
    slot,
    request,
    hostPredicates: [...predicates].filter((predicate) => predicate !== undefined),
    unknownInputs: [],
    hasExtraSpecs: areAllVmsResolved || extraSpecs !== undefined,
    uncertainFilters: extraSpecs ? [] : EXTRA_SPEC_FILTERS,
    isLookupPending: false,
  };
}

export function* buildSlotRequest(slot: Slot, demand: Resources, context: ReconcileContext): Task<SlotRequest> {
  return slot.type === "committed"
    ? buildCommittedSlotRequest(slot, demand, context)
    : yield* buildFailoverSlotRequest(slot, demand, context);
}

/**
 * Builds a request that excludes the slot's current host. If the extra specs are unknown, the new host must have the
 * same exclusive traits as the current host.
 */
export function* buildMoveRequest(slot: Slot, demand: Resources, context: ReconcileContext): Task<SlotRequest> {
  const slotRequest = yield* buildSlotRequest(slot, demand, context);
  const getExclusiveTraitsKey = (host: Host | undefined): string =>
    host ? getExclusiveTraits(host.attributes).join() : "";
  const currentTraitsKey = getExclusiveTraitsKey(context.ledger.getHost(slot.targetHost));
  const hasSameExclusiveTraits: HostPredicate = (name) =>
    getExclusiveTraitsKey(context.ledger.getHost(name)) === currentTraitsKey;
  const request = { ...slotRequest.request, ignoreHosts: [...slotRequest.request.ignoreHosts, slot.targetHost ?? ""] };
  return {
    ...slotRequest,
    request,
    hostPredicates: slotRequest.hasExtraSpecs
      ? slotRequest.hostPredicates
      : [...slotRequest.hostPredicates, hasSameExclusiveTraits],
  };
}

/** Returns why Nova would not offer the slot's `targetHost` to its owner, or undefined if no reason is known. */
export function getHostUnsuitableReason(
  slot: Slot,
  { request, hostPredicates, uncertainFilters }: SlotRequest,
  context: SchedulingContext,
): string | undefined {
  const host = slot.targetHost ?? "";
  const reason = getUnsuitableReason(
    host,
    { ...request, ignoreHosts: [], skippedFilters: [...request.skippedFilters, ...uncertainFilters] },
    context,
  );
  if (reason !== undefined || hostPredicates.every((predicate) => predicate(host))) return reason;
  return slot.type === "failover"
    ? "not all of its VMs could evacuate there"
    : "not all flavors of its pool can run there";
}

export const HOST_UNSUITABLE_REASON = "HostUnsuitable";
