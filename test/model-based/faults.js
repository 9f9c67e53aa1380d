export const MAX_HYPERVISOR_WATCH_LAG_MS = 25_000;
const MAX_RESERVATION_WATCH_LAG_MS = 2500;

const createWatchLagFault = (kind, maxLagMs) => (replica, random) => {
  const watch = replica.connection.watches[kind];
  watch.maxLagMs = random.nextInteger(maxLagMs);
  return () => Object.assign(watch, { maxLagMs: 0 });
};

/** Each function injects a fault into a `SimulatedProcess`, and returns a function that ends it. Faults may overlap. */
export const FAULTS = {
  "Reservation watch lag": createWatchLagFault("Reservation", MAX_RESERVATION_WATCH_LAG_MS),
  "Hypervisor watch lag": createWatchLagFault("Hypervisor", MAX_HYPERVISOR_WATCH_LAG_MS),
  "Commitment watch lag": createWatchLagFault("Commitment", MAX_HYPERVISOR_WATCH_LAG_MS),
  "API server latency"({ connection }, random) {
    connection.extraLatencyMs = random.pickItem([300, 300, 1500, 5000]);
    return () => Object.assign(connection, { extraLatencyMs: 0 });
  },
  "partition from peers"(replica) {
    replica.isIsolated = true;
    return () => Object.assign(replica, { isIsolated: false });
  },
  "partition from the API server"({ connection }) {
    connection.cut();
    return () => Object.assign(connection, { isCut: false });
  },
  "process stall"({ clock }) {
    clock.stall();
    return () => clock.resume();
  },
  // The offset stays well below `holds.ttl`, because the guarantee does not cover a step past a hold's end time.
  "wall clock step"({ clock }, random) {
    clock.offsetMs = random.nextInteger(120_000) - 60_000;
    return () => Object.assign(clock, { offsetMs: 0 });
  },
};
