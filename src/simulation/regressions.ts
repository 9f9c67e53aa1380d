// Finds the regressions of a simulated job: slots that become unbacked, and VMs that lose their protection.

import { UNPROTECTED_REASONS } from "../controllers/failover/coverage.ts";
import { getUnbackedReason } from "../ledger/reservation-state.ts";
import { forEachInTask, type Task } from "../util/async/cooperative-tasks.ts";
import type { Simulation } from "./simulation.ts";

/** A VM or a slot that blocks a job. `host` is its host before the job. */
export type Blocker = ({ readonly vm: string } | { readonly slot: string }) & {
  readonly host: string | undefined;
  readonly reason: string;
};

export function* findRegressions(baseline: Simulation, simulation: Simulation): Task<Blocker[]> {
  const [before, after] = [baseline.context, simulation.context];
  const regressions: Blocker[] = [];
  const changedHostReservations = [...simulation.changedHosts].flatMap((name) => [
    ...(after.ledger.getHostState(name)?.reservations.keys() ?? []),
  ]);
  yield* forEachInTask(new Set([...simulation.changedSlots, ...changedHostReservations]), (name) => {
    const [oldSlot, slot] = [before.ledger.getReservation(name), after.ledger.getReservation(name)];
    // The planner creates and deletes its slots as needed, so only the protection of their VMs is compared, below.
    if (
      !oldSlot ||
      oldSlot.type === "hold" ||
      (oldSlot.type === "failover" && oldSlot.isPlanned) ||
      !slot ||
      slot.type === "hold"
    )
      return;
    const reason = getUnbackedReason(slot, after);
    if (reason && !getUnbackedReason(oldSlot, before))
      regressions.push({ slot: name, host: oldSlot.targetHost, reason });
    if (oldSlot.type !== "failover" || slot.type !== "failover" || after.settings.failover.adopt) return;
    for (const [vm, host] of oldSlot.protectedVmHosts)
      if (!slot.protectedVmHosts.has(vm))
        regressions.push({ vm, host, reason: `it would run on the host of its failover slot ${name}` });
  });
  const alreadyUnprotected = new Set(baseline.unprotected.map(({ vm }) => vm));
  for (const { vm, reason } of simulation.unprotected)
    if (!alreadyUnprotected.has(vm))
      regressions.push({
        vm,
        host: before.ledger.getReportingHosts(vm)[0],
        reason: `it would lose its protection: ${UNPROTECTED_REASONS[reason]}`,
      });
  return regressions;
}
