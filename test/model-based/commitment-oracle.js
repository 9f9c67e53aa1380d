// The oracle's arithmetic for slots that share capacity, and its check of Commitments. All sizes are in cores.
import assert from "node:assert/strict";
import { CORE } from "#berth/domain/resources.ts";

export const sumBy = (items, getValue) => Iterator.from(items).reduce((total, item) => total + getValue(item), 0);
export const getCores = ({ size }) => size.cpu / CORE;

/** The simulation's only pattern is `g_*`, and all of its flavors are in one resource group. */
export const matchesFlavor = ({ flavorPatterns }, flavor) => !flavorPatterns || flavor.startsWith("g_");

/** The most that one project's `slots` need at any one time. Pools and other slots are separate owners. */
export function getPeakCores(slots) {
  const getStart = (slot) => Math.max(slot.start ?? 0, slot.createdAt);
  const getCoresAt = (group, time) =>
    sumBy(group, (slot) => (getStart(slot) <= time && time < (slot.end ?? Infinity) ? getCores(slot) : 0));
  const ownedSlots = slots.filter(({ commitmentUid }) => commitmentUid);
  const peaks = Map.groupBy(ownedSlots, ({ flavorPatterns }) => Boolean(flavorPatterns))
    .values()
    .map((group) => Math.max(...group.map((slot) => getCoresAt(group, getStart(slot)))));
  return sumBy(peaks, (peak) => peak) + sumBy(slots, getCores) - sumBy(ownedSlots, getCores);
}

/** Checks that the slots match the Commitments, after all operations have ended. */
export function checkCommitments(manifestsByName, reservations, now) {
  const slotsByName = Map.groupBy(
    reservations.filter(({ commitment }) => commitment),
    ({ commitment }) => commitment,
  );
  for (const name of slotsByName.keys())
    assert.ok(manifestsByName.has(name), `not converged: deleted commitment ${name} has slots`);
  for (const [name, { metadata, spec, status }] of manifestsByName) {
    const slots = slotsByName.get(name) ?? [];
    const check = (condition, problem) => assert.ok(condition, `not converged: commitment ${name} ${problem}`);
    check(status?.observedGeneration === metadata.generation, "has a generation that was not observed");
    check(status.booked === slots.length, `has ${slots.length} slots, and its status says ${status.booked}`);
    check(
      slots.every((slot) => slot.commitmentUid === metadata.uid && slot.statusHost && !(slot.end <= now)),
      "has a slot that is tentative, has ended or is not its own",
    );
    const hasEnded = Date.parse(spec.end) <= now;
    const isBooked = status.conditions.some((condition) => condition.type === "Booked" && condition.status === "True");
    if (!isBooked) continue;
    const expectedCores = hasEnded ? 0 : (spec.total?.cpu ?? spec.count * spec.cpu);
    check(sumBy(slots, getCores) === expectedCores, `has ${sumBy(slots, getCores)} of ${expectedCores} cores`);
    for (const [host, { length }] of Map.groupBy(slots, ({ targetHost }) => targetHost))
      check(length <= (spec.maxPerHost ?? Infinity), `has ${length} slots on ${host}`);
  }
}
