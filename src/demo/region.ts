// Generates a synthetic region for the demo and for load tests. The result is deterministic for a given seed.

import type { Flavor } from "../domain/flavors.ts";
import type { Server } from "../domain/openstack-cache.ts";
import { toQuantities } from "../domain/quantity.ts";
import { HANA_TRAIT, RESOURCE_GROUP_SPEC } from "../domain/request.ts";
import type { ReservationType } from "../domain/reservation.ts";
import {
  createResources,
  fitsWithin,
  type Resources,
  scaleResources,
  subtractResources,
  sumResources,
} from "../domain/resources.ts";
import type { Manifest } from "../manifests/kinds.ts";
import { HYPERVISOR, RESERVATION, STORED_TYPES, TYPE_LABEL, ZONE_LABEL } from "../manifests/manifest-keys.ts";
import type { JsonObject } from "../util/json.ts";
import { Random } from "../util/random.ts";
import { GENERAL_FLAVORS, HANA_FLAVORS } from "./flavors.ts";

export const ZONES = ["az-a", "az-b"] as const;
const HOSTS_PER_RACK = 4;
const PAST_TIMESTAMP = "2025-01-01T00:00:00Z";
const TRAITS = ["COMPUTE_NET_ATTACH_INTERFACE", "COMPUTE_VOLUME_MULTI_ATTACH", "HW_CPU_X86_AVX", "HW_CPU_X86_AVX2"];

export interface DemoHost {
  readonly name: string;
  readonly zone: string;
  readonly isHana: boolean;
  readonly capacity: Resources;
  readonly maintenance?: string;
  readonly rack?: string;
  readonly servers: Set<Server>;
}

export interface Region {
  readonly hosts: DemoHost[];
  readonly projects: readonly string[];
  readonly reservations: Manifest[];
}

interface RegionOptions {
  readonly hostCount: number;
  readonly seed: number;
  readonly committedSlotsPerHost: number;
  /** Whether each host also has a failover slot, which protects a VM of another host. */
  readonly hasFailoverSlots: boolean;
}

const buildReadyConditions = (reason: string): JsonObject[] => [
  { type: "Ready", status: "True", reason, message: "", lastTransitionTime: PAST_TIMESTAMP },
];
const getAllocatedResources = ({ servers }: DemoHost): Resources =>
  sumResources([...servers].map(({ flavor }) => flavor.size));

export function buildHypervisorManifest(demoHost: DemoHost): Manifest {
  const { name, zone, isHana, capacity, maintenance, rack, servers } = demoHost;
  return {
    ...HYPERVISOR,
    metadata: { name, labels: { [ZONE_LABEL]: zone, ...(rack && { rack }) } },
    spec: { maintenance },
    status: {
      capacity: toQuantities(capacity),
      allocation: toQuantities(getAllocatedResources(demoHost)),
      instances: [...servers].map(({ id }) => ({ id, name: `instance-${id.slice(0, 8)}`, active: true })),
      numInstances: servers.size,
      traits: isHana ? [...TRAITS, HANA_TRAIT] : TRAITS,
      capabilities: { cpuArch: "x86_64" },
      domainCapabilities: { arch: "x86_64", hypervisorType: "kvm", supportedCpuModes: ["host-passthrough"] },
      conditions: buildReadyConditions("Ready"),
    },
  };
}

/** If `location.host` is set, a slot is bound to it. A hold gets no status. */
export function buildReservationManifest(
  name: string,
  type: ReservationType,
  location: { zone: string; host?: string },
  size: Resources,
  specSection: JsonObject,
  statusSection?: JsonObject,
): Manifest {
  const storedType = STORED_TYPES[type];
  const { zone, host } = location;
  return {
    ...RESERVATION,
    metadata: { name, labels: { [TYPE_LABEL]: storedType.label } },
    spec: {
      type: storedType.type,
      schedulingDomain: "nova",
      availabilityZone: zone,
      targetHost: host,
      resources: toQuantities(size),
      [storedType.section]: specSection,
    },
    status:
      host && type !== "hold"
        ? { host, conditions: buildReadyConditions("ReservationActive"), [storedType.section]: statusSection }
        : undefined,
  };
}

