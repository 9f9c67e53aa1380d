// Computes how a commitment's slots must change to match its spec, and whether that fits.

import { formatResources } from "../../domain/format-resources.ts";
import type { CommittedSlot, OwnedSlot } from "../../domain/reservation.ts";
import { isTentative } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import {
  fitsWithin,
  isZero,
  minResources,
  scaleResources,
  subtractResources,
  ZERO_RESOURCES,
} from "../../domain/resources.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { forkContext } from "../../ledger/scheduling-context.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { forEachInTask, mapInTask } from "../../util/async/cooperative-tasks.ts";
import { formatList } from "../../util/text-format.ts";
import { bindSlot } from "../slot/select-host.ts";
import type { CommitmentContext } from "./lookups.ts";
import { SlotPlacer } from "./placement.ts";
import { placePool } from "./pool-placement.ts";
import { selectSlots } from "./select-slots.ts";
import type { ResolvedCommitment } from "./slot-template.ts";
import { resolvePoolFlavors } from "./slot-template.ts";

export interface SlotUpdate {
  readonly before: CommittedSlot;
  /** `before` with the dates, `maxPerHost` and size of the spec. It is `before` itself if nothing differs. */
  readonly after: CommittedSlot;
}

export interface CommitmentChange {
  readonly resolved: ResolvedCommitment;
  readonly keptSlots: readonly SlotUpdate[];
  readonly droppedSlots: readonly CommittedSlot[];
  /** As many of the missing slots as fit. They have a `targetHost` and no status. */
  readonly addedSlots: readonly OwnedSlot[];
  /** Set if the change does not fit as a whole. */
  readonly shortage: Shortage | undefined;
  /** Its ledger has the kept and the added slots as they will be, and the dropped slots as they are. */
  readonly context: CommitmentContext;
}

export interface Shortage {
  /** The number of slots that would fit, including the existing ones. */
  readonly fittingCount: number;
  readonly message: string;
}

function applyTerms(slot: CommittedSlot, terms: Partial<CommittedSlot>): CommittedSlot {
  const isUnchanged = Object.entries(terms).every(([key, value]) => slot[key as keyof CommittedSlot] === value);
  return isUnchanged ? slot : { ...slot, ...terms };
}

const hasSameDates = ({ before, after }: SlotUpdate): boolean =>
  before.start === after.start && before.end === after.end;

/**
 * Returns the hosts that `updates` would oversubscribe. With new dates, a slot may overlap a predecessor or a successor
 * whose capacity it shares.
 */
export function* findOverlapHosts(
  updates: readonly SlotUpdate[],
  droppedSlots: readonly CommittedSlot[],
  context: SchedulingContext,
): Task<Set<string | undefined>> {
  const { ledger, now } = context;
  const datedUpdates = updates.filter((update) => !hasSameDates(update));
  const overlapHosts = new Set<string | undefined>();
  if (ledger.getCommitmentNamesByProject(datedUpdates[0]?.before.project).length < 2) return overlapHosts;
  const [ledgerBefore, ledgerAfter] = [ledger.fork(), ledger.fork()];
  yield* forEachInTask(droppedSlots, ({ name }) => {
    for (const fork of [ledgerBefore, ledgerAfter]) fork.setReservation(name, undefined);
  });
  yield* forEachInTask(updates, ({ after }) => ledgerAfter.setReservation(after.name, after));
  for (const host of new Set(datedUpdates.map(({ after }) => after.targetHost))) {
    const [freeBefore, freeAfter] = [
      ledgerBefore.getHostUsage(host, now).free,
      ledgerAfter.getHostUsage(host, now).free,
    ];
    if (!fitsWithin(minResources(freeBefore, ZERO_RESOURCES), freeAfter)) overlapHosts.add(host);
    yield;
  }
  return overlapHosts;
}

function describeShortage(resolved: ResolvedCommitment, fittingCount: number, missing: Resources): string {
  const { zone, shape, maxPerHost } = resolved.spec;
  const limitText = maxPerHost === undefined ? "" : ` with at most ${maxPerHost} on a host`;
  if (shape.type !== "pool") return `${zone} has room for ${fittingCount} of the ${shape.count} slots${limitText}`;
  const fittingText = formatResources(subtractResources(shape.total, missing));
  return `${zone} has room for ${fittingText} of the pool's ${formatResources(shape.total)}${limitText}, on the hosts that suit all of its flavors`;
}

/** `slots` are the commitment's existing slots. With `isAdmitted`, the dates have been validated already. */
export function* planChange(
  resolved: ResolvedCommitment,
  slots: readonly CommittedSlot[],
  isAdmitted: boolean,
  liveContext: CommitmentContext,
): Task<CommitmentChange> {
  const { spec, template } = resolved;
  const { start, end, maxPerHost, commitmentUid } = template;
  const selection = yield* selectSlots(slots, resolved, liveContext);
  const { droppedSlots } = selection;
  const keptSlots = yield* mapInTask(selection.keptSizes, ([before, size]) => ({
    before,
    after: applyTerms(before, { start, end, maxPerHost, commitmentUid, size }),
  }));
  const overlapHosts = isAdmitted ? new Set() : yield* findOverlapHosts(keptSlots, droppedSlots, liveContext);
  const context = forkContext(liveContext);
  const change = { resolved, keptSlots, droppedSlots, addedSlots: [], context };
  if (overlapHosts.size > 0) {
    const fittingCount = keptSlots.filter(({ after }) => !overlapHosts.has(after.targetHost)).length;
    const message = `with these dates it would overlap another commitment of its project, and ${formatList([...overlapHosts])} cannot back both`;
    return { ...change, shortage: { fittingCount, message } };
  }
  yield* forEachInTask(keptSlots, ({ after }) =>
    context.ledger.setReservation(
      after.name,
      isTentative(after) ? bindSlot(after, after.targetHost ?? "", context.now) : after,
    ),
  );
  if (isZero(selection.missing)) return { ...change, shortage: undefined };
  const placer = new SlotPlacer([...selection.keptSizes.keys()], context);
  let { missing } = selection;
  if (spec.shape.type === "pool") {
    missing = yield* placePool(placer, template, missing, resolvePoolFlavors(spec.shape.flavorPatterns, context));
  } else {
    const placedCount = yield* placer.place(template, spec.shape.count - keptSlots.length);
    missing = subtractResources(missing, scaleResources(template.size, placedCount));
  }
  const fittingCount = keptSlots.length + placer.slots.length;
  const shortage = isZero(missing)
    ? undefined
    : { fittingCount, message: describeShortage(resolved, fittingCount, missing) };
  return { ...change, addedSlots: placer.slots, shortage };
}

/** Whether the slots already match the spec. */
export const isComplete = ({ keptSlots, droppedSlots, addedSlots, shortage }: CommitmentChange): boolean =>
  !shortage &&
  droppedSlots.length + addedSlots.length === 0 &&
  keptSlots.every(({ before, after }) => before === after && !isTentative(before));

export const formatShortage = ({ message }: Shortage): string => `It does not fit: ${message}.`;
