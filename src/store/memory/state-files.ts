import type { Manifest } from "../../manifests/kinds.ts";
import { readManifestFiles, validateManifests } from "../../manifests/manifest-files.ts";
import { ANNOTATIONS } from "../../manifests/manifest-keys.ts";
import { isObject } from "../../util/json.ts";
import { applyMergePatch } from "../../util/merge-patch.ts";

export const SNAPSHOT_LIMITATIONS =
  "A snapshot lacks Placement's limits, Nova's flavors, and the sizes of VMs that are in no committed slot.";

/** A dump of only Hypervisors and Reservations must not look as if every Commitment had been deleted. */
function disownOrphanedSlot(manifest: Manifest, commitmentUids: ReadonlySet<unknown>): Manifest {
  const { annotations } = manifest.metadata;
  const uid = isObject(annotations) ? annotations[ANNOTATIONS.commitmentUid] : undefined;
  if (uid === undefined || commitmentUids.has(uid)) return manifest;
  return applyMergePatch(manifest, { metadata: { annotations: { [ANNOTATIONS.commitmentUid]: null } } }) as Manifest;
}

/**
 * Reads the manifests in a file or directory. An invalid object is tolerated in a cluster, but throws here, since the
 * user can correct the file.
 */
export function readStateFiles(path: string): Manifest[] {
  const manifests = [...validateManifests(readManifestFiles(path))];
  const commitmentUids = new Set(
    manifests.flatMap(({ kind, metadata }) => (kind === "Commitment" ? [metadata.uid] : [])),
  );
  return manifests.map((manifest) => disownOrphanedSlot(manifest, commitmentUids));
}
