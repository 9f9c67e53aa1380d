import type { HostFacts } from "../domain/host-facts.ts";
import { forEachCooperatively } from "../util/async/cooperative-tasks.ts";
import { type Aggregate, listAggregates, listServices } from "./client/compute-hosts.ts";
import type { ComputeService } from "./client/response-parsers.ts";
import type { Session } from "./client/session.ts";

/** Caches Nova's compute services and aggregates. A failed refresh keeps the previous values. */
export class ServicePoller {
  /** When the last successful refresh started, on the monotonic clock. */
  fetchedAt = -Infinity;
  servicesByHost: ReadonlyMap<string, ComputeService> = new Map();
  aggregatesByHost: ReadonlyMap<string, readonly Aggregate[]> = new Map();
  /** Incremented whenever a service is added or removed. */
  membershipVersion = 0;
  /** Every host that has ever been in an aggregate, so that its metadata is cleared when it leaves the last one. */
  private readonly aggregatedHosts = new Set<string>();
  private readonly session: Session;
  private readonly onHostFacts: (host: string, facts: HostFacts) => void;

  constructor(session: Session, onHostFacts: (host: string, facts: HostFacts) => void) {
    this.session = session;
    this.onHostFacts = onHostFacts;
  }

  async refresh(): Promise<void> {
    const startedAt = performance.now();
    const servicesRequest = listServices(this.session);
    const aggregatesRequest = listAggregates(this.session);
    // Each result is published independently, since the account may be allowed to read only one of the two.
    await Promise.allSettled([
      servicesRequest.then((services) => this.publishServices(services)),
      aggregatesRequest.then((aggregates) => this.publishAggregates(aggregates)),
    ]);
    const previousServices = this.servicesByHost;
    [this.servicesByHost, this.aggregatesByHost] = await Promise.all([servicesRequest, aggregatesRequest]);
    this.fetchedAt = startedAt;
    let hasMembershipChanged = this.servicesByHost.size !== previousServices.size;
    await forEachCooperatively(
      this.servicesByHost.keys(),
      (host) => (hasMembershipChanged ||= !previousServices.has(host)),
    );
    if (hasMembershipChanged) this.membershipVersion++;
  }

  /** A missing service may be in a cell that is down, so its host keeps its last published state. */
  private publishServices(servicesByHost: ReadonlyMap<string, ComputeService>): Promise<void> {
    return forEachCooperatively(servicesByHost, ([host, { state, disabledReason }]) =>
      this.onHostFacts(host, { service: { state, disabledReason } }),
    );
  }

  private publishAggregates(aggregatesByHost: ReadonlyMap<string, readonly Aggregate[]>): Promise<void> {
    return forEachCooperatively(new Set([...aggregatesByHost.keys(), ...this.aggregatedHosts]), (host) => {
      this.aggregatedHosts.add(host);
      this.onHostFacts(host, { metadata: aggregatesByHost.get(host)?.map(({ metadata }) => metadata) });
    });
  }
}
