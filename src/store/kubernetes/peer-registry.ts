import type { Peer } from "../leadership.ts";
import { type LeaseAnnotations, parseReplicaEntry, REPLICA_ANNOTATION_PREFIX } from "./lease.ts";

interface PeerEntry {
  readonly annotation: string;
  readonly peer: Peer | undefined;
  /** When this replica observed `annotation` change, on its monotonic clock. */
  readonly lastHeartbeatAt: number;
}

/** The replicas that are registered in the Lease's annotations, with the time of each one's last heartbeat. */
export class PeerRegistry {
  private entries = new Map<string, PeerEntry>();

  /** Ordered by most recent heartbeat first. */
  get peers(): Peer[] {
    return [...this.entries.values()]
      .sort((a, b) => b.lastHeartbeatAt - a.lastHeartbeatAt)
      .flatMap(({ peer }) => peer ?? []);
  }

  update(annotations: LeaseAnnotations, now: number): void {
    const previousEntries = this.entries;
    this.entries = new Map();
    for (const [key, annotation] of Object.entries(annotations)) {
      if (!key.startsWith(REPLICA_ANNOTATION_PREFIX) || annotation === undefined) continue;
      const previous = previousEntries.get(key);
      this.entries.set(
        key,
        previous?.annotation === annotation
          ? previous
          : { annotation, peer: parseReplicaEntry(annotation), lastHeartbeatAt: now },
      );
    }
  }

  /** Returns the annotation keys of the replicas whose last heartbeat was before `cutoffTime`. */
  getExpiredKeys(cutoffTime: number): string[] {
    return [...this.entries].filter(([, { lastHeartbeatAt }]) => lastHeartbeatAt < cutoffTime).map(([key]) => key);
  }
}