export const createServer = (id: string, project: string, flavor: Flavor, host: string): Server => ({
  id,
  project,
  flavor,
  host,
  status: "ACTIVE",
  hasTask: false,
  fetchedAt: 0,
});

function generateHost(index: number, options: RegionOptions, projects: readonly string[], random: Random): DemoHost {
  const name = `node${String(index + 1).padStart(Math.max(3, String(options.hostCount).length), "0")}`;
  const isHana = Math.floor(index / ZONES.length) % 5 === 4;
  const capacity = isHana
    ? createResources(384, 4 * 2 ** 20)
    : random.pickItem([createResources(448, 1.5 * 2 ** 20), createResources(512, 2 * 2 ** 20)]);
  const servers = new Set<Server>();
  let availableResources = scaleResources(capacity, 0.85);
  // These ranges give an average of 27 VMs per host, across HANA and general-purpose hosts.
  const maxVmCount = isHana ? 2 + random.nextInteger(3) : 25 + random.nextInteger(18);
  for (let attempt = 0; attempt < maxVmCount; attempt++) {
    const flavor = random.pickItem(isHana ? HANA_FLAVORS : GENERAL_FLAVORS);
    if (!fitsWithin(flavor.size, availableResources)) continue;
    availableResources = subtractResources(availableResources, flavor.size);
    servers.add(createServer(random.nextUuid(), random.pickItem(projects), flavor, name));
  }
  const zone = ZONES[index % ZONES.length] as string;
  const rack = `r${Math.floor(index / ZONES.length / HOSTS_PER_RACK) * ZONES.length + (index % ZONES.length) + 1}`;
  return { name, zone, isHana, capacity, rack, servers };
}

/** Each slot belongs to the project of one of the host's VMs, contains that VM, and has unused capacity. */
function generateCommittedSlots(
  demoHost: DemoHost,
  count: number,
  freeResources: Resources,
  random: Random,
): Manifest[] {
  const { name: host, zone } = demoHost;
  return [...demoHost.servers].slice(0, count).map(({ id, project, flavor }, index) => {
    const share = scaleResources(freeResources, (0.1 + 0.6 * random.nextFloat()) / count);
    const unusedResources = createResources(Math.floor(share.cpu / 1000), Math.floor(share.memory / 2 ** 30) * 1024);
    const allocations = { [id]: { creationTimestamp: PAST_TIMESTAMP, resources: toQuantities(flavor.size) } };
    const specSection = {
      projectID: project,
      resourceGroup: flavor.extraSpecs[RESOURCE_GROUP_SPEC],
      resourceName: flavor.name,
      allocations,
    };
    return buildReservationManifest(
      `commitment-${host}-${index + 1}`,
      "committed",
      { zone, host },
      sumResources([flavor.size, unusedResources]),
      specSection,
      { allocations: { [id]: host } },
    );
  });
}

export function generateRegion(options: RegionOptions): Region {
  const random = new Random(options.seed);
  const projects = Array.from({ length: Math.max(6, Math.ceil(options.hostCount / 5)) }, () => random.nextHex(32));
  const hosts = Array.from({ length: options.hostCount }, (_, index) => generateHost(index, options, projects, random));
  const reservations = hosts.flatMap((demoHost, index) => {
    const { name: host, zone } = demoHost;
    const freeResources = subtractResources(demoHost.capacity, getAllocatedResources(demoHost));
    const sourceHost = options.hasFailoverSlots ? hosts[(index + 5 * ZONES.length) % hosts.length] : undefined;
    const protectedVm =
      sourceHost !== demoHost && sourceHost?.zone === zone
        ? [...sourceHost.servers].find(({ flavor }) => fitsWithin(flavor.size, scaleResources(freeResources, 0.3)))
        : undefined;
    const failoverSlot =
      protectedVm &&
      buildReservationManifest(
        `failover-${host}`,
        "failover",
        { zone, host },
        protectedVm.flavor.size,
        {},
        { allocations: { [protectedVm.id]: protectedVm.host } },
      );
    return [
      ...generateCommittedSlots(demoHost, options.committedSlotsPerHost, freeResources, random),
      ...(failoverSlot ? [failoverSlot] : []),
    ];
  });
  return { hosts, projects, reservations };
}
