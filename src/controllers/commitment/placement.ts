// Chooses the hosts for the new slots of a commitment.

import type { Flavor } from "../../domain/flavors.ts";
import { getFoundValue } from "../../domain/openstack-cache.ts";
import type { CommittedSlot, OwnedSlot } from "../../domain/reservation.ts";
import { isBound } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import {
  compareResources,
  divideResources,
  fitsWithin,
  isZero,
  minResources,
  scaleResources,
  subtractClamped,
  subtractResources,
  ZERO_RESOURCES,
} from "../../domain/resources.ts";
import { getAvailableResources } from "../../ledger/fit.ts";
import { isOversubscribed } from "../../ledger/host-usage.ts";
import { canShareCapacity, getSharedCapacity, getSharingHosts } from "../../ledger/slot-constraints.ts";
import { createSuitableHostLookup } from "../../scheduler/suitability.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { forEachInTask, sortInTask } from "../../util/async/cooperative-tasks.ts";
import { ClientError } from "../../util/errors.ts";
import { compareNatural } from "../../util/text-format.ts";
import { AdoptionSearch } from "../slot/adoption-search.ts";
import { formatUnknownFlavorMessage } from "../slot/controller.ts";
import { bindSlot, isAllowedHost } from "../slot/select-host.ts";
import type { SlotRequest } from "../slot/slot-request.ts";
import { buildCommittedSlotRequest } from "../slot/slot-request.ts";
import { getGrowthSlotName, isGrowthSlot } from "./growth-slot.ts";
import type { CommitmentContext } from "./lookups.ts";
import { throwIfPending } from "./lookups.ts";

/** A host's available resources, and the maximum number of additional slots that it may take. */
interface HostFreeCapacity {
  readonly host: string;
  readonly available: Resources;
  readonly maxSlotCount: number;
}

/**
 * Returns the number of slots for each host. It preserves as many placements as possible for the largest flavor that
 * fits the zone now: the first pass uses only the resources that this flavor cannot use, and the second uses any. Both
 * passes fill the hosts with the least available resources first.
 */
function* packSlots(
  hosts: readonly HostFreeCapacity[],
  size: Resources,
  count: number,
  flavors: readonly Flavor[],
): Task<Map<string, number>> {
  const sortedHosts = yield* sortInTask(
    hosts,
    (a, b) => compareResources(a.available, b.available) || compareNatural(a.host, b.host),
  );
  const fitsAnyHost = (flavor: Flavor): boolean => hosts.some(({ available }) => fitsWithin(flavor.size, available));
  const largestSize = flavors.find(fitsAnyHost)?.size;
  const getFragment = (available: Resources): Resources =>
    largestSize
      ? subtractResources(available, scaleResources(largestSize, divideResources(available, largestSize)))
      : ZERO_RESOURCES;
  const countSlotsInFragment = (available: Resources): number => divideResources(getFragment(available), size);
  const slotCounts = new Map<string, number>();
  let remainingCount = count;
  for (const getPassLimit of [countSlotsInFragment, () => Infinity]) {
    for (const { host, available, maxSlotCount } of sortedHosts) {
      const assignedCount = slotCounts.get(host) ?? 0;
      const addedCount = Math.min(remainingCount, Math.min(maxSlotCount, getPassLimit(available)) - assignedCount);
      if (addedCount > 0) slotCounts.set(host, assignedCount + addedCount);
      remainingCount -= Math.max(addedCount, 0);
    }
  }
  return slotCounts;
}

/** Places the new slots of one commitment. Each slot that it places blocks capacity in `context` for the next. */
export class SlotPlacer {
  readonly slots: OwnedSlot[] = [];
  private readonly keptSlots: readonly CommittedSlot[];
  private readonly slotCountsByHost: Map<string | undefined, number>;
  private nameSuffix = 0;
  private readonly context: CommitmentContext;

  /** `context` must have a fork of the ledger. `keptSlots` count toward `maxPerHost`. */
  constructor(keptSlots: readonly CommittedSlot[], context: CommitmentContext) {
    this.context = context;
    this.keptSlots = keptSlots.filter((slot) => !isGrowthSlot(slot));
    const slotsByHost = Map.groupBy(this.keptSlots, ({ targetHost }) => targetHost);
    this.slotCountsByHost = new Map(slotsByHost.entries().map(([host, { length }]) => [host, length]));
  }

  /**
   * Places up to `count` copies of `template`, and returns how many fit. They go first where they share capacity with a
   * predecessor or a successor, then where they can adopt running VMs, and then into free capacity. With
   * `staysTogether`, the hosts that already have one of the commitment's slots are the first choice for that.
   */
  *place(template: OwnedSlot, count: number, staysTogether = false): Task<number> {
    const { ledger } = this.context;
    // `slotCountsByHost` enforces the limit, because the ledger also has the slots that are about to be dropped.
    const slotRequest = buildCommittedSlotRequest({ ...template, maxPerHost: undefined }, template.size, this.context);
    throwIfPending(slotRequest.isLookupPending, this.context);
    if (!slotRequest.hasExtraSpecs && ledger.summary.zones.get(template.zone)?.hasExclusiveHosts)
      throw new ClientError(
        `${formatUnknownFlavorMessage(template.resourceGroup)} Alternatively, specify flavor in the request.`,
      );
    const [initialCount, targetCount] = [this.slots.length, this.slots.length + count];
    yield* this.placeOnSharedCapacity(template, slotRequest, targetCount);
    yield* this.placeOnRunningVms(template, slotRequest, targetCount);
    if (staysTogether) {
      const ownHosts = [...this.slotCountsByHost.keys()].filter((host) => host !== undefined);
      yield* this.placeInFreeCapacity(template, slotRequest, targetCount, ownHosts);
    }
    yield* this.placeInFreeCapacity(template, slotRequest, targetCount, ledger.getHostNames(template.zone));
    return this.slots.length - initialCount;
  }

