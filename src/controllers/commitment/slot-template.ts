// Resolves a Commitment's spec into the fields that all of its slots share.

import { isDeepStrictEqual } from "node:util";
import type { Commitment, CommitmentShape, CommitmentSpec, ResolvedProject } from "../../domain/commitment.ts";
import type { Flavor, FlavorCatalog } from "../../domain/flavors.ts";
import { resolveFlavor } from "../../domain/flavors.ts";
import { getFoundValue } from "../../domain/openstack-cache.ts";
import type { CommittedSlot, OwnedSlot } from "../../domain/reservation.ts";
import { createSlotBase, getUnusableReason, hasEnded, isTentative } from "../../domain/reservation.ts";
import { isSameResources } from "../../domain/resources.ts";
import { validateZone } from "../../ledger/validate-zone.ts";
import { EMPTY_MAP } from "../../util/collections/maps.ts";
import { ClientError } from "../../util/errors.ts";
import { hasWildcard } from "../../util/glob.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import { quoteValue } from "../../util/text-format.ts";
import { toSizedVmFlavor } from "../slot/slot-vms.ts";
import type { CommitmentContext } from "./lookups.ts";
import { findFlavors, requireFlavors, resolveProject } from "./lookups.ts";

export interface ResolvedCommitment {
  readonly spec: CommitmentSpec;
  readonly project: ResolvedProject;
  /** For a pool, `size` is its total, and each slot gets its own `resourceGroup`. */
  readonly template: OwnedSlot;
}

/** A project that owns slots needs no lookup, so a contract can be extended while Keystone is down. */
function resolveOwner(
  { status }: Commitment,
  input: string,
  slots: readonly CommittedSlot[],
  context: CommitmentContext,
): ResolvedProject {
  const ownsSlots = (id: string): boolean => slots.some(({ project }) => project === id);
  const previous = status.project?.input === input && ownsSlots(status.project.id) ? status.project : undefined;
  if (!previous && !ownsSlots(input)) return resolveProject(input, context);
  const id = previous?.id ?? input;
  const match = previous?.name ? undefined : getFoundValue(context.lookups?.searchProjects(id))?.matches[0];
  return { input, id, name: previous?.name ?? (match?.id === id ? match.name : undefined) };
}

function matchesShape(slot: CommittedSlot, shape: CommitmentShape): boolean {
  if (shape.type === "pool") return isDeepStrictEqual(slot.flavorPatterns, shape.flavorPatterns);
  if (slot.flavorPatterns) return false;
  return shape.type === "flavor"
    ? slot.flavor === shape.flavor
    : slot.resourceGroup === shape.resourceGroup && isSameResources(slot.size, shape.size);
}

const SHAPE_DESCRIPTIONS = { flavor: "flavor", resources: "size or resourceGroup", pool: "flavors" };

/** Returns the fields of `spec` that differ from `slot`, among those that cannot change while a commitment has slots. */
const getConflictingFields = (slot: CommittedSlot, spec: CommitmentSpec, projectId: string): string[] => [
  ...(slot.project === projectId ? [] : ["project"]),
  ...(slot.zone === spec.zone ? [] : ["zone"]),
  ...(matchesShape(slot, spec.shape) ? [] : [SHAPE_DESCRIPTIONS[spec.shape.type]]),
  ...(slot.domainId === spec.domainId ? [] : ["domainID"]),
];

/** Throws unless each pattern matches one of Nova's flavors. */
export function resolvePoolFlavors(patterns: readonly string[], context: CommitmentContext): readonly Flavor[] {
  const findUnmatchedPattern = (catalog: FlavorCatalog): string | undefined =>
    patterns.find((pattern) => catalog.getMatchingFlavors([pattern]).length === 0);
  const catalog = requireFlavors("flavors", (cached) => findUnmatchedPattern(cached) === undefined, context);
  const pattern = findUnmatchedPattern(catalog);
  if (pattern === undefined) return catalog.getMatchingFlavors(patterns);
  throw new ClientError(
    `flavors: ${quoteValue(pattern)} matches none of Nova's flavors${formatSuggestion(pattern, catalog.byName.keys())}`,
  );
}

