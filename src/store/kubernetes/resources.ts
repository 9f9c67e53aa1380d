import type { Kind } from "../../manifests/kinds.ts";
import { createRecordByKind, KINDS } from "../../manifests/kinds.ts";

export interface CustomResource {
  readonly group: string;
  readonly version: string;
  readonly plural: string;
}

export const CUSTOM_RESOURCES: Record<Kind, CustomResource> = createRecordByKind((kind) => {
  const [group = "", version = ""] = KINDS[kind].apiVersion.split("/");
  return { group, version, plural: KINDS[kind].plural };
});

/** A custom resource's version is etcd's revision, so versions can be ordered, until etcd is restored from a backup. */
export const getResourceVersion = ({ metadata }: { metadata: object }): number =>
  Number((metadata as { resourceVersion?: string }).resourceVersion);
