import type { V1ConfigMap } from "@kubernetes/client-node";
import { CoreV1Api } from "@kubernetes/client-node";
import { getErrorMessage } from "../../util/errors.ts";
import type { BlobStore, VersionedBlob } from "../blob-store.ts";
import { ConflictError } from "../store.ts";
import type { KubeClient } from "./client.ts";
import { hasStatus } from "./client.ts";

/** One binary key of a ConfigMap. */
export class ConfigMapBlobStore implements BlobStore {
  /** Kubernetes accepts 1 MiB in a ConfigMap. */
  readonly maxBytes = 1_000_000;
  readonly logFields: BlobStore["logFields"];
  private readonly client: KubeClient;
  private readonly reference: { readonly namespace: string; readonly name: string };
  private readonly key: string;

  constructor(client: KubeClient, namespace: string, name: string, key: string) {
    this.client = client;
    this.reference = { namespace, name };
    this.key = key;
    this.logFields = { configMap: name };
  }

  async read(): Promise<VersionedBlob> {
    const configMap = await this.client
      .request(CoreV1Api, (api) => api.readNamespacedConfigMap(this.reference))
      .catch((error) => (hasStatus(error, 404) ? undefined : Promise.reject(error)));
    const encoded = configMap?.binaryData?.[this.key];
    return {
      version: configMap?.metadata?.resourceVersion,
      data: encoded ? Buffer.from(encoded, "base64") : undefined,
    };
  }

  async write(data: Buffer, resourceVersion: string | undefined): Promise<string | undefined> {
    const body: V1ConfigMap = {
      metadata: { name: this.reference.name, resourceVersion, labels: { "app.kubernetes.io/name": "berth" } },
      binaryData: { [this.key]: data.toString("base64") },
    };
    const request = { ...this.reference, body };
    const { metadata } = await this.client
      .request(CoreV1Api, (api) =>
        resourceVersion ? api.replaceNamespacedConfigMap(request) : api.createNamespacedConfigMap(request),
      )
      .catch((error) => Promise.reject(hasStatus(error, 409) ? new ConflictError(getErrorMessage(error)) : error));
    return metadata?.resourceVersion;
  }
}
