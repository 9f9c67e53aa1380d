import t from "tap";
import { toSize } from "../support/manifests.js";
import { FAULTS } from "./faults.js";
import { runSimulation } from "./simulation.js";

const MIN_EVENT_COUNT = 20;
const SHARING_EVENTS = ["pool slot", "successor slot", "overflow"];

/** Guards against a run that passes only because it never exercises `eventNames`. */
function assertCoverage(t, eventCounts, eventNames) {
  for (const name of eventNames)
    t.ok(eventCounts[name] > MIN_EVENT_COUNT, `"${name}" occurred ${eventCounts[name]} times`);
}

t.test("one replica violates no invariant in 16,000 steps", async (t) => {
  const eventCounts = await runSimulation({ steps: 16_000, replicas: [1] });
  const intents = ["create", "live_migration", "resize", "evacuate"];
  assertCoverage(t, eventCounts, [...intents, "refused", "restart", "owner checked", ...SHARING_EVENTS]);
});

t.test("two and three replicas allocate no capacity twice in 24,000 steps", async (t) => {
  const eventCounts = await runSimulation({ steps: 24_000, replicas: [2, 3] });
  assertCoverage(t, eventCounts, [
    ...Object.keys(FAULTS),
    "restart",
    "check failed",
    "unpersisted",
    "slot checked",
    ...SHARING_EVENTS,
  ]);
});

/** Bugs that the oracle must detect. `injectBug` is applied to each `Replica`. */
const MUTATIONS = {
  "holds block no capacity": {
    replicaCount: 1,
    expectedMessage: /double allocation/,
    injectBug({ ledger }) {
      const setReservation = ledger.setReservation.bind(ledger);
      ledger.setReservation = (name, reservation) =>
        setReservation(name, reservation?.type === "hold" ? { ...reservation, size: toSize(0) } : reservation);
    },
  },
  "owners get no credit": {
    replicaCount: 1,
    expectedMessage: /owner refused/,
    injectBug({ ledger }) {
      ledger.getSlotHostsByProject = () => new Map();
    },
  },
  "holds are never deleted": {
    replicaCount: 1,
    expectedMessage: /not converged/,
    injectBug({ cache }) {
      const remove = cache.store.remove.bind(cache.store);
      cache.store.remove = async (kind, name, version) => name.startsWith("hold-") || remove(kind, name, version);
    },
  },
  "holds are not checked": {
    replicaCount: 3,
    expectedMessage: /double allocation|(anti-)?affinity violated/,
    injectBug({ holdWriter }) {
      const storeAndCheck = holdWriter.storeAndCheck.bind(holdWriter);
      holdWriter.storeAndCheck = (hold, _, timeoutMs) => storeAndCheck(hold, () => true, timeoutMs);
    },
  },
  "a deleted hold stops blocking before its Hypervisor is refreshed": {
    replicaCount: 3,
    expectedMessage: /double allocation/,
    injectBug({ cache }) {
      cache.store.refresh = async () => {};
    },
  },
};

for (const [name, { replicaCount, expectedMessage, injectBug }] of Object.entries(MUTATIONS)) {
  t.test(`the simulation fails if ${name}`, (t) =>
    t.rejects(runSimulation({ steps: 40_000, seed: 2, replicas: [replicaCount], injectBug }), {
      message: expectedMessage,
    }),
  );
}
