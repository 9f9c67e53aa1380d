// Reads the manifests in users' files and directories.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { ClientError } from "../util/errors.ts";
import { readDocuments } from "../util/files.ts";
import type { JsonObject } from "../util/json.ts";
import { isObject } from "../util/json.ts";
import { quoteValue } from "../util/text-format.ts";
import type { Kind, Manifest } from "./kinds.ts";
import { ALL_KINDS, KINDS } from "./kinds.ts";

const isDirectory = (path: string): boolean => statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;

/** Returns `path` itself, or for a directory all YAML and JSON files below it that are not hidden. */
function listManifestFiles(path: string): string[] {
  if (path === "-" || !isDirectory(path)) return [path];
  return readdirSync(path)
    .filter((name) => !name.startsWith("."))
    .sort()
    .map((name) => join(path, name))
    .filter((entry) => isDirectory(entry) || /\.(ya?ml|json)$/i.test(entry))
    .flatMap(listManifestFiles);
}

function* extractManifests(document: unknown, file: string): Generator<JsonObject> {
  if (Array.isArray(document)) {
    for (const item of document) yield* extractManifests(item, file);
  } else if (!isObject(document) || typeof document.kind !== "string") {
    throw new ClientError(`${file}: a document has no kind; each must be a manifest or a list of manifests`);
  } else if (!/^[a-z][a-z0-9-]*$/i.test(document.kind)) {
    // Unknown kinds are skipped silently, so a malformed kind must be an error.
    throw new ClientError(
      `${file}: kind ${quoteValue(document.kind)} is invalid: it must be letters, digits and hyphens, such as "Reservation"`,
    );
  } else if (document.kind.endsWith("List") && "items" in document) {
    yield* extractManifests(document.items ?? [], file);
  } else {
    yield document;
  }
}

/** Other API groups also define a kind named Reservation, so the group must match if `apiVersion` has one. */
const matchesKind = ({ kind, apiVersion }: JsonObject, expected: { kind: string; apiVersion: string }): boolean =>
  String(kind).toLowerCase().replace(/s$/, "") === expected.kind.toLowerCase() &&
  (typeof apiVersion !== "string" ||
    !apiVersion.includes("/") ||
    apiVersion.split("/")[0] === expected.apiVersion.split("/")[0]);

export interface ManifestFileEntry {
  readonly file: string;
  /** Undefined for a kind that Berth does not store. */
  readonly kind: Kind | undefined;
  readonly manifest: JsonObject;
}

/** Yields the manifests in a file or directory, or in stdin for "-". Throws if there is no document at all. */
export function* readManifestFiles(path: string): Generator<ManifestFileEntry> {
  let isEmpty = true;
  for (const file of listManifestFiles(path)) {
    const documents = readDocuments(file);
    isEmpty &&= documents.length === 0;
    for (const manifest of extractManifests(documents, file))
      yield { file, kind: ALL_KINDS.find((kind) => matchesKind(manifest, KINDS[kind])), manifest };
  }
  // A failed `kubectl get >file` leaves an empty file, whereas a region without objects is an empty List.
  if (isEmpty) throw new ClientError(`${path}: is empty; it must contain at least one manifest or List`);
}

/** Yields the objects that Berth stores among `entries`. Throws for an invalid or duplicate object. */
export function* validateManifests(entries: Iterable<ManifestFileEntry>): Generator<Manifest> {
  const filesByObjectId = new Map<string, string>();
  for (const { file, kind, manifest } of entries) {
    const object = kind && KINDS[kind].parse(manifest);
    if (!object) continue;
    const objectId = `${kind} ${object.name}`;
    if (!object.name) throw new ClientError(`${file}: a ${kind} has no metadata.name`);
    if (object.parseError) throw new ClientError(`${file}: ${objectId}: ${object.parseError}`);
    if (filesByObjectId.has(objectId))
      throw new ClientError(`${file}: ${objectId} is defined twice, first in ${filesByObjectId.get(objectId)}`);
    filesByObjectId.set(objectId, file);
    yield { ...(manifest as Manifest), kind };
  }
}
