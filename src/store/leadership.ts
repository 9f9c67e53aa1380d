/** The address of a replica. */
export interface Peer {
  readonly url: string;
  /** The replica's TLS certificate, as PEM. */
  readonly certificate: string | undefined;
}

/**
 * Leader election and peer discovery. `leader` and `followers` keep their last values while the Lease is unreadable.
 */
export interface Leadership {
  readonly isLeader: boolean;
  /** Whether the replicas elect a leader. False for static leadership. */
  readonly isElection: boolean;
  /** The current leader, unless that is this replica. */
  readonly leader: Peer | undefined;
  /** The other replicas, without the leader, ordered by most recent heartbeat first. */
  readonly followers: readonly Peer[];
  /** Resolves after the first election attempt. `onChange` is called whenever `isLeader` may have changed. */
  start(getSelf: () => Peer, onChange: () => void): Promise<void>;
  /** Releases the leadership, so that another replica can take over at once. */
  stop(): Promise<void>;
}

/** For a replica that has no peers, or does not take part in their election. */
export const createStaticLeadership = (isLeader: boolean): Leadership => ({
  isLeader,
  isElection: false,
  leader: undefined,
  followers: [],
  start: async (_, onChange) => onChange(),
  stop: async () => {},
});
