import type { VmFlavor } from "../domain/reservation.ts";
import {
  type Amendment,
  type Booking,
  type CommittedSlot,
  type Condition,
  type FailoverSlot,
  type Hold,
  RESERVATION_TYPES,
  type Reservation,
  type ReservationBase,
  type ReservationType,
  type SlotAllocation,
} from "../domain/reservation.ts";
import type { ResourceName, Resources } from "../domain/resources.ts";
import { EMPTY_MAP } from "../util/collections/maps.ts";
import type { JsonObject } from "../util/json.ts";
import { isObject } from "../util/json.ts";
import { ANNOTATIONS, COMMITMENT_LABEL, PLANNED_LABEL, STORED_TYPES } from "./manifest-keys.ts";
import { ManifestReader } from "./manifest-reader.ts";

/** Replaces a quantity that cannot be parsed. It exceeds the capacity of any host. */
const UNPARSED_AMOUNT = Number.MAX_SAFE_INTEGER;

interface ReservationReaders {
  readonly metadata: ManifestReader;
  readonly annotations: ManifestReader;
  readonly spec: ManifestReader;
  readonly section: ManifestReader;
  readonly statusSection: ManifestReader;
}

function readResources(resources: ManifestReader): Resources {
  const readAmount = (key: ResourceName): number =>
    resources.readQuantity(key) ?? (resources.has(key) ? UNPARSED_AMOUNT : 0);
  return { cpu: readAmount("cpu"), memory: readAmount("memory") };
}

function readAllocation(reader: ManifestReader, vm: string): SlotAllocation {
  const entry = reader.readObject(vm);
  return { size: readResources(entry.readObject("resources")), createdAt: entry.readTime("creationTimestamp") ?? 0 };
}

const readVmHosts = (section: ManifestReader): ReadonlyMap<string, string> =>
  section.readObject("allocations").readEntries((reader, vm) => reader.readHostName(vm));

const readListAnnotation = (annotations: ManifestReader, key: string): string[] =>
  annotations.readString(key)?.split(",") ?? [];

/** Returns `undefined` for a malformed annotation. That is safe, because ignoring one can only block more resources. */
function readJsonAnnotation<T>(
  annotations: ManifestReader,
  key: string,
  readValue: (reader: ManifestReader) => T,
): T | undefined {
  const text = annotations.readString(key);
  if (text === undefined) return undefined;
  try {
    const value: unknown = JSON.parse(text);
    const reader = new ManifestReader(isObject(value) ? value : {});
    const result = readValue(reader);
    return reader.errors.length > 0 ? undefined : result;
  } catch {
    return undefined;
  }
}

const readUncheckedGrowth = (reader: ManifestReader): FailoverSlot["uncheckedGrowth"] =>
  reader.has("resources")
    ? {
        size: readResources(reader.readObject("resources")),
        evacuees: reader.readObject("evacuees").readEntries(readAllocation),
      }
    : undefined;

const readStaleHosts = (annotations: ManifestReader): ReadonlyMap<string, string[]> =>
  readJsonAnnotation(annotations, ANNOTATIONS.staleHostsByVm, (annotation) =>
    annotation.readEntries((reader, vm) => reader.readStrings(vm)),
  ) ?? EMPTY_MAP;

type TypeSpecificFields<T extends Reservation> = Omit<T, keyof ReservationBase>;

function readBooking(reader: ManifestReader): Booking | undefined {
  const [id, firstSlot] = [reader.readString("id"), reader.readString("firstSlot")];
  return id && firstSlot ? { id, firstSlot } : undefined;
}

function readAmendment(reader: ManifestReader): Amendment | undefined {
  const count = reader.readInteger("count") ?? -1;
  return count < 0 ? undefined : { count, start: reader.readTime("startTime"), end: reader.readTime("endTime") };
}

function readCommittedAllocations(
  section: ManifestReader,
  annotations: ManifestReader,
): ReadonlyMap<string, SlotAllocation> {
  const vmFlavors = readJsonAnnotation(annotations, ANNOTATIONS.vmFlavors, (annotation) =>
    annotation.readEntries((reader, vm): VmFlavor => {
      const entry = reader.readObject(vm);
      return { flavor: entry.readString("flavor"), resourceGroup: entry.readString("resourceGroup") };
    }),
  );
  return section.readObject("allocations").readEntries((reader, vm) => {
    const [allocation, vmFlavor] = [readAllocation(reader, vm), vmFlavors?.get(vm)];
    return vmFlavor ? { ...allocation, vmFlavor } : allocation;
  });
}

