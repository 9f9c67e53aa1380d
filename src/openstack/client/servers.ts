// Requests to Nova's API for servers, flavors and server groups.
import { LRUCache } from "lru-cache";
import type { Flavor } from "../../domain/flavors.ts";
import { FlavorCatalog } from "../../domain/flavors.ts";
import type { Server } from "../../domain/openstack-cache.ts";
import type { ServerGroup } from "../../domain/request.ts";
import { createResources } from "../../domain/resources.ts";
import { parseExtraSpecs, parseGroupRules } from "../../nova/parse-request.ts";
import { chunkCooperatively } from "../../util/async/cooperative-tasks.ts";
import { quoteValue } from "../../util/text-format.ts";
import { toTimestamp } from "../../util/time.ts";
import { filterStrings, isCount, requireObjectList } from "../../util/validators.ts";
import { type Session, StatusError } from "./session.ts";

interface RawFlavor {
  readonly name?: string;
  readonly original_name?: string;
  readonly vcpus?: number;
  readonly ram?: number;
  readonly extra_specs?: Record<string, unknown>;
}

interface RawServer {
  readonly id: string;
  readonly status: string;
  readonly tenant_id: string;
  readonly flavor?: RawFlavor;
  readonly "OS-EXT-STS:task_state"?: string | null;
  readonly "OS-EXT-SRV-ATTR:host"?: string | null;
}

interface RawGroup {
  readonly id: string;
  readonly members?: string[];
  readonly policy?: string;
  readonly policies?: string[];
  readonly rules?: Record<string, unknown>;
}

export class NotAdminError extends Error {
  constructor(cause: string) {
    super(`${cause}; grant it the admin role`);
  }
}

/** Nova caps a page at its `max_limit` setting, so a short page need not be the last. */
const PAGE_SIZE = "500";

/**
 * Each server embeds a copy of its flavor. Interning lets `isSameServer` compare flavors by identity, and saves memory.
 */
const internedFlavors = new LRUCache<string, Flavor>({ max: 10_000 });

function parseFlavor(raw: RawFlavor | undefined): Flavor | undefined {
  if (!isCount(raw?.vcpus) || !isCount(raw.ram) || raw.vcpus === 0 || raw.ram === 0) return undefined;
  const key = JSON.stringify(raw);
  const name = String(raw.original_name ?? raw.name ?? "");
  const flavor = internedFlavors.get(key) ?? {
    name,
    size: createResources(raw.vcpus, raw.ram),
    extraSpecs: parseExtraSpecs(raw.extra_specs),
  };
  internedFlavors.set(key, flavor);
  return flavor;
}

function parseServer(raw: RawServer, fetchedAt: number): Server | undefined {
  const { id, tenant_id: project, status, "OS-EXT-SRV-ATTR:host": host } = raw;
  const flavor = parseFlavor(raw.flavor);
  if (!flavor || [id, project, status, host ?? ""].some((value) => typeof value !== "string")) return undefined;
  // `host` is null for a server without a host, and absent if policy hides it. Treating absent as null would free
  // capacity.
  if (host === undefined) throw new NotAdminError("compute hides OS-EXT-SRV-ATTR:host from this account");
  return {
    id,
    project,
    flavor,
    host: host?.toLowerCase(),
    status,
    hasTask: Boolean(raw["OS-EXT-STS:task_state"]),
    fetchedAt,
  };
}

/**
 * Uses only the `marker` of a `next` link. Behind a proxy the link's host is often wrong, and following it would send
 * the token there.
 */
async function* fetchPages<T>(
  session: Session,
  collection: string,
  filter: Record<string, string>,
): AsyncGenerator<{ items: T[]; fetchedAt: number }> {
  const query = new URLSearchParams({ ...filter, limit: PAGE_SIZE });
  const seenMarkers = new Set<string>();
  for (;;) {
    const fetchedAt = performance.now();
    const page = await session.get<Record<string, unknown>>("compute", `/${collection}/detail?${query}`);
    const items = requireObjectList(page?.[collection] as T[] | undefined, "compute", collection);
    for await (const batch of chunkCooperatively(items)) yield { items: batch, fetchedAt };
    const links = page?.[`${collection}_links`] as { rel: string; href: string }[] | undefined;
    const nextLink = links?.find(({ rel }) => rel === "next");
    const marker = nextLink && new URL(nextLink.href).searchParams.get("marker");
    if (!marker) return;
    if (seenMarkers.has(marker))
      throw new Error(`compute returned the marker ${quoteValue(marker)} twice while listing ${collection}`);
    seenMarkers.add(marker);
    query.set("marker", marker);
  }
}

/** Yields all projects' servers in batches, or only those changed or deleted since the wall time `changedSince`. */
export async function* listServers(session: Session, changedSince?: number): AsyncGenerator<Server[]> {
  const filter = {
    all_tenants: "true",
    ...(changedSince !== undefined && { "changes-since": toTimestamp(changedSince) }),
  };
  try {
    for await (const { items, fetchedAt } of fetchPages<RawServer>(session, "servers", filter))
      yield items.flatMap((raw) => parseServer(raw, fetchedAt) ?? []);
  } catch (error) {
    const isForbidden = error instanceof StatusError && error.status === 403;
    throw isForbidden ? new NotAdminError("compute does not let this account list all projects' servers") : error;
  }
}

export async function fetchServer(session: Session, id: string): Promise<Server | undefined> {
  // Any other value could select another route, such as "detail" or "..".
  if (!/^[0-9a-f-]{32,36}$/i.test(id))
    throw new Error("cannot look up a server whose ID (a hold's vmID) is not a UUID");
  const fetchedAt = performance.now();
  const body = await session.get<{ server: RawServer }>("compute", `/servers/${id}`);
  const server = body && parseServer(body.server, fetchedAt);
  if (body && !server)
    throw new Error(`compute returned server ${id} with an invalid flavor, tenant_id, status or host`);
  return server;
}

export async function listFlavors(session: Session): Promise<FlavorCatalog> {
  const flavors: Flavor[] = [];
  for await (const { items } of fetchPages<RawFlavor>(session, "flavors", { is_public: "None" }))
    flavors.push(...items.flatMap((raw) => parseFlavor(raw) ?? []));
  return new FlavorCatalog(flavors);
}

/** Groups are paginated by offset, without a `next` link, so only a page without new groups ends the list. */
export async function listServerGroups(session: Session): Promise<ServerGroup[]> {
  const groups = new Map<string, ServerGroup>();
  for (let offset = 0, previousCount = -1; groups.size > previousCount;) {
    previousCount = groups.size;
    const page = await session.get<{ server_groups: RawGroup[] }>(
      "compute",
      `/os-server-groups?all_projects=True&limit=${PAGE_SIZE}&offset=${offset}`,
    );
    const rawGroups = requireObjectList(page?.server_groups, "compute", "server groups");
    for (const raw of rawGroups)
      groups.set(raw.id, {
        id: raw.id,
        members: filterStrings(raw.members),
        hosts: [],
        ...parseGroupRules(raw, raw.rules),
      });
    offset += rawGroups.length;
  }
  return [...groups.values()];
}
