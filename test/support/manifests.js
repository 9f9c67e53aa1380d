// Builders for Hypervisors and Reservations. A numeric size n means n cores and 4n GiB.
// A VM ID may be a small number, which `toUuid` expands.
import { buildHypervisorManifest, buildReservationManifest } from "#berth/demo/region.ts";
import { toQuantities } from "#berth/domain/quantity.ts";
import { createResources } from "#berth/domain/resources.ts";
import { ANNOTATIONS } from "#berth/manifests/manifest-keys.ts";
import { applyMergePatch } from "#berth/util/merge-patch.ts";
import { toTimestamp } from "#berth/util/time.ts";

export const OWNER_PROJECT = "owner";
export const OTHER_PROJECT = "stranger";
export const RESOURCE_GROUP = "2101";
/** The initial time of `FakeClock`. */
export const EPOCH = Date.parse("2030-01-01T00:00:00Z");

export const toUuid = (vm) =>
  Number.isNaN(Number(vm)) ? vm : `00000000-0000-4000-8000-${String(vm).padStart(12, "0")}`;
export const toSize = (size) => (typeof size === "number" ? createResources(size, size * 4096) : size);
export const toSizeQuantities = (size) => toQuantities(toSize(size));
export const getTimestampAt = (seconds) => toTimestamp(EPOCH + seconds * 1000);
export const buildCondition = (type, status, reason = "Given") => ({
  type,
  status,
  reason,
  message: "",
  lastTransitionTime: getTimestampAt(0),
});
export const buildList = (items) => ({ apiVersion: "v1", kind: "List", items });

/** Throws if `options` has a key that is not in `allowedKeys`, so that a misspelled option cannot be ignored. */
export function rejectUnknownOptions(options, allowedKeys = []) {
  const unknownKeys = Object.keys(options).filter((key) => !allowedKeys.includes(key));
  if (unknownKeys.length > 0) throw new TypeError(`unknown builder options: ${unknownKeys.join(", ")}`);
}

const MANIFEST_PATCH_KEYS = ["metadata", "spec", "status"];

function patchManifest(manifest, patch) {
  rejectUnknownOptions(patch, MANIFEST_PATCH_KEYS);
  return applyMergePatch(manifest, patch);
}

const keyByUuid = (valuesByVm, mapValue = (value) => value) =>
  Object.fromEntries(Object.entries(valuesByVm).map(([vm, value]) => [toUuid(vm), mapValue(value)]));

/**
 * `vms` and `stoppedVms` map the active and the inactive VMs to their sizes, and `extraAllocation` is added to their
 * total. The options `metadata`, `spec` and `status` are applied to the manifest as a merge patch.
 */
export function buildHost(
  name,
  { size = 16, zone = "az-a", vms = {}, stoppedVms = {}, extraAllocation = 0, ...patch } = {},
) {
  const instances = [
    ...Object.entries(vms).map((entry) => [...entry, true]),
    ...Object.entries(stoppedVms).map((entry) => [...entry, false]),
  ];
  const status = {
    traits: [],
    instances: instances.map(([vm, , active]) => ({ id: toUuid(vm), name: `instance-${vm}`, active })),
    allocation: toSizeQuantities(instances.reduce((total, [, vmSize]) => total + vmSize, extraAllocation)),
  };
  return patchManifest(
    applyMergePatch(buildHypervisorManifest({ name, zone, capacity: toSize(size), servers: new Set() }), { status }),
    patch,
  );
}

/**
 * `allocations` maps VMs to their sizes in the spec, and `observedVmHosts` maps VMs to their hosts in the status.
 * `createdAtSeconds` is the creation time of the allocations, in seconds from `EPOCH`.
 */
export function buildCommittedSlot(
  name,
  targetHost,
  size,
  {
    project = OWNER_PROJECT,
    group = RESOURCE_GROUP,
    allocations = {},
    observedVmHosts = {},
    createdAtSeconds = -3600,
    ...patch
  } = {},
) {
  const specAllocations = keyByUuid(allocations, (vmSize) => ({
    creationTimestamp: getTimestampAt(createdAtSeconds),
    resources: toSizeQuantities(vmSize),
  }));
  const section = { projectID: project, resourceGroup: group, allocations: specAllocations };
  return patchManifest(
    buildReservationManifest(name, "committed", { zone: "az-a", host: targetHost }, toSize(size), section, {
      allocations: keyByUuid(observedVmHosts),
    }),
    patch,
  );
}

export const buildFailoverSlot = (name, targetHost, size, protectedVmHosts = {}, patch = {}) =>
  patchManifest(
    buildReservationManifest(
      name,
      "failover",
      { zone: "az-a", host: targetHost },
      toSize(size),
      {},
      { allocations: keyByUuid(protectedVmHosts) },
    ),
    patch,
  );

export function buildHold(name, targetHost, size, vm, { intent = "create", slot, sourceHosts, ...patch } = {}) {
  const manifest = buildReservationManifest(name, "hold", { zone: "az-a", host: targetHost }, toSize(size), {
    vmID: toUuid(vm),
    projectID: OTHER_PROJECT,
    intent,
  });
  return patchManifest(
    applyMergePatch(manifest, {
      metadata: { annotations: { [ANNOTATIONS.slot]: slot, [ANNOTATIONS.sourceHosts]: sourceHosts?.join() } },
    }),
    patch,
  );
}

/** The `ProviderFacts` of a host without limits or traits. */
export function buildProvider(fields = {}) {
  const defaults = {
    limit: { cpu: Infinity, memory: Infinity },
    maxUnits: { VCPU: Infinity, MEMORY_MB: Infinity },
    traits: [],
    nestedTraits: [],
  };
  rejectUnknownOptions(fields, Object.keys(defaults));
  return { ...defaults, ...fields };
}
