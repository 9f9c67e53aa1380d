import { EMPTY_MAP } from "../util/collections/maps.ts";
import { isSameResources, MIB, type Resources } from "./resources.ts";

/** Preserved verbatim, because a merge patch replaces the whole list, including other controllers' conditions. */
export interface Condition {
  readonly type: string;
  readonly status: string;
  readonly reason: string;
  readonly message: string;
  readonly lastTransitionTime: string;
}

/** What determines which of its project's committed slots a VM may use. */
export interface VmFlavor {
  readonly flavor: string | undefined;
  readonly resourceGroup: string | undefined;
}

/** A VM's share of a slot. */
export interface SlotAllocation {
  /** The size of the whole VM, even if that exceeds the slot. */
  readonly size: Resources;
  readonly createdAt: number;
  /** Recorded only if the VM made a committed slot overflow. */
  readonly vmFlavor?: VmFlavor;
}

export interface ReservationBase {
  readonly name: string;
  /** `metadata.uid` and `metadata.resourceVersion`. Both are `undefined` until the reservation is stored. */
  readonly uid: string | undefined;
  readonly version: string | undefined;
  readonly createdAt: number;
  /** Deleted, but kept by a finalizer. */
  readonly isDeleting: boolean;
  readonly zone: string | undefined;
  readonly size: Resources;
  /** `spec.targetHost`. */
  readonly targetHost: string | undefined;
  /** `status.host`. */
  readonly statusHost: string | undefined;
  readonly start: number | undefined;
  readonly end: number | undefined;
  readonly conditions: readonly Condition[];
  readonly resourceGroup: string | undefined;
  /** The first error from parsing the manifest. */
  readonly parseError: string | undefined;
}

interface SlotBase extends ReservationBase {
  /** The host that Berth chose for a slot without `targetHost`. It distinguishes Berth's choice from an operator's. */
  readonly chosenHost: string | undefined;
  /** For each evacuated VM, the dead hosts that still report it. */
  readonly staleHostsByVm: ReadonlyMap<string, readonly string[]>;
}

export interface CommittedSlot extends SlotBase {
  readonly type: "committed";
  /** Set if `spec.committedResourceReservation` is missing. */
  readonly invalidReason: "MissingSpec" | "UnexpectedType" | undefined;
  readonly project: string | undefined;
  readonly domainId: string | undefined;
  readonly flavor: string | undefined;
  readonly parentGeneration: number | undefined;
  readonly observedGeneration: number | undefined;
  /** The VMs in `spec`. */
  readonly allocations: ReadonlyMap<string, SlotAllocation>;
  /** The VMs in `status`, with their hosts. */
  readonly observedVmHosts: ReadonlyMap<string, string>;
  /** The VMs on other hosts that the slot is waiting to follow. Excludes VMs that stayed behind when the slot moved. */
  readonly misplacedVms: readonly string[];
  /** The name of the slot's commitment. */
  readonly commitment: string | undefined;
  /** The UID of the Commitment that owns the slot. Only the commitment controller ends such a slot. */
  readonly commitmentUid: string | undefined;
  /** Set for a slot of a pool. Flavors that match one of these globs may use it, regardless of `resourceGroup`. */
  readonly flavorPatterns: readonly string[] | undefined;
  /** The maximum number of slots of `commitment` on one host. */
  readonly maxPerHost: number | undefined;
  /** Stored format 2 only. The migration to a Commitment removes both. */
  readonly booking: Booking | undefined;
  readonly amendment: Amendment | undefined;
}

/** Identifies the slots that one request added to a commitment. It was committed if one of them has a status. */
export interface Booking {
  readonly id: string;
  readonly firstSlot: string;
}

/** An accepted change to the slot count and the dates of a commitment, which may not have reached all of its slots. */
export interface Amendment {
  readonly count: number;
  readonly start: number | undefined;
  readonly end: number | undefined;
}

export interface FailoverSlot extends SlotBase {
  readonly type: "failover";
  /** The VMs that may evacuate into it, with the hosts that they run on. */
  readonly protectedVmHosts: ReadonlyMap<string, string>;
  /** The VMs that were evacuated into the slot. */
  readonly evacuees: ReadonlyMap<string, SlotAllocation>;
  /** The slot's previous state, while its growth is not yet validated. Only the previous size gives credit. */
  readonly uncheckedGrowth: Pick<FailoverSlot, "size" | "evacuees"> | undefined;
  /** Whether Berth's failover planner created the slot. */
  readonly isPlanned: boolean;
  readonly changedAt: number | undefined;
  readonly acknowledgedAt: number | undefined;
}

export interface Hold extends ReservationBase {
  readonly type: "hold";
  /** `undefined` if `spec.inFlightReservation` is missing. */
  readonly vm: string | undefined;
  readonly project: string | undefined;
  readonly user: string | undefined;
  /** Recorded only if the project has committed slots. */
  readonly flavor: string | undefined;
  /** Not an `Intent`, because other controllers may write other values. */
  readonly intent: string | undefined;
  /** The slot that it draws on. */
  readonly slot: string | undefined;
  readonly serverGroup: string | undefined;
  readonly batch: string | undefined;
  /** The VM's hosts at the time when the hold was created. */
  readonly sourceHosts: readonly string[];
  /** The time of the response that created the hold. Renewing the hold does not change it. */
  readonly requestedAt: number | undefined;
}

/** A slot of a Commitment. */
export type OwnedSlot = CommittedSlot & { readonly commitmentUid: string };
export type Slot = CommittedSlot | FailoverSlot;
export type Reservation = Slot | Hold;
export type ReservationType = Reservation["type"];

export const RESERVATION_TYPES: readonly ReservationType[] = ["committed", "failover", "hold"];

