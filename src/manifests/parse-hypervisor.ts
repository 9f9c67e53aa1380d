import type { Host } from "../domain/host.ts";
import { type AggregateMetadata, type HostAttributes, internHostAttributes } from "../domain/host-attributes.ts";
import { toKvmType } from "../domain/hypervisor-types.ts";
import { mergeServiceOutage, type Outage, SERVICE_REASONS, type ServiceState } from "../domain/outage.ts";
import { ZERO_RESOURCES } from "../domain/resources.ts";
import type { JsonObject } from "../util/json.ts";
import { CELL_LABEL, MIRRORED_LABEL, ZONE_LABEL } from "./manifest-keys.ts";
import { ManifestReader } from "./manifest-reader.ts";

/** The status that each of these conditions must have on a host that is in service. */
const HEALTHY_STATUS_BY_TYPE = new Map([
  ["Ready", "True"],
  ["LibVirtConnection", "True"],
  ["HypervisorDisabled", "False"],
  ["Terminating", "False"],
]);

const readAggregateMetadata = (aggregate: ManifestReader): AggregateMetadata =>
  Object.fromEntries(aggregate.readObject("metadata").readEntries((reader, key) => reader.readString(key)));

function readHostAttributes(labels: ManifestReader, spec: ManifestReader, status: ManifestReader): HostAttributes {
  const groups = spec.readObjects("groups");
  const aggregates = [...status.readObjects("aggregates"), ...groups.map((group) => group.readObject("aggregate"))];
  const domainCapabilities = status.readObject("domainCapabilities");
  const type = domainCapabilities.readString("hypervisorType");
  return internHostAttributes({
    zone: labels.readString(ZONE_LABEL),
    cell: labels.readString(CELL_LABEL),
    hypervisorType: toKvmType(type) ?? type,
    cpuArch: status.readObject("capabilities").readString("cpuArch"),
    statusTraits: status.readStrings("traits").toSorted(),
    declaredTraits: [
      ...spec.readStrings("customTraits"),
      ...groups.flatMap((group) => group.readObject("trait").readString("name") ?? []),
    ].sort(),
    aggregates: aggregates.flatMap((aggregate) => aggregate.readString("uuid") ?? []).sort(),
    allowedProjects: spec.readStrings("allowedProjects"),
    capabilities: [
      ...domainCapabilities.readStrings("supportedCpuModes").map((name) => `CPU mode ${name}`),
      ...domainCapabilities.readStrings("supportedFeatures").map((name) => `feature ${name}`),
      ...domainCapabilities.readStrings("supportedDevices").map((name) => `device ${name}`),
    ].sort(),
    hypervisorMetadata: aggregates.map(readAggregateMetadata),
  });
}

const findCondition = (conditions: readonly ManifestReader[], type: string): ManifestReader | undefined =>
  conditions.find((condition) => condition.readString("type") === type);

/** Reads the compute service's state from the conditions `Ready` and `HypervisorDisabled`, which the mirror writes. */
function readServiceState(conditions: readonly ManifestReader[]): ServiceState | undefined {
  const [ready, disabled] = [findCondition(conditions, "Ready"), findCondition(conditions, "HypervisorDisabled")];
  if (!ready) return undefined;
  const downState = ready.readString("reason") === SERVICE_REASONS.forced_down ? "forced_down" : "down";
  return {
    state: ready.readString("status") === "True" ? "up" : downState,
    disabledReason: disabled?.readString("status") === "True" ? (disabled.readString("message") ?? "") : undefined,
  };
}

function readOutage(maintenance: string | undefined, conditions: readonly ManifestReader[]): Outage | undefined {
  if (maintenance)
    return {
      reason: `in maintenance (${maintenance})`,
      kind: maintenance === "ha" ? "down" : "planned",
      isServiceOutage: false,
    };
  for (const condition of conditions) {
    const [type = "", status, reason] = [
      condition.readString("type"),
      condition.readString("status"),
      condition.readString("reason"),
    ];
    if (!HEALTHY_STATUS_BY_TYPE.has(type) || HEALTHY_STATUS_BY_TYPE.get(type) === status) continue;
    const isOnboarding =
      reason === "Onboarding" || findCondition(conditions, "Onboarding")?.readString("status") === "True";
    const isDown = HEALTHY_STATUS_BY_TYPE.get(type) === "True" && !isOnboarding;
    return {
      reason: `${type} is ${status}${reason ? ` (${reason})` : ""}`,
      kind: isDown ? "down" : "idle",
      isServiceOutage: false,
    };
  }
  return undefined;
}

/** Never throws: a Hypervisor with an invalid field has a `parseError` and no `capacity`. */
export function parseHypervisor(manifest: JsonObject): Host {
  const root = new ManifestReader(manifest);
  const [metadata, spec, status] = [root.readObject("metadata"), root.readObject("spec"), root.readObject("status")];
  const [effectiveCapacity, realCapacity, allocation] = [
    status.readObject("effectiveCapacity"),
    status.readObject("capacity"),
    status.readObject("allocation"),
  ];
  const [realCpu, realMemory] = [realCapacity.readQuantity("cpu"), realCapacity.readQuantity("memory")];
  const [cpu, memory] = [
    effectiveCapacity.readQuantity("cpu") ?? realCpu,
    effectiveCapacity.readQuantity("memory") ?? realMemory,
  ];
  const [usedCpu, usedMemory] = [allocation.readQuantity("cpu"), allocation.readQuantity("memory")];
  const vms = new Map<string, boolean>();
  for (const instance of status.readObjects("instances")) {
    const id = instance.readString("id");
    if (id) vms.set(id, instance.readBoolean("active") ?? true);
  }
  const maintenance = spec.readString("maintenance");
  const [labels, conditions] = [metadata.readObject("labels"), status.readObjects("conditions")];
  const isMirrored = labels.raw[MIRRORED_LABEL] === "true";
  const service = isMirrored ? readServiceState(conditions) : undefined;
  const isServiceCondition = (condition: ManifestReader): boolean =>
    isMirrored && ["Ready", "HypervisorDisabled"].includes(condition.readString("type") ?? "");
  const outage = mergeServiceOutage(
    readOutage(
      maintenance,
      conditions.filter((condition) => !isServiceCondition(condition)),
    ),
    service,
  );
  const attributes = readHostAttributes(labels, spec, status);
  const [name = "", providerId] = [metadata.readHostName("name"), status.readString("hypervisorId")];
  const [parseError] = root.errors;
  // An agent omits the allocation of an empty host. With VMs and no allocation, the free capacity is unknown.
  const isUsageKnown = !parseError && (vms.size === 0 || (usedCpu !== undefined && usedMemory !== undefined));
  return {
    name,
    providerId,
    labels: Object.fromEntries(Object.entries(labels.raw).map(([key, value]) => [key, String(value ?? "")])),
    attributes,
    capacity: isUsageKnown && cpu !== undefined && memory !== undefined ? { cpu, memory } : undefined,
    realCapacity: { cpu: realCpu || Infinity, memory: realMemory || Infinity },
    allocated: { cpu: usedCpu ?? 0, memory: usedMemory ?? 0 },
    vms,
    // The hypervisor operator writes conditions before the agent first reports, and an empty `instances` is omitted.
    hasReported: !parseError && (status.has("instances") || status.has("allocation") || cpu !== undefined),
    outage,
    isDeclaredDead: maintenance === "ha",
    parseError,
    isMirrored,
    service,
    provider: undefined,
    unexplainedUsage: ZERO_RESOURCES,
  };
}
