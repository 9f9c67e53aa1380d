// Requests to Nova's API for compute services, aggregates and compute nodes.
import { parseExtraSpecs } from "../../nova/parse-request.ts";
import { forEachCooperatively } from "../../util/async/cooperative-tasks.ts";
import { filterStrings, requireObjectList } from "../../util/validators.ts";
import { createOffThreadParser } from "./parse-in-worker.ts";
import type { ComputeService } from "./response-parsers.ts";
import type { Session } from "./session.ts";

/** A resource of Nova's /os-hypervisors API. */
export interface ComputeNode {
  /** Also the UUID of its provider in Placement. */
  readonly id: string;
  /** In lower case, such as `qemu` or `ironic`. */
  readonly type: string;
  readonly cpuArch: string | undefined;
}

export interface ListedNode extends ComputeNode {
  readonly host: string;
  /** The VMs that were on its host, at the monotonic time `fetchedAt` or later. */
  readonly vms: readonly string[];
  readonly fetchedAt: number;
}

export interface Aggregate {
  readonly name: string;
  readonly uuid: string;
  readonly metadata: Readonly<Record<string, string>>;
}

interface RawNode {
  readonly id: string;
  readonly hypervisor_type: string;
  readonly service: { readonly host: string };
  readonly cpu_info?: { readonly arch?: string } | null;
  readonly servers?: readonly { uuid: string }[];
}

/** Nova makes several database queries for each node of a page. */
const NODE_PAGE_SIZE = "100";

/** Keyed by host. Nova silently omits the services of a cell that is down. */
export async function listServices(session: Session): Promise<Map<string, ComputeService>> {
  const services = await session.get("compute", "/os-services?binary=nova-compute", createOffThreadParser("services"));
  if (!services) throw new Error("compute answered 404 to GET /os-services");
  const byHost = new Map<string, ComputeService>();
  await forEachCooperatively(services, (service) => byHost.set(service.host, service));
  return byHost;
}

/** Each host's aggregates, sorted by UUID. */
export async function listAggregates(session: Session): Promise<Map<string, Aggregate[]>> {
  const body = await session.get<{ aggregates?: (Aggregate & { hosts: string[] })[] }>("compute", "/os-aggregates");
  const aggregates = requireObjectList(body?.aggregates, "compute", "aggregates");
  const byHost = new Map<string, Aggregate[]>();
  for (const { name, uuid, metadata, hosts } of aggregates.sort((a, b) => (a.uuid < b.uuid ? -1 : 1))) {
    const aggregate = { name, uuid, metadata: parseExtraSpecs(metadata) };
    await forEachCooperatively(filterStrings(hosts), (host) =>
      byHost.getOrInsert(host.toLowerCase(), []).push(aggregate),
    );
  }
  return byHost;
}

/**
 * Within a cell, the oldest nodes come first. Nova filters out nodes without a service after it applies `limit`, and
 * then omits the `next` link, so only a page without new nodes ends the list.
 */
export async function listNodes(session: Session): Promise<ListedNode[]> {
  const nodes = new Map<string, ListedNode>();
  const query = new URLSearchParams({ with_servers: "true", limit: NODE_PAGE_SIZE });
  for (let previousCount = -1; nodes.size > previousCount;) {
    previousCount = nodes.size;
    const fetchedAt = performance.now();
    const page = await session.get<{ hypervisors?: RawNode[] }>("compute", `/os-hypervisors/detail?${query}`);
    if (!page?.hypervisors) throw new Error('compute returned no "hypervisors" list for GET /os-hypervisors/detail');
    for (const { id, hypervisor_type, service, cpu_info, servers = [] } of page.hypervisors) {
      const type = hypervisor_type.toLowerCase();
      const vms = servers.map(({ uuid }) => uuid);
      nodes.set(id, { id, type, cpuArch: cpu_info?.arch, host: service.host.toLowerCase(), vms, fetchedAt });
      query.set("marker", id);
    }
  }
  return [...nodes.values()];
}

/** A 404 is reliable here: Nova searches every cell first, and returns an error if one is down. */
export const isNodeDeleted = async (session: Session, id: string): Promise<boolean> =>
  (await session.get("compute", `/os-hypervisors/${encodeURIComponent(id)}`)) === undefined;
