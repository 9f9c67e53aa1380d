import type { Manifest } from "../../manifests/kinds.ts";
import { createStaticLeadership } from "../../store/leadership.ts";
import { MemoryStore } from "../../store/memory/store.ts";
import type { Clock } from "../../util/async/clock.ts";
import type { Backend } from "./backend.ts";

interface MemoryBackend extends Backend {
  readonly store: MemoryStore;
}

/** A single replica that persists nothing. Unless `isLeader` is true, it does not reconcile. */
export const createMemoryBackend = (manifests: Iterable<Manifest>, clock: Clock, isLeader = true): MemoryBackend => ({
  store: new MemoryStore(manifests, clock.now),
  leadership: createStaticLeadership(isLeader),
});