function readCommittedFields({
  metadata,
  annotations,
  spec,
  section,
  statusSection,
}: ReservationReaders): TypeSpecificFields<CommittedSlot> {
  const hasSection = (type: ReservationType): boolean => spec.has(STORED_TYPES[type].section);
  const invalidReason = hasSection("failover") || hasSection("hold") ? "UnexpectedType" : "MissingSpec";
  return {
    type: "committed",
    invalidReason: hasSection("committed") ? undefined : invalidReason,
    project: section.readString("projectID"),
    domainId: section.readString("domainID"),
    flavor: section.readString("resourceName"),
    parentGeneration: section.readInteger("parentGeneration"),
    observedGeneration: statusSection.readInteger("observedParentGeneration"),
    allocations: readCommittedAllocations(section, annotations),
    observedVmHosts: readVmHosts(statusSection),
    commitment: metadata.readObject("labels").readString(COMMITMENT_LABEL),
    commitmentUid: annotations.readString(ANNOTATIONS.commitmentUid),
    flavorPatterns: readJsonAnnotation(annotations, ANNOTATIONS.flavorPatterns, (reader) =>
      reader.readStrings("patterns"),
    ),
    maxPerHost: annotations.readInteger(ANNOTATIONS.maxPerHost),
    booking: readJsonAnnotation(annotations, ANNOTATIONS.booking, readBooking),
    amendment: readJsonAnnotation(annotations, ANNOTATIONS.amendment, readAmendment),
    misplacedVms: readListAnnotation(annotations, ANNOTATIONS.misplacedVms),
    chosenHost: annotations.readString(ANNOTATIONS.chosenHost),
    staleHostsByVm: readStaleHosts(annotations),
  };
}

function readFailoverFields({
  metadata,
  annotations,
  statusSection,
}: ReservationReaders): TypeSpecificFields<FailoverSlot> {
  return {
    type: "failover",
    protectedVmHosts: readVmHosts(statusSection),
    evacuees:
      readJsonAnnotation(annotations, ANNOTATIONS.evacuees, (reader) => reader.readEntries(readAllocation)) ??
      EMPTY_MAP,
    uncheckedGrowth: readJsonAnnotation(annotations, ANNOTATIONS.uncheckedGrowth, readUncheckedGrowth),
    isPlanned: metadata.readObject("labels").readString(PLANNED_LABEL) === "true",
    changedAt: statusSection.readTime("lastChanged"),
    acknowledgedAt: statusSection.readTime("acknowledgedAt"),
    chosenHost: annotations.readString(ANNOTATIONS.chosenHost),
    staleHostsByVm: readStaleHosts(annotations),
  };
}

function readHoldFields({ annotations, section }: ReservationReaders): TypeSpecificFields<Hold> {
  return {
    type: "hold",
    vm: section.readString("vmID"),
    project: section.readString("projectID"),
    user: section.readString("userID"),
    flavor: annotations.readString(ANNOTATIONS.flavor),
    intent: section.readString("intent"),
    slot: annotations.readString(ANNOTATIONS.slot),
    serverGroup: annotations.readString(ANNOTATIONS.serverGroup),
    batch: annotations.readString(ANNOTATIONS.batch),
    sourceHosts: readListAnnotation(annotations, ANNOTATIONS.sourceHosts),
    requestedAt: annotations.readTime(ANNOTATIONS.requestedAt),
  };
}

const FIELD_READERS_BY_TYPE = { committed: readCommittedFields, failover: readFailoverFields, hold: readHoldFields };

export const parseReservationType = (storedType: unknown): ReservationType | undefined =>
  RESERVATION_TYPES.find((type) => STORED_TYPES[type].type === storedType);

/**
 * Never throws: a Reservation with an invalid field has a `parseError`, and still blocks resources. Returns `undefined`
 * for a Reservation of another scheduling domain.
 */
export function parseReservation(manifest: JsonObject): Reservation | undefined {
  const root = new ManifestReader(manifest);
  const [metadata, spec, status] = [root.readObject("metadata"), root.readObject("spec"), root.readObject("status")];
  if ((spec.readString("schedulingDomain") ?? "nova") !== "nova") return undefined;
  const parsedType = parseReservationType(spec.raw.type);
  if (!parsedType)
    spec.addValidationError("type", `one of ${RESERVATION_TYPES.map((type) => STORED_TYPES[type].type).join(", ")}`);
  const type = parsedType ?? "committed";
  const annotations = new ManifestReader(metadata.readObject("annotations").raw);
  const section = spec.readObject(STORED_TYPES[type].section);
  const typeSpecificFields = FIELD_READERS_BY_TYPE[type]({
    metadata,
    annotations,
    spec,
    section,
    statusSection: status.readObject(STORED_TYPES[type].section),
  });
  const baseFields: ReservationBase = {
    name: metadata.readString("name") ?? "",
    uid: metadata.readString("uid"),
    version: metadata.readString("resourceVersion"),
    createdAt: metadata.readTime("creationTimestamp") ?? 0,
    isDeleting: metadata.has("deletionTimestamp"),
    zone: spec.readString("availabilityZone"),
    size: readResources(spec.readObject("resources")),
    targetHost: spec.readHostName("targetHost"),
    statusHost: status.readHostName("host"),
    start: spec.readTime("startTime"),
    end: spec.readTime("endTime"),
    conditions: status.readObjects("conditions").map(({ raw }) => raw as unknown as Condition),
    resourceGroup:
      type === "hold" ? annotations.readString(ANNOTATIONS.resourceGroup) : section.readString("resourceGroup"),
    parseError: root.errors[0],
  };
  return Object.assign(baseFields, typeSpecificFields);
}
