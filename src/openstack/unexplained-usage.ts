import { isIdle, type ServerCache } from "../domain/openstack-cache.ts";
import type { Reservation } from "../domain/reservation.ts";
import {
  addResources,
  isSameResources,
  isZero,
  minResources,
  type Resources,
  subtractClamped,
  sumResources,
  ZERO_RESOURCES,
} from "../domain/resources.ts";
import type { Ledger, LedgerObserver } from "../ledger/ledger.ts";

/** A resize that may stay on the VM's current host. Until it is confirmed, Placement counts both sizes there. */
interface InPlaceResize {
  readonly host: string;
  readonly oldSize: Resources;
  /** On the monotonic clock. */
  readonly recordedAt: number;
}

/**
 * Records in the ledger the usage that Placement counts on a host, and that neither its Hypervisor nor a hold explains.
 */
export class UnexplainedUsage implements LedgerObserver {
  /** `latest` is the unexplained usage in a host's last sample, and `sustained` the minimum of its last two. */
  private readonly samplesByHost = new Map<string, { latest: Resources; sustained: Resources }>();
  private readonly resizesByVm = new Map<string, InPlaceResize>();
  private readonly ledger: Ledger;
  private readonly servers: Pick<ServerCache, "getServer">;

  constructor(ledger: Ledger, servers: Pick<ServerCache, "getServer">) {
    this.ledger = ledger;
    this.servers = servers;
    ledger.observers.add(this);
  }

  /**
   * Placement and a host's agent update at different times, so usage counts only if two consecutive samples show it.
   */
  recordUsage(host: string, used: Resources | undefined): void {
    const hostState = this.ledger.getHostState(host);
    if (used && hostState?.host?.capacity) {
      const explained = sumResources([
        hostState.host.allocated,
        hostState.getUsage(Date.now()).pending,
        this.getUnconfirmedResizeUsage(host),
      ]);
      const latest = subtractClamped(used, explained);
      this.samplesByHost.set(host, {
        latest,
        sustained: minResources(latest, this.samplesByHost.get(host)?.latest ?? ZERO_RESOURCES),
      });
    } else {
      this.samplesByHost.delete(host);
    }
    this.updateLedger(host);
  }

  /**
   * Blocks the old size of an in-place resize as soon as its hold ends, since two samples would take 20 s to show it.
   */
  onReservationChange(previous: Reservation | undefined, current: Reservation | undefined): void {
    const hold = previous ?? current;
    if (hold?.type !== "hold" || hold.intent !== "resize" || hold.vm === undefined) return;
    const server = this.servers.getServer(hold.vm);
    const host = this.ledger.getHost(hold.targetHost);
    // A mirrored host's allocation already includes both sizes.
    if (
      !previous &&
      server &&
      host &&
      !host.isMirrored &&
      server.host === host.name &&
      !this.resizesByVm.has(server.id)
    ) {
      if (server.status !== "VERIFY_RESIZE" || !isSameResources(server.flavor.size, hold.size))
        this.resizesByVm.set(server.id, {
          host: host.name,
          oldSize: server.flavor.size,
          recordedAt: performance.now(),
        });
    }
    const resize = this.resizesByVm.get(hold.vm);
    if (resize) this.updateLedger(resize.host);
  }

  /** Removes the resizes that have been confirmed or reverted, or that moved the VM to another host. */
  onServersChange(): void {
    for (const [vm, { host, recordedAt }] of this.resizesByVm) {
      const server = this.servers.getServer(vm);
      if (server?.host === host && (server.fetchedAt <= recordedAt || !isIdle(server))) continue;
      this.resizesByVm.delete(vm);
      this.updateLedger(host);
    }
  }

  /** Sums the old sizes of the unconfirmed resizes on `host` whose holds have ended. */
  private getUnconfirmedResizeUsage(host: string): Resources {
    const isUnheldOnHost = ([vm, resize]: [string, InPlaceResize]): boolean =>
      resize.host === host && !this.ledger.getHoldsByVm(vm).some(({ intent }) => intent === "resize");
    return sumResources([...this.resizesByVm].filter(isUnheldOnHost).map(([, { oldSize }]) => oldSize));
  }

  private updateLedger(host: string): void {
    const unexplained = addResources(
      this.samplesByHost.get(host)?.sustained ?? ZERO_RESOURCES,
      this.getUnconfirmedResizeUsage(host),
    );
    this.ledger.updateHostFacts(host, { unexplainedUsage: isZero(unexplained) ? undefined : unexplained });
  }
}
