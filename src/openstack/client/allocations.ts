// Placement's allocations for a moving VM. Nova's server record has one host and one flavor, but the VM uses two of
// each.
import { RESIZE_STATUSES, type Server } from "../../domain/openstack-cache.ts";
import { addResources, type Resources, ZERO_RESOURCES } from "../../domain/resources.ts";
import { toResources } from "../provider-poller.ts";
import type { Session } from "./session.ts";

/** Keyed by provider UUID. */
export type Allocations = ReadonlyMap<string, Resources>;

/** Returns the UUID of the newest migration, which Nova lists first, or an empty array if there is none. */
async function fetchLatestMigrationIds(session: Session, vm: string): Promise<string[]> {
  const path = `/os-migrations?instance_uuid=${encodeURIComponent(vm)}`;
  const body = await session.get<{ migrations?: { uuid: string }[] }>("compute", path);
  if (!body?.migrations)
    throw new Error(`compute's response to GET /os-migrations for server ${vm} has no "migrations" list`);
  return body.migrations.slice(0, 1).map(({ uuid }) => uuid);
}

export async function fetchAllocations(session: Session, { id, status }: Server): Promise<Allocations> {
  // Until a resize is confirmed, the migration is the consumer of the old size.
  const migrationIds = RESIZE_STATUSES.includes(status) ? await fetchLatestMigrationIds(session, id) : [];
  // Nova omits the migrations of a cell that is down.
  if (status === "VERIFY_RESIZE" && migrationIds.length === 0)
    throw new Error(`server ${id} is in VERIFY_RESIZE, but compute lists no migration for it; its cell may be down`);
  const allocations = new Map<string, Resources>();
  // A revert transfers the migration's allocation to the VM. This order may count it twice, but never misses it.
  for (const consumer of [...migrationIds, id]) {
    const body = await session.get<{ allocations?: Record<string, { resources: Record<string, number> }> }>(
      "placement",
      `/allocations/${encodeURIComponent(consumer)}`,
    );
    if (!body?.allocations) throw new Error(`placement returned no "allocations" object for consumer ${consumer}`);
    for (const [provider, { resources }] of Object.entries(body.allocations))
      allocations.set(provider, addResources(allocations.get(provider) ?? ZERO_RESOURCES, toResources(resources, 0)));
  }
  return allocations;
}
