// The Lease `berth`: its holder is the leader, and its annotations have each replica's address.
import { hash } from "node:crypto";
import { CoordinationV1Api, type V1Lease } from "@kubernetes/client-node";
import { SECOND } from "../../util/time.ts";
import type { Peer } from "../leadership.ts";
import { hasStatus, type KubeClient } from "./client.ts";

const LEASE_NAME = "berth";
const REQUEST_OPTIONS = { timeoutMs: 3 * SECOND };

export const LEADER_URL_ANNOTATION = "berth/url";
export const LEADER_CERTIFICATE_ANNOTATION = "berth/certificate";
export const REPLICA_ANNOTATION_PREFIX = "berth/replica-";

export type LeaseAnnotations = Readonly<Record<string, string | undefined>>;

/** The key depends only on `url`, so a replica that restarts at the same URL overwrites its previous entry. */
export const getReplicaKey = ({ url }: Peer): string => REPLICA_ANNOTATION_PREFIX + hash("sha256", url).slice(0, 16);

/** `at` only makes each heartbeat differ from the previous one. No replica compares it with its clock. */
export const serializeReplicaEntry = ({ url, certificate }: Peer): string =>
  JSON.stringify({ url, certificate, at: new Date() });

/** The stored form of `Peer`. */
interface PeerJson {
  readonly url?: string;
  readonly certificate?: string;
}

export function parseReplicaEntry(annotation: string): Peer | undefined {
  try {
    const { url, certificate } = JSON.parse(annotation) as PeerJson;
    return url && URL.canParse(url) ? { url, certificate } : undefined;
  } catch {
    return undefined;
  }
}

export function getLeader(lease: V1Lease | undefined): Peer | undefined {
  const { [LEADER_URL_ANNOTATION]: url, [LEADER_CERTIFICATE_ANNOTATION]: certificate } =
    lease?.metadata?.annotations ?? {};
  return url ? { url, certificate } : undefined;
}

/** An undefined value in `changes` removes that annotation. */
export const withAnnotations = (lease: V1Lease, changes: LeaseAnnotations): V1Lease => ({
  ...lease,
  metadata: {
    ...lease.metadata,
    annotations: { ...lease.metadata?.annotations, ...changes } as Record<string, string>,
  },
});

export class LeaseClient {
  private readonly client: KubeClient;
  private readonly namespace: string;

  constructor(client: KubeClient, namespace: string) {
    this.client = client;
    this.namespace = namespace;
  }

  /** If the Lease does not exist, resolves to a Lease without a holder. */
  get(): Promise<V1Lease> {
    const parameters = { name: LEASE_NAME, namespace: this.namespace };
    return this.client
      .request(CoordinationV1Api, (api) => api.readNamespacedLease(parameters), REQUEST_OPTIONS)
      .catch((error) => (hasStatus(error, 404) ? { metadata: { name: LEASE_NAME } } : Promise.reject(error)));
  }

  /** Rejects with status 409 if the Lease was modified after `body` was read. */
  put(body: V1Lease): Promise<V1Lease> {
    const parameters = { name: LEASE_NAME, namespace: this.namespace, body };
    const writeLease = (api: CoordinationV1Api): Promise<V1Lease> =>
      body.metadata?.resourceVersion ? api.replaceNamespacedLease(parameters) : api.createNamespacedLease(parameters);
    return this.client.request(CoordinationV1Api, writeLease, REQUEST_OPTIONS);
  }
}
