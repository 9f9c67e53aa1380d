// Turns the bodies of requests into complete specs.
import type { ApplyRequest, CommitmentRequest } from "../../api/request-schemas.ts";
import type { CommitmentSpec } from "../../domain/commitment.ts";
import { hasExpired } from "../../domain/commitment.ts";
import { parseCommitment } from "../../manifests/commitment.ts";
import {
  detectShapeType,
  parseCommitmentSpec,
  SHAPE_FIELDS,
  serializeCommitmentSpec,
} from "../../manifests/commitment-spec.ts";
import { ClientError } from "../../util/errors.ts";
import { applyMergePatch } from "../../util/merge-patch.ts";
import { quoteValue } from "../../util/text-format.ts";
import { toOptionalTimestamp } from "../../util/time.ts";

const isBlank = (value: unknown): boolean => typeof value === "string" && value.trim() === "";

/** Fields that `request` omits keep their values from `existingSpec`, and null removes an optional one. */
export function mergeCommitmentRequest(
  request: CommitmentRequest,
  existingSpec: CommitmentSpec | undefined,
  now: number,
): CommitmentSpec {
  const patch = Object.fromEntries(
    Object.entries(request).filter(([field, value]) => field === "start" || field === "end" || !isBlank(value)),
  );
  const shapeType = detectShapeType(patch);
  // A complete request for the name of an ended commitment is a new contract, and inherits nothing.
  const isComplete = patch.project !== undefined && patch.zone !== undefined && shapeType !== undefined;
  const baseSpec = isComplete && hasExpired(existingSpec, now) ? undefined : existingSpec;
  const base = baseSpec ? serializeCommitmentSpec(baseSpec) : {};
  if (baseSpec && shapeType && shapeType !== baseSpec.shape.type) {
    const keptFields: readonly string[] = SHAPE_FIELDS[shapeType];
    for (const field of SHAPE_FIELDS[baseSpec.shape.type]) if (!keptFields.includes(field)) base[field] = undefined;
  }
  const spec = parseCommitmentSpec(applyMergePatch(base, patch));
  if (hasExpired(spec, now)) throw new ClientError(`end (${toOptionalTimestamp(spec.end)}) is in the past`);
  return spec;
}

/** Throws a ClientError that names the first invalid commitment. */
export function parseApplyRequest({ commitments }: ApplyRequest): Map<string, CommitmentSpec> {
  const specsByName = new Map<string, CommitmentSpec>();
  for (const { name, spec: json } of commitments) {
    const { spec, parseError } = parseCommitment({ metadata: { name }, spec: json });
    if (!spec) throw new ClientError(`Commitment ${quoteValue(name)}: ${parseError}`);
    if (specsByName.has(name)) throw new ClientError(`Commitment ${name} is defined twice`);
    specsByName.set(name, spec);
  }
  return specsByName;
}
