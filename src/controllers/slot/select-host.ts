// Selects a host for a slot, with the same filters and ledger as for a VM.
import { hash } from "node:crypto";
import { getUnreservedRequirements } from "../../domain/flavors.ts";
import type { Slot } from "../../domain/reservation.ts";
import { isOwnedSlot } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import { getShortfall } from "../../ledger/fit.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { canShareCapacity, exceedsMaxPerHost, getSharingHosts } from "../../ledger/slot-constraints.ts";
import { decidePlacement } from "../../scheduler/decide.ts";
import { rankHosts } from "../../scheduler/decision.ts";
import { createSuitableHostLookup } from "../../scheduler/suitability.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { withCondition, withoutCondition } from "../framework/conditions.ts";
import type { WakeCondition } from "../framework/plan.ts";
import type { SlotRequest } from "./slot-request.ts";

const HOSTS_PER_CHUNK = 256;

/** A prefilter that is much cheaper than `decidePlacement`. In a full zone it rejects most hosts. */
function hasCapacity(host: string, demand: Resources, { ledger, now }: SchedulingContext): boolean {
  const hostState = ledger.getHostState(host);
  const candidate = hostState?.host?.outage ? undefined : hostState?.getCandidate(now);
  return candidate !== undefined && !getShortfall(candidate.limit, demand);
}

/** The requirements that the scheduler's filters do not check. */
const meetsSlotConstraints = (
  { slot, hostPredicates }: SlotRequest,
  host: string,
  { ledger }: SchedulingContext,
): boolean =>
  !(slot.type === "committed" && exceedsMaxPerHost(slot, host, ledger)) &&
  hostPredicates.every((predicate) => predicate(host));

/** Checks everything except for capacity. */
export const isAllowedHost = (slotRequest: SlotRequest, host: string, context: SchedulingContext): boolean =>
  createSuitableHostLookup(slotRequest.request, context)(host) !== undefined &&
  meetsSlotConstraints(slotRequest, host, context);

/** The wake condition of a slot that found no host: whether `host` is now suitable and has capacity. */
export const createHostFitCondition =
  (slotRequest: SlotRequest): WakeCondition =>
  (host, context) =>
    (hasCapacity(host, slotRequest.request.demand, context) || canShareCapacity(slotRequest.slot, host, context)) &&
    isAllowedHost(slotRequest, host, context);

/** Returns a host on which the slot shares capacity with its predecessors or successors. */
function* findSharingHost(slotRequest: SlotRequest, context: SchedulingContext): Task<string | undefined> {
  const { slot } = slotRequest;
  if (!isOwnedSlot(slot)) return undefined;
  for (const host of getSharingHosts(slot, context.ledger)) {
    if (host !== slot.targetHost && canShareCapacity(slot, host, context) && isAllowedHost(slotRequest, host, context))
      return host;
    yield;
  }
  return undefined;
}

/**
 * Returns a suitable host with capacity. A large zone is searched in chunks, starting at a hash of the slot's name, so
 * that the cost of a placement does not grow with the zone.
 */
export function* findHost(slotRequest: SlotRequest, context: SchedulingContext): Task<string | undefined> {
  const sharingHost = yield* findSharingHost(slotRequest, context);
  if (sharingHost) return sharingHost;
  const { request } = slotRequest;
  const hostNames = context.ledger.getHostNames(request.zone);
  const ignoredHosts = new Set(request.ignoreHosts);
  const chunkCount = Math.ceil(hostNames.length / HOSTS_PER_CHUNK);
  const startOffset = hash("sha256", request.vm, "buffer").readUInt32BE();
  const getChunkStart = (chunkIndex: number): number => Math.floor((chunkIndex * hostNames.length) / chunkCount);
  for (let searchedCount = 0; searchedCount < chunkCount; searchedCount++) {
    // Yield before the first chunk too: the caller may be moving many slots that each find a host in that chunk.
    yield;
    const chunkIndex = (startOffset + searchedCount) % chunkCount;
    const hosts = hostNames
      .slice(getChunkStart(chunkIndex), getChunkStart(chunkIndex + 1))
      .filter((name) => !ignoredHosts.has(name) && hasCapacity(name, request.demand, context));
    for (const { name } of hosts.length > 0 ? rankHosts(decidePlacement(request, { hosts }, context)) : []) {
      if (meetsSlotConstraints(slotRequest, name, context)) return name;
      yield;
    }
  }
  return undefined;
}

/** Returns `slot` bound to `host`. Its write sets `spec.targetHost` first, and blocks both hosts until it completes. */
export function bindSlot<S extends Slot>(slot: S, host: string, now: number, slotRequest?: SlotRequest): S {
  const { unknownInputs = [], request } = slotRequest ?? {};
  const unreservedRequirements = getUnreservedRequirements(request?.extraSpecs ?? {});
  const message = [
    unknownInputs.length > 0 ? `Placed without knowing ${unknownInputs.join(" or ")}.` : "The room is reserved.",
    ...(unreservedRequirements.length > 0
      ? [`Its flavor also needs ${unreservedRequirements.join(" and ")}, which is not reserved.`]
      : []),
  ].join(" ");
  const movedSlot = { ...withoutCondition(slot, "Unbacked"), targetHost: host, statusHost: host };
  return withCondition(movedSlot, { type: "Ready", status: "True", reason: "ReservationActive", message }, now);
}