  /**
   * Grows the kept slots of a pool towards the first of `sizes` that their hosts can take, by `amount` at most. Returns
   * the part of `amount` that is left.
   */
  *growSlots(template: OwnedSlot, amount: Resources, sizes: readonly Resources[]): Task<Resources> {
    const { ledger, now } = this.context;
    let remaining = amount;
    for (const slot of this.keptSlots) {
      yield;
      const [name, host = ""] = [getGrowthSlotName(slot), slot.targetHost];
      const growths = sizes
        .map((size) => minResources(remaining, subtractClamped(size, slot.size)))
        .filter((growth) => !isZero(growth));
      if (growths.length === 0 || !isBound(slot) || ledger.getReservation(name)) continue;
      const { free } = ledger.getHostUsage(host, now);
      const size = growths.find((growth) => fitsWithin(growth, free));
      if (!size) continue;
      const growthSlot = { ...template, name, size, resourceGroup: slot.resourceGroup, targetHost: host };
      const slotRequest = buildCommittedSlotRequest({ ...slot, maxPerHost: undefined }, size, this.context);
      if (!isAllowedHost(slotRequest, host, this.context)) continue;
      this.slots.push(growthSlot);
      ledger.setReservation(name, bindSlot(growthSlot, host, now));
      remaining = subtractResources(remaining, size);
    }
    return remaining;
  }

  private *placeOnSharedCapacity(template: OwnedSlot, slotRequest: SlotRequest, targetCount: number): Task<void> {
    const { context } = this;
    for (const host of getSharingHosts(template, context.ledger)) {
      yield;
      const maxCount = Math.min(targetCount - this.slots.length, this.getRemainingLimit(template, host));
      if (maxCount <= 0 || !canShareCapacity(template, host, context) || !isAllowedHost(slotRequest, host, context))
        continue;
      // One probe of the combined size counts the slots that share all of their capacity.
      const shared = getSharedCapacity({ ...template, size: scaleResources(template.size, maxCount) }, host, context);
      yield* forEachInTask(Array(divideResources(shared, template.size)), () =>
        this.addSlot({ ...template, targetHost: host }),
      );
      for (; this.mayAddSlot(template, host, targetCount) && canShareCapacity(template, host, context); yield)
        this.addSlot({ ...template, targetHost: host });
    }
  }

  private *placeOnRunningVms(template: OwnedSlot, slotRequest: SlotRequest, targetCount: number): Task<void> {
    const adoptionSearch = new AdoptionSearch(template, slotRequest, this.context);
    const hosts = this.slots.length < targetCount ? yield* adoptionSearch.findCandidateHosts() : [];
    // A slot that its adopted VMs fill needs no free capacity, so those are placed before slots with unused resources.
    for (const acceptsUnusedResources of [isZero, () => true]) {
      for (const host of hosts) {
        for (; this.mayAddSlot(template, host, targetCount); yield) {
          const adoption = adoptionSearch.evaluateHost(host, this.context);
          if (!adoption || !acceptsUnusedResources(adoption.unusedResources)) break;
          this.addSlot({ ...template, targetHost: host, allocations: adoption.slot.allocations });
        }
        yield;
      }
    }
  }

  private *placeInFreeCapacity(
    template: OwnedSlot,
    { request, hostPredicates }: SlotRequest,
    targetCount: number,
    hosts: readonly string[],
  ): Task<void> {
    if (this.slots.length >= targetCount) return;
    const { size } = template;
    const getSuitableHost = createSuitableHostLookup(request, this.context);
    const freeCapacities: HostFreeCapacity[] = [];
    yield* forEachInTask(hosts, (host) => {
      const usage = getSuitableHost(host)?.usage;
      const available = usage && !isOversubscribed(usage) ? getAvailableResources(usage) : undefined;
      if (!available || !fitsWithin(size, available) || !hostPredicates.every((predicate) => predicate(host))) return;
      const maxSlotCount = Math.min(divideResources(available, size), this.getRemainingLimit(template, host));
      freeCapacities.push({ host, available, maxSlotCount });
    });
    const flavors = getFoundValue(this.context.lookups?.getFlavors())?.getMatchingFlavors(["*"]) ?? [];
    for (const [targetHost, slotCount] of yield* packSlots(
      freeCapacities,
      size,
      targetCount - this.slots.length,
      flavors,
    ))
      yield* forEachInTask(Array(slotCount), () => this.addSlot({ ...template, targetHost }));
  }

  private getRemainingLimit({ maxPerHost = Infinity }: OwnedSlot, host: string): number {
    return maxPerHost - (this.slotCountsByHost.get(host) ?? 0);
  }

  private mayAddSlot(template: OwnedSlot, host: string, targetCount: number): boolean {
    return this.slots.length < targetCount && this.getRemainingLimit(template, host) > 0;
  }

  private addSlot(placedSlot: OwnedSlot & { readonly targetHost: string }): void {
    const { ledger, now } = this.context;
    const { commitment, targetHost } = placedSlot;
    while (ledger.getReservation(`${commitment}-${++this.nameSuffix}`));
    const slot = { ...placedSlot, name: `${commitment}-${this.nameSuffix}`, chosenHost: targetHost };
    this.slots.push(slot);
    this.slotCountsByHost.set(targetHost, (this.slotCountsByHost.get(targetHost) ?? 0) + 1);
    ledger.setReservation(slot.name, bindSlot(slot, targetHost, now));
  }
}
