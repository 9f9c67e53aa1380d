import { toKvmType } from "../domain/hypervisor-types.ts";
import { type ListedNode, listNodes } from "../openstack/client/compute-hosts.ts";
import type { Session } from "../openstack/client/session.ts";
import type { ServicePoller } from "../openstack/service-poller.ts";
import { forEachCooperatively } from "../util/async/cooperative-tasks.ts";
import { MINUTE } from "../util/time.ts";

/** Listing the nodes is expensive for Nova, and they rarely change. */
const REFRESH_INTERVAL_MS = 5 * MINUTE;
const RETRY_INTERVAL_MS = MINUTE;

/** Caches Nova's KVM compute nodes. A failed refresh keeps the previous list. */
export class ComputeNodePoller {
  /** Undefined until the first successful list. */
  nodesByHost: ReadonlyMap<string, ListedNode> | undefined;
  private refreshAt = -Infinity;
  private observedMembershipVersion = 0;
  private readonly session: Session;
  private readonly services: ServicePoller;

  constructor(session: Session, services: ServicePoller) {
    this.session = session;
    this.services = services;
  }

  async refreshIfDue(): Promise<void> {
    const { membershipVersion, servicesByHost } = this.services;
    // An added or removed service may mean a new node, a deleted node, or a cell that went down or recovered.
    const isDue = membershipVersion !== this.observedMembershipVersion || performance.now() >= this.refreshAt;
    if (servicesByHost.size === 0 || !isDue) return;
    this.observedMembershipVersion = membershipVersion;
    this.refreshAt = performance.now() + REFRESH_INTERVAL_MS;
    const nodes = await listNodes(this.session).catch((error) => {
      this.refreshAt = performance.now() + RETRY_INTERVAL_MS;
      throw error;
    });
    const nodesByHost = new Map<string, ListedNode>();
    // Nova keeps the old record of a renamed node. The newer record is listed later, and overwrites it here.
    await forEachCooperatively(nodes, (node) => toKvmType(node.type) && nodesByHost.set(node.host, node));
    this.nodesByHost = nodesByHost;
  }
}