export const getCondition = ({ conditions }: Pick<Reservation, "conditions">, type: string): Condition | undefined =>
  conditions.find((condition) => condition.type === type);

export const isConditionTrue = (reservation: Reservation, type: string): boolean =>
  getCondition(reservation, type)?.status === "True";

export const isBound = (slot: Slot): boolean =>
  slot.targetHost !== undefined &&
  slot.targetHost === slot.statusHost &&
  !slot.parseError &&
  isConditionTrue(slot, "Ready");

export const isOwnedSlot = (reservation: Reservation): reservation is OwnedSlot =>
  reservation.type === "committed" && reservation.commitmentUid !== undefined;

/** A Commitment's slot does not end by its own `end`, which is outdated while the Commitment is being extended. */
export const hasEnded = (reservation: Reservation, now: number): boolean =>
  reservation.end !== undefined && reservation.end <= now && !isOwnedSlot(reservation);

export const hasStarted = ({ start }: Pick<Reservation, "start">, now: number): boolean =>
  start === undefined || start <= now;

/** Returns one host for a hold, and up to two for a slot: a moving slot has both `targetHost` and `statusHost`. */
export function getHostNames({ type, targetHost, statusHost }: Reservation): string[] {
  if (targetHost === undefined) return statusHost === undefined ? [] : [statusHost];
  return statusHost === undefined || statusHost === targetHost || type === "hold"
    ? [targetHost]
    : [targetHost, statusHost];
}

/** Returns the VMs that have a share of `slot`. */
export const getSlotAllocations = (slot: Slot): ReadonlyMap<string, SlotAllocation> =>
  slot.type === "committed" ? slot.allocations : slot.evacuees;

/** Returns every VM that `slot` references. */
export const getVmIds = (slot: Slot): Set<string> =>
  new Set([
    ...getSlotAllocations(slot).keys(),
    ...(slot.type === "committed" ? slot.observedVmHosts : slot.protectedVmHosts).keys(),
  ]);

export const getCreationTime = (hold: Hold): number => hold.requestedAt ?? hold.createdAt;

/** A resize or rebuild can stay on its host, so a report of the VM on that host does not prove that it has finished. */
export const mayStayInPlace = ({ intent }: Hold): boolean => intent === "resize" || intent === "rebuild";

export const isMove = (hold: Hold): boolean =>
  mayStayInPlace(hold) || hold.intent === "live_migration" || hold.intent === "evacuate";

/** Whether two versions of a hold represent the same response to Nova. */
export const isSameAttempt = (a: Reservation | undefined, b: Reservation | undefined): boolean =>
  a?.type === "hold" &&
  b?.type === "hold" &&
  a.requestedAt === b.requestedAt &&
  a.vm === b.vm &&
  a.targetHost === b.targetHost &&
  a.intent === b.intent &&
  a.project === b.project &&
  a.slot === b.slot &&
  a.resourceGroup === b.resourceGroup &&
  a.flavor === b.flavor &&
  a.serverGroup === b.serverGroup &&
  a.batch === b.batch &&
  a.parseError === b.parseError &&
  a.sourceHosts.join() === b.sourceHosts.join() &&
  isSameResources(a.size, b.size);

/** Creates the common fields of a slot that is not yet stored. */
export const createSlotBase = (
  name: string,
  zone: string | undefined,
  targetHost: string | undefined,
  size: Resources,
  now: number,
): SlotBase => ({
  name,
  uid: undefined,
  version: undefined,
  createdAt: now,
  isDeleting: false,
  zone,
  size,
  targetHost,
  statusHost: undefined,
  start: undefined,
  end: undefined,
  conditions: [],
  resourceGroup: undefined,
  parseError: undefined,
  chosenHost: undefined,
  staleHostsByVm: EMPTY_MAP,
});

/** Creates a planner-owned failover slot that is not yet stored. */
export const createFailoverSlot = (...args: Parameters<typeof createSlotBase>): FailoverSlot => ({
  ...createSlotBase(...args),
  type: "failover",
  protectedVmHosts: EMPTY_MAP,
  evacuees: EMPTY_MAP,
  uncheckedGrowth: undefined,
  isPlanned: true,
  changedAt: undefined,
  acknowledgedAt: undefined,
});

/** No guest boots with less memory, so a smaller value indicates a missing unit. */
export const MIN_MEMORY_BYTES = 64 * MIB;

/** Returns why no VM could use the slot, naming the invalid field, or `undefined` if the slot is usable. */
export function getUnusableReason(slot: CommittedSlot): string | undefined {
  const { project, resourceGroup, size, start, end } = slot;
  if (!project) return "spec.committedResourceReservation.projectID is missing";
  if (!resourceGroup) return "spec.committedResourceReservation.resourceGroup is missing";
  // The remainder of a pool may lack a resource, because a VM draws on it together with other slots.
  if (slot.flavorPatterns) return undefined;
  if (size.cpu === 0) return "spec.resources.cpu is missing";
  if (size.memory < MIN_MEMORY_BYTES) return "spec.resources.memory is under 64Mi; without a unit it is bytes";
  return start !== undefined && end !== undefined && end <= start
    ? "spec.endTime is not after spec.startTime"
    : undefined;
}

/** Whether the slot belongs to a change of its commitment that may still be rolled back. It blocks, and gives no credit. */
export const isTentative = (slot: Slot): boolean =>
  slot.type === "committed" && (slot.commitmentUid ?? slot.booking) !== undefined && slot.statusHost === undefined;

export const RESERVATION_STATES = [
  "ready",
  "unbacked",
  "not_ready",
  "unplaced",
  "waiting",
  "landed",
  "ended",
  "invalid",
] as const;

export type ReservationState = (typeof RESERVATION_STATES)[number];