function validateResourceGroup(name: string, context: CommitmentContext): void {
  if (hasWildcard(name))
    throw new ClientError(
      `resourceGroup ${quoteValue(name)} cannot be a pattern; for a pool of several flavors, specify flavors and total`,
    );
  if (context.settings.resourceGroups.has(name)) return;
  const hasGroup = (catalog: FlavorCatalog): boolean => catalog.getGroup(name) !== undefined;
  const catalog = findFlavors(hasGroup, context);
  if (!catalog || hasGroup(catalog)) return;
  throw new ClientError(
    `resourceGroup ${quoteValue(name)} matches none of Nova's flavors${formatSuggestion(name, catalog.getGroupNames())}`,
  );
}

type SlotShape = Pick<CommittedSlot, "size" | "flavor" | "resourceGroup" | "flavorPatterns">;

/** `existingSlot` keeps its size, even if its flavor has since been changed or deleted. */
function resolveShape(
  shape: CommitmentShape,
  existingSlot: CommittedSlot | undefined,
  context: CommitmentContext,
): SlotShape {
  if (shape.type === "pool")
    return { size: shape.total, flavor: undefined, resourceGroup: undefined, flavorPatterns: shape.flavorPatterns };
  if (existingSlot) {
    const { size, flavor, resourceGroup } = existingSlot;
    return { size, flavor, resourceGroup, flavorPatterns: undefined };
  }
  if (shape.type === "resources") {
    validateResourceGroup(shape.resourceGroup, context);
    return { size: shape.size, flavor: undefined, resourceGroup: shape.resourceGroup, flavorPatterns: undefined };
  }
  const hasFlavor = ({ byName }: FlavorCatalog): boolean => byName.has(shape.flavor);
  const flavor = resolveFlavor(shape.flavor, requireFlavors(`flavor ${quoteValue(shape.flavor)}`, hasFlavor, context));
  return { ...toSizedVmFlavor(flavor), flavorPatterns: undefined };
}

/**
 * `slots` have the commitment's label. Throws a ClientError if `spec` cannot be booked however much capacity there is,
 * a ServiceUnavailableError if a lookup has failed, and a LookupPendingError if one is in progress.
 */
export function resolveCommitment(
  commitment: Commitment,
  spec: CommitmentSpec,
  slots: readonly CommittedSlot[],
  context: CommitmentContext,
): ResolvedCommitment {
  const { name, uid = `unstored-${name}` } = commitment;
  const project = resolveOwner(commitment, spec.project, slots, context);
  const bookedSlot = slots.find((slot) => slot.commitmentUid === uid && !isTentative(slot));
  const conflictingFields = bookedSlot ? getConflictingFields(bookedSlot, spec, project.id) : [];
  if (conflictingFields.length > 0)
    throw new ClientError(
      `commitment ${quoteValue(name)} exists with a different ${conflictingFields.join(" and ")}, which cannot be changed; end it first, or use another name`,
    );
  const existingSlot = slots.find((slot) => isSlotOfSpec(slot, spec, project.id) && !hasEnded(slot, context.now));
  if (!existingSlot) validateZone(spec.zone, context.ledger);
  const shape = resolveShape(spec.shape, existingSlot, context);
  const template: OwnedSlot = {
    ...createSlotBase("", spec.zone, undefined, shape.size, context.requestedAt),
    ...shape,
    type: "committed",
    invalidReason: undefined,
    start: spec.start,
    end: spec.end,
    project: project.id,
    domainId: spec.domainId,
    parentGeneration: undefined,
    observedGeneration: undefined,
    allocations: EMPTY_MAP,
    observedVmHosts: EMPTY_MAP,
    misplacedVms: [],
    commitment: name,
    commitmentUid: uid,
    maxPerHost: spec.maxPerHost,
    booking: undefined,
    amendment: undefined,
  };
  const unusableReason = shape.flavorPatterns ? undefined : getUnusableReason(template);
  if (unusableReason) throw new ClientError(`the requested slots would be unusable: ${unusableReason}`);
  return { spec, project, template };
}

export const isSlotOfSpec = (slot: CommittedSlot, spec: CommitmentSpec, projectId: string): boolean =>
  !slot.parseError && !slot.invalidReason && getConflictingFields(slot, spec, projectId).length === 0;
