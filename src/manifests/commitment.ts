import type { Commitment, CommitmentSpec, CommitmentStatus } from "../domain/commitment.ts";
import { isCommitmentName } from "../domain/commitment.ts";
import type { Condition } from "../domain/reservation.ts";
import { ClientError, getErrorMessage } from "../util/errors.ts";
import type { JsonObject } from "../util/json.ts";
import { quoteValue } from "../util/text-format.ts";
import { parseCommitmentSpec, serializeCommitmentSpec } from "./commitment-spec.ts";
import { COMMITMENT } from "./manifest-keys.ts";
import { ManifestReader } from "./manifest-reader.ts";

function parseStatus(status: ManifestReader): CommitmentStatus {
  const project = status.readObject("project");
  const [input, id] = [project.readString("input"), project.readString("id")];
  return {
    observedGeneration: status.readInteger("observedGeneration"),
    admittedGeneration: status.readInteger("admittedGeneration"),
    state: status.readString("state"),
    booked: status.readInteger("booked"),
    backed: status.readInteger("backed"),
    used: status.readInteger("used"),
    project: input && id ? { input, id, name: project.readString("name") } : undefined,
    conditions: status.readObjects("conditions").map(({ raw }) => raw as unknown as Condition),
  };
}

function tryParseSpec(name: string, json: unknown): Pick<Commitment, "spec" | "parseError"> {
  try {
    validateCommitmentName(name);
    return { spec: parseCommitmentSpec(json), parseError: undefined };
  } catch (error) {
    return { spec: undefined, parseError: getErrorMessage(error) };
  }
}

export function validateCommitmentName(name: string): void {
  if (isCommitmentName(name)) return;
  throw new ClientError(
    `the commitment's name ${quoteValue(name)} must be a DNS label: at most 63 lowercase letters, digits and inner hyphens`,
  );
}

/** Never throws: a Commitment with an invalid name or spec has a `parseError`. An invalid status field reads as absent. */
export function parseCommitment(manifest: JsonObject): Commitment {
  const root = new ManifestReader(manifest);
  const metadata = root.readObject("metadata");
  const name = metadata.readString("name") ?? "";
  return {
    name,
    uid: metadata.readString("uid"),
    version: metadata.readString("resourceVersion"),
    generation: metadata.readInteger("generation") ?? 1,
    isDeleting: metadata.has("deletionTimestamp"),
    ...tryParseSpec(name, manifest.spec),
    status: parseStatus(root.readObject("status")),
  };
}

export const serializeCommitment = (name: string, spec: CommitmentSpec): JsonObject => ({
  ...COMMITMENT,
  metadata: { name },
  spec: serializeCommitmentSpec(spec),
});

export const serializeCommitmentStatus = (status: CommitmentStatus): JsonObject => ({
  state: status.state,
  booked: status.booked,
  backed: status.backed,
  used: status.used,
  observedGeneration: status.observedGeneration,
  admittedGeneration: status.admittedGeneration,
  project: status.project && { input: status.project.input, id: status.project.id, name: status.project.name },
  conditions: status.conditions,
});
