import { toAmount } from "../api/amount.ts";
import type { ApplyReport, BookingReport, CommitmentList, CommitmentReport } from "../api/job-schemas.ts";
import { formatShortage } from "../controllers/commitment/change.ts";
import { isGrowthSlot } from "../controllers/commitment/growth-slot.ts";
import { deriveSpec, findCommitment } from "../controllers/commitment/migration.ts";
import type { Commitment, CommitmentSpec } from "../domain/commitment.ts";
import { createCommitment, EMPTY_COMMITMENT_STATUS } from "../domain/commitment.ts";
import { getFoundValue } from "../domain/openstack-cache.ts";
import type { CommittedSlot } from "../domain/reservation.ts";
import { isOwnedSlot } from "../domain/reservation.ts";
import { compareResources, fitsWithin, sumResources, ZERO_RESOURCES } from "../domain/resources.ts";
import type { CommitmentUsage } from "../ledger/commitment-usage.ts";
import { computeCommitmentUsage, getBookedSlots, getCommitmentState } from "../ledger/commitment-usage.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { serializeCommitmentSpec } from "../manifests/commitment-spec.ts";
import type { BookingResult } from "../services/commitments/commitment-service.ts";
import type { Preview } from "../services/commitments/preview.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { compareNatural, formatList } from "../util/text-format.ts";
import { toOptionalTimestamp } from "../util/time.ts";

type SlotDescription = Pick<CommittedSlot, "size" | "resourceGroup">;

/** `slot` is an example of the commitment's slots. A pool reports its largest. */
function toCommitmentReport(
  commitment: Commitment,
  slot: SlotDescription | undefined,
  usage: CommitmentUsage,
  now: number,
): CommitmentReport {
  const { name, spec, status } = commitment;
  const shape = spec?.shape;
  const project = status.project?.input === spec?.project ? status.project : undefined;
  const explicitShape = shape?.type === "resources" ? shape : undefined;
  return {
    name,
    ...getCommitmentState(commitment, usage, now),
    project: project?.id ?? spec?.project ?? status.project?.id ?? "",
    projectName: project?.name,
    zone: spec?.zone,
    flavor: shape?.type === "flavor" ? shape.flavor : undefined,
    resourceGroup: shape?.type === "pool" ? undefined : (explicitShape ?? slot)?.resourceGroup,
    flavors: shape?.type === "pool" ? [...shape.flavorPatterns] : undefined,
    total: shape?.type === "pool" ? toAmount(shape.total) : undefined,
    count: shape?.type === "pool" ? undefined : shape?.count,
    size: toAmount((explicitShape ?? slot)?.size ?? ZERO_RESOURCES),
    maxPerHost: spec?.maxPerHost,
    booked: usage.bookedCount,
    backed: usage.backedCount,
    used: usage.usedCount,
    start: toOptionalTimestamp(spec?.start),
    end: toOptionalTimestamp(spec?.end),
  };
}

const findLargestSlot = (slots: readonly CommittedSlot[]): CommittedSlot | undefined =>
  slots.reduce<CommittedSlot | undefined>(
    (largest, slot) => (largest && compareResources(largest.size, slot.size) >= 0 ? largest : slot),
    undefined,
  );

/** Slots that differ too much for one Commitment are described by the first of them. */
function findListedCommitment(name: string, context: SchedulingContext): Commitment | undefined {
  const commitment = findCommitment(name, context);
  const slots = commitment ? [] : getBookedSlots(name, context).filter((slot) => !isOwnedSlot(slot));
  const spec = deriveSpec(slots.slice(0, 1), context.now);
  return commitment ?? (spec && createCommitment(name, spec));
}

export interface CommitmentSummary {
  readonly report: CommitmentReport;
  readonly usage: CommitmentUsage;
}

function* summarizeCommitment(commitment: Commitment, context: SchedulingContext): Task<CommitmentSummary> {
  const usage = yield* computeCommitmentUsage(commitment.name, context);
  const slot = findLargestSlot(context.ledger.getSlotsByCommitment(commitment.name));
  return { report: toCommitmentReport(commitment, slot, usage, context.now), usage };
}

/** A commitment that has ended stays in the list, with no slots, until it is deleted. */
export function* summarizeCommitments(context: SchedulingContext): Task<CommitmentSummary[]> {
  const summaries: CommitmentSummary[] = [];
  for (const name of context.ledger.getCommitmentNames().sort(compareNatural)) {
    const commitment = findListedCommitment(name, context);
    if (commitment) summaries.push(yield* summarizeCommitment(commitment, context));
    yield;
  }
  return summaries;
}

export function* listCommitments(context: SchedulingContext): Task<CommitmentList> {
  return { commitments: (yield* summarizeCommitments(context)).map(({ report }) => report) };
}

