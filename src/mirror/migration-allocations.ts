import type { Server } from "../domain/openstack-cache.ts";
import { type Allocations, fetchAllocations } from "../openstack/client/allocations.ts";
import type { Session } from "../openstack/client/session.ts";
import { isSameServer } from "../openstack/server-poller.ts";
import { systemClock, waitWithTimeout } from "../util/async/clock.ts";
import { MINUTE, SECOND } from "../util/time.ts";

/** How long `refresh` waits for Placement, so that a slow response does not delay the writes for all other VMs. */
const REFRESH_TIMEOUT_MS = 2 * SECOND;
const MAX_REFRESH_INTERVAL_MS = 30 * MINUTE;
/** Applies until the first successful fetch. */
const MAX_RETRY_INTERVAL_MS = MINUTE;

/** The allocations of a moving VM, valid for one state of `server`. The timestamps are on the monotonic clock. */
interface MigrationEntry {
  readonly server: Server;
  readonly firstSeenAt: number;
  refreshAt: number;
  allocations?: Allocations;
}

/** Caches Placement's allocations for the VMs that are moving. */
export class MigrationAllocations {
  private entriesByVm = new Map<string, MigrationEntry>();
  private readonly session: Session;
  private readonly onError: (error: unknown) => void;

  constructor(session: Session, onError: (error: unknown) => void) {
    this.session = session;
    this.onError = onError;
  }

  /** Undefined until the allocations have been fetched for the server's current state. */
  getAllocations({ id }: Server): Allocations | undefined {
    return this.entriesByVm.get(id)?.allocations;
  }

  async refresh(movingServers: readonly Server[]): Promise<void> {
    const now = performance.now();
    const getOrCreateEntry = (server: Server): MigrationEntry => {
      const cached = this.entriesByVm.get(server.id);
      return cached && isSameServer(cached.server, server) ? cached : { server, firstSeenAt: now, refreshAt: now };
    };
    this.entriesByVm = new Map(movingServers.map((server) => [server.id, getOrCreateEntry(server)]));
    const dueEntries = [...this.entriesByVm.values()].filter(({ refreshAt }) => refreshAt <= now);
    await waitWithTimeout(
      systemClock,
      REFRESH_TIMEOUT_MS,
      Promise.all(dueEntries.map((entry) => this.refreshEntry(entry))),
    );
  }

  private async refreshEntry(entry: MigrationEntry): Promise<void> {
    entry.refreshAt = Infinity;
    try {
      entry.allocations = await fetchAllocations(this.session, entry.server);
    } catch (error) {
      this.onError(error);
    }
    // A resize may stay unconfirmed for days, and a task may be stuck forever, so the interval grows with the state's
    // age.
    const now = performance.now();
    const maxIntervalMs = entry.allocations ? MAX_REFRESH_INTERVAL_MS : MAX_RETRY_INTERVAL_MS;
    entry.refreshAt = now + Math.min((now - entry.firstSeenAt) / 2, maxIntervalMs);
  }
}
