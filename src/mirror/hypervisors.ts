import { LRUCache } from "lru-cache";
import type { Host } from "../domain/host.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { Manifest } from "../manifests/kinds.ts";
import { parseHypervisor } from "../manifests/parse-hypervisor.ts";
import { MemoryStore } from "../store/memory/store.ts";
import type { Store } from "../store/store.ts";
import type { Clock } from "../util/async/clock.ts";
import type { JsonObject } from "../util/json.ts";
import { isObject } from "../util/json.ts";
import { applyMergePatch, createMergePatch } from "../util/merge-patch.ts";

export interface StoredHypervisor {
  /** It may lack `status.instances`, since `host` has the VMs. */
  readonly manifest: Manifest;
  readonly host: Host;
}

const internedTraitLists = new LRUCache<string, object>({ max: 1000 });

/** Saves memory: drops `managedFields` and `status.instances`, and interns `status.traits`. */
function compactManifest({
  status,
  metadata: { managedFields: _managedFields, ...metadata },
  ...fields
}: Manifest): Manifest {
  const manifest = { ...fields, metadata };
  if (!isObject(status)) return manifest;
  const { instances: _, ...compactStatus } = status;
  if (Array.isArray(compactStatus.traits)) {
    const key = compactStatus.traits.join();
    if (!internedTraitLists.has(key)) internedTraitLists.set(key, compactStatus.traits);
    compactStatus.traits = internedTraitLists.get(key);
  }
  return { ...manifest, status: compactStatus };
}

/**
 * Reduces the merge patch `desired` to the fields that differ from `stored`, or to undefined if none does. Fields that
 * `desired` omits, such as a CRD's defaults, are ignored.
 */
const minimizePatch = (stored: unknown, desired: unknown): JsonObject | undefined =>
  createMergePatch((stored ?? {}) as JsonObject, applyMergePatch(stored, desired as JsonObject));

/**
 * Caches and writes Hypervisor manifests, including the labels and versions that the ledger does not keep. Each write
 * has the version that it was planned from as a precondition, so it cannot undo a later leader's write, or modify an
 * object whose `berth/mirrored` label was removed.
 */
export class HypervisorRepository {
  readonly storedByName = new Map<string, StoredHypervisor>();
  private readonly store: Store;
  private readonly ledger: Ledger;

  /** The owner of `store` must call `observe` with each change. */
  constructor(store: Store, ledger: Ledger) {
    this.store = store;
    this.ledger = ledger;
  }

  /** For shadow mode, which writes nothing to the cluster. */
  static createInMemory(ledger: Ledger, clock: Clock): HypervisorRepository {
    const store = new MemoryStore([], clock.now);
    const hypervisors = new HypervisorRepository(store, ledger);
    store.start({
      onChange(_kind, name, manifest) {
        ledger.setHost(name, manifest && parseHypervisor(manifest));
        hypervisors.observe(name, manifest);
      },
      onSynced() {},
      onStale() {},
      onCommitmentSyncState() {},
    });
    return hypervisors;
  }

  /** Must be called after the ledger has the change, since the two share the parsed host. */
  observe(name: string, manifest: Manifest | undefined): void {
    const host = this.ledger.getHypervisor(name);
    if (manifest && host) this.storedByName.set(name, { manifest: compactManifest(manifest), host });
    else this.storedByName.delete(name);
  }

  /** Writes only the fields that differ. A new object has no status at first, and so accepts no VM. */
  async write({ status, ...desired }: Manifest, stored: Manifest | undefined): Promise<void> {
    const { name, labels } = desired.metadata;
    // In shadow mode the ledger also has the cluster's Hypervisors, which take precedence.
    if (!stored && this.ledger.getHypervisor(name)) return;
    let version = stored
      ? String(stored.metadata.resourceVersion)
      : await this.store.create("Hypervisor", { ...applyMergePatch({}, desired), spec: {} });
    const statusPatch = minimizePatch(stored?.status, status);
    if (statusPatch) version = await this.store.patch("Hypervisor", name, version, { status: statusPatch }, "status");
    const labelPatch = stored && minimizePatch(stored.metadata.labels, labels);
    if (labelPatch) await this.store.patch("Hypervisor", name, version, { metadata: { labels: labelPatch } }, "spec");
  }

  async remove({ metadata: { name, resourceVersion } }: Manifest): Promise<void> {
    await this.store.remove("Hypervisor", name, String(resourceVersion));
  }

  refresh(name: string): Promise<void> {
    return this.store.refresh("Hypervisor", name);
  }
}
