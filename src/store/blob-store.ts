export interface VersionedBlob {
  /** Undefined if nothing is stored yet. */
  readonly version: string | undefined;
  readonly data: Buffer | undefined;
}

/** One binary value that all replicas share, written with compare-and-swap. */
export interface BlobStore {
  /** Identifies the blob in log lines. */
  readonly logFields: Readonly<Record<string, string>>;
  readonly maxBytes: number;
  read(): Promise<VersionedBlob>;
  /** Resolves to the new version. Rejects with a `ConflictError` if the stored version is not `version`. */
  write(data: Buffer, version: string | undefined): Promise<string | undefined>;
}
