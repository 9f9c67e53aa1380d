// Builds and drives commitments in a `TestCluster`.

import { Replica } from "#berth/app/replica.ts";
import { COMMITMENT } from "#berth/manifests/manifest-keys.ts";
import { listCommitments } from "#berth/reports/commitments.ts";
import { createStaticLeadership } from "#berth/store/leadership.ts";
import { MemoryStore } from "#berth/store/memory/store.ts";
import { runToCompletion } from "#berth/util/async/cooperative-tasks.ts";
import { OWNER_PROJECT, RESOURCE_GROUP } from "./manifests.js";
import { getEmptyPeer, silentLogger } from "./test-cluster.js";

/** `count` slots of size 4. */
export const buildSpec = (count, overrides) => ({
  project: OWNER_PROJECT,
  zone: "az-a",
  count,
  cpu: 4,
  memory: "16 GiB",
  resourceGroup: RESOURCE_GROUP,
  ...overrides,
});

export const buildPoolSpec = (size, overrides) => ({
  project: OWNER_PROJECT,
  zone: "az-a",
  flavors: ["g_*"],
  total: { cpu: size, memory: `${size * 4}Gi` },
  ...overrides,
});

export const buildCommitment = (name, spec) => ({
  ...COMMITMENT,
  metadata: { name },
  spec: JSON.parse(JSON.stringify(spec)),
});

/** Like `PUT /commitments/{name}`. */
export const bookCommitment = (cluster, request, name = "acme") =>
  cluster.clock.advanceUntilSettled(cluster.replica.commitments.book(name, request));

/** Like `kubectl apply`: it keeps the status, and does not wait. */
export function storeCommitment(store, name, spec) {
  const manifest = buildCommitment(name, spec);
  store.put({ ...manifest, ...store.list("Commitment").get(name), spec: manifest.spec });
}

export async function applyCommitment(cluster, spec, name = "acme") {
  storeCommitment(cluster.store, name, spec);
  await cluster.advanceSeconds(3);
}

export const getCommitments = ({ replica }) => runToCompletion(listCommitments(replica.getContext())).commitments;

/** For each commitment, its state and the number of its booked slots, such as "active 4". */
export const getStates = (cluster) =>
  Object.fromEntries(getCommitments(cluster).map(({ name, state, booked }) => [name, `${state} ${booked}`]));

export function countSlotsByHost(cluster, name) {
  const slots = cluster.getReservations("committed").filter(({ commitment }) => !name || commitment === name);
  return Object.fromEntries(
    Map.groupBy(slots, ({ targetHost }) => targetHost)
      .entries()
      .map(([host, { length }]) => [host, length]),
  );
}

const WRITE_METHODS = ["create", "patch", "remove"];

/** Replaces the cluster's replica with a new leader on the same store, without any shutdown. */
export async function restartReplica(cluster) {
  const { store, clock, replica } = cluster;
  replica.leadership.isLeader = false;
  for (const method of WRITE_METHODS) delete store[method];
  cluster.replica = new Replica({
    backend: { store, leadership: createStaticLeadership(true) },
    settings: replica.settings,
    clock,
    log: silentLogger,
    createOpenStack: () => replica.openstack,
  });
  await cluster.replica.start(getEmptyPeer);
}

/**
 * For each number of writes, from 0 to all that `startChange` causes: creates a cluster, crashes its replica when that many
 * are stored, and starts a new leader. Returns the distinct results of `describeState`, in that order.
 */
export async function crashAtEachWrite({ createCluster, startChange, describeState, onCrash, durationSeconds = 2 }) {
  const outcomes = new Map();
  for (let storedCount = 0, hasCrashed = true; hasCrashed; storedCount++) {
    const cluster = await createCluster();
    const { store } = cluster;
    let writeCount = 0;
    for (const method of WRITE_METHODS) {
      store[method] = async (...args) => {
        const writeNumber = ++writeCount;
        const result = writeNumber <= storedCount ? await MemoryStore.prototype[method].apply(store, args) : undefined;
        // The process does not see the response to the last write that is stored.
        return writeNumber < storedCount ? result : new Promise(() => {});
      };
    }
    Promise.resolve(startChange(cluster)).catch(() => {});
    await cluster.advanceSeconds(durationSeconds);
    hasCrashed = writeCount >= storedCount;
    await onCrash?.(cluster);
    await restartReplica(cluster);
    await cluster.advanceSeconds(5);
    const state = describeState(cluster);
    outcomes.set(JSON.stringify(state), state);
  }
  return [...outcomes.values()];
}
