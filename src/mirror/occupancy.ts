// Computes which VMs a mirrored host lists, and their total allocation. Nothing here does I/O.
//
// A hold stops blocking capacity when its host lists its VM. So a VM is listed only together with its full usage on
// that host, and any usage that no hold blocks is included in `allocated`.
import { isMoving, type Server } from "../domain/openstack-cache.ts";
import type { Hold } from "../domain/reservation.ts";
import { addResources, maxResources, type Resources, subtractClamped, ZERO_RESOURCES } from "../domain/resources.ts";

export interface Occupancy {
  /** The listed VMs, and whether each is active. */
  readonly vms: ReadonlyMap<string, boolean>;
  readonly allocated: Resources;
}

/** A VM's relation to one host, where it is Nova's `server.host`, has a Placement allocation, or is listed. */
export interface VmPresence {
  readonly server: Server;
  /** A moving VM's Placement allocation on this host: zero if it has none, and undefined if that is unknown. */
  readonly allocation: Resources | undefined;
  /** The hold that blocks capacity on this host for the VM's latest move. */
  readonly hold: Hold | undefined;
}

const INACTIVE_STATUSES = ["SHUTOFF", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED", "SOFT_DELETED", "ERROR", "BUILD"];

const isAllocationUnknown = ({ server, allocation }: VmPresence): boolean => isMoving(server) && !allocation;

/** Returns the VM's usage on `host`, or undefined if the host must not list the VM. */
function getVmUsage(presence: VmPresence, host: string, isListed: boolean): Resources | undefined {
  const { server, allocation = ZERO_RESOURCES, hold } = presence;
  if (server.status === "DELETED") return undefined;
  const isCurrentHost = server.host === host;
  // Until a VM has arrived its build or move can fail, and Nova may try another host. Its hold covers that time.
  const hasArrived =
    isCurrentHost && !isAllocationUnknown(presence) && !["BUILD", "SHELVED_OFFLOADED"].includes(server.status);
  if (hold && !isListed && !hasArrived) return undefined;
  // During a resize, Nova updates the host before the flavor. In an in-place resize, `allocation` includes both sizes,
  // and the hold already blocks the new one.
  if (isCurrentHost)
    return maxResources(
      server.flavor.size,
      server.hasTask && hold && isListed ? subtractClamped(allocation, hold.size) : allocation,
    );
  if (allocation.memory > 0) return allocation;
  // The VM may be moving back to this host, with a hold that counts as landed because the host still lists the VM.
  const mayBeReturning = isListed && isMoving(server) && (server.hasTask || isAllocationUnknown(presence));
  return mayBeReturning ? server.flavor.size : undefined;
}

/**
 * `stored` is the Hypervisor's current occupancy. `hasUnknownVms` means that the host may have VMs that `presences`
 * lacks. Unless `isExact` is true, the result keeps all VMs of `stored` and at least its allocation.
 */
export function computeOccupancy(
  host: string,
  presences: Iterable<VmPresence>,
  stored: Occupancy | undefined,
  hasUnknownVms: boolean,
): Occupancy & { readonly isExact: boolean } {
  const vms = new Map<string, boolean>();
  let allocated = ZERO_RESOURCES;
  let newVmUsage = ZERO_RESOURCES;
  let isExact = !hasUnknownVms;
  for (const presence of presences) {
    const { id, status, host: currentHost } = presence.server;
    const isListed = stored?.vms.has(id) ?? false;
    const usage = getVmUsage(presence, host, isListed);
    if (!usage) continue;
    vms.set(id, currentHost === host && !INACTIVE_STATUSES.includes(status));
    allocated = addResources(allocated, usage);
    if (!isListed) newVmUsage = addResources(newVmUsage, usage);
    if (isAllocationUnknown(presence)) isExact = false;
  }
  if (isExact || !stored) return { vms, allocated, isExact };
  return {
    vms: new Map([...stored.vms, ...vms]),
    allocated: maxResources(allocated, addResources(stored.allocated, newVmUsage)),
    isExact,
  };
}