const getPlannedSlots = ({ change }: Preview): CommittedSlot[] =>
  change ? [...change.keptSlots.map(({ after }) => after), ...change.addedSlots] : [];

function getNotes(preview: Preview): string[] {
  const { project, spec, change } = preview;
  const notes: string[] = [];
  if (change && project.name === undefined) {
    const { servers } = change.context;
    const [firstServer] = servers?.getProjectServers(project.id) ?? [];
    const hasNoServer = servers?.isComplete && !firstServer;
    notes.push(
      `Keystone has not confirmed project ${project.id}, so that text is taken as its ID.${hasNoServer ? " Nova has no VM of that project." : ""}`,
    );
  }
  if (change && spec.shape.type === "pool") {
    const slotsByHost = Map.groupBy(getPlannedSlots(preview), ({ targetHost }) => targetHost);
    const hostTotals = [...slotsByHost.values()].map((slots) => sumResources(slots.map(({ size }) => size)));
    const flavors =
      getFoundValue(change.context.lookups?.getFlavors())?.getMatchingFlavors(spec.shape.flavorPatterns) ?? [];
    const uncoveredFlavors = flavors.filter(({ size }) => !hostTotals.some((total) => fitsWithin(size, total)));
    if (uncoveredFlavors.length > 0 && hostTotals.length > 0)
      notes.push(
        `No host has enough of the pool for a whole VM of ${formatList(uncoveredFlavors, 5, ({ name }) => name)}.`,
      );
  }
  return notes;
}

/** Reports the commitment as it would be. Its `backed` and `used` are as they are now. */
function* reportPreview(name: string, preview: Preview, context: SchedulingContext): Task<CommitmentReport> {
  const { spec, project, change } = preview;
  const usage = yield* computeCommitmentUsage(name, context);
  const slots = getPlannedSlots(preview);
  const bookedCount = change?.shortage ? usage.bookedCount : slots.filter((slot) => !isGrowthSlot(slot)).length;
  const commitment = {
    ...createCommitment(name, spec),
    status: { ...EMPTY_COMMITMENT_STATUS, project: { ...project, input: spec.project } },
  };
  const report = toCommitmentReport(
    commitment,
    findLargestSlot(slots),
    { ...usage, bookedCount, backedCount: bookedCount },
    context.now,
  );
  const shortageState = change?.shortage && {
    state: bookedCount > 0 ? ("degraded" as const) : ("pending" as const),
    reason: formatShortage(change.shortage),
  };
  return { ...report, backed: usage.backedCount, ...shortageState };
}

function* reportOutcome(
  name: string,
  preview: Preview,
  isDryRun: boolean,
  context: SchedulingContext,
): Task<CommitmentReport> {
  const commitment = isDryRun ? undefined : context.ledger.getCommitment(name);
  return commitment
    ? (yield* summarizeCommitment(commitment, context)).report
    : yield* reportPreview(name, preview, context);
}

export function* reportBooking(
  name: string,
  { preview, addedSlots, droppedCount }: BookingResult,
  isDryRun: boolean,
  context: SchedulingContext,
): Task<BookingReport> {
  const slotsByHost = Map.groupBy(addedSlots, ({ targetHost = "" }) => targetHost);
  return {
    ...(yield* reportOutcome(name, preview, isDryRun, context)),
    dryRun: isDryRun,
    added: [...slotsByHost]
      .sort(([a], [b]) => compareNatural(a, b))
      .map(([host, { length }]) => ({ host, slots: length })),
    dropped: droppedCount,
    notes: getNotes(preview),
  };
}

function diffSpecs(
  before: CommitmentSpec | undefined,
  after: CommitmentSpec,
): ApplyReport["commitments"][number]["changes"] {
  const [beforeJson, afterJson] = [before ? serializeCommitmentSpec(before) : {}, serializeCommitmentSpec(after)];
  const formatValue = (value: unknown): string | undefined =>
    typeof value === "string" ? value : JSON.stringify(value);
  return Object.keys({ ...afterJson, ...beforeJson })
    .map((field) => ({ field, from: formatValue(beforeJson[field]), to: formatValue(afterJson[field]) }))
    .filter(({ from, to }) => from !== to);
}

export function* reportApply(
  previews: ReadonlyMap<string, Preview>,
  isDryRun: boolean,
  context: SchedulingContext,
): Task<ApplyReport> {
  const commitments: ApplyReport["commitments"] = [];
  for (const [name, preview] of previews) {
    const changes = diffSpecs(preview.before?.spec, preview.spec);
    const action = !preview.before ? "created" : changes.length > 0 ? "changed" : "unchanged";
    commitments.push({
      ...(yield* reportOutcome(name, preview, isDryRun, context)),
      action,
      changes,
      notes: getNotes(preview),
    });
  }
  return { dryRun: isDryRun, commitments };
}
