import { readFileSync } from "node:fs";
import { createFlavor, FLAVORS } from "#berth/demo/flavors.ts";
import { buildHypervisorManifest, createServer, generateRegion, ZONES } from "#berth/demo/region.ts";
import {
  createResources,
  fitsWithin,
  scaleResources,
  subtractResources,
  sumResources,
} from "#berth/domain/resources.ts";
import { Random } from "#berth/util/random.ts";
import { buildCommittedSlot, buildList } from "../test/support/manifests.js";

export const VMS_PER_HOST = 27;

/** The configuration that protects a fifth of the VMs of `generateUnplannedRegion` against one host failure. */
export const FAILOVER_CONFIG = { failover: { flavors: { "protected_*": 1 } } };

/** Each host has about `VMS_PER_HOST` VMs, `slotsPerHost` committed slots and one failover slot. */
export const generateStandardRegion = (hostCount, slotsPerHost = 2) =>
  generateRegion({ hostCount, seed: 11, committedSlotsPerHost: slotsPerHost, hasFailoverSlots: true });

export const buildRegionManifests = ({ hosts, reservations }, extraManifests = []) =>
  buildList([...hosts.map(buildHypervisorManifest), ...reservations, ...extraManifests]);

/** `path` is a CSV file with a header. Its first columns are the name, the vCPUs and the memory in MiB. */
function readFlavors(path) {
  const rows = readFileSync(path, "utf8")
    .trim()
    .split("\n")
    .slice(1)
    .map((row) => row.split(","));
  return rows.map(([name, vcpus, mib]) => createFlavor(name, Number(vcpus), Number(mib)));
}

/**
 * A region without reservations. Each host has 1,024 CPUs and 4 TiB, and is up to 80% full with `VMS_PER_HOST` VMs. A
 * fifth of the VMs have a flavor named `protected_*`.
 */
export function generateUnplannedRegion(hostCount, flavorsFile) {
  const random = new Random(5);
  const flavors = (flavorsFile ? readFlavors(flavorsFile) : FLAVORS).map(({ name, size }) => ({
    name,
    size,
    extraSpecs: {},
  }));
  const protectedVariants = new Map(flavors.map((flavor) => [flavor, { ...flavor, name: `protected_${flavor.name}` }]));
  const projects = Array.from({ length: 200 }, () => random.nextHex(32));
  const hosts = Array.from({ length: hostCount }, (_, index) => {
    const name = `node${index}`;
    const capacity = createResources(1024, 4 * 2 ** 20);
    const servers = new Set();
    let available = scaleResources(capacity, 0.8);
    for (let remainingCount = VMS_PER_HOST; remainingCount > 0; remainingCount--) {
      // A VM gets up to three times an equal share of `available`, and 5% of the VMs up to half of it.
      const maxSize = scaleResources(available, random.nextBoolean(0.05) ? 0.5 : Math.min(0.5, 3 / remainingCount));
      const flavor = random.pickItem(flavors.filter(({ size }) => fitsWithin(size, maxSize))) ?? flavors[0];
      available = subtractResources(available, flavor.size);
      servers.add(
        createServer(
          random.nextUuid(),
          random.pickItem(projects),
          random.nextBoolean(0.2) ? protectedVariants.get(flavor) : flavor,
          name,
        ),
      );
    }
    return { name, zone: ZONES[index % ZONES.length], hana: false, capacity, servers };
  });
  return { hosts, projects, reservations: [] };
}

/**
 * Moves all hosts into one zone, and replaces `reservations` with `slotCount` small slots on the first host. With
 * `isZoneFull`, a slot of another project fills each other host.
 */
export function concentrateSlots(hosts, reservations, { slotCount, isZoneFull }) {
  const [firstHost, ...otherHosts] = hosts;
  for (const host of hosts) host.zone = ZONES[0];
  firstHost.capacity = createResources(2 * slotCount, 8192 * slotCount);
  reservations.length = 0;
  for (let index = 0; index < slotCount; index++)
    reservations.push(buildCommittedSlot(`slot-${index}`, firstHost.name, 1));
  if (!isZoneFull) return;
  for (const { name, capacity, servers } of otherHosts) {
    const unusedResources = subtractResources(capacity, sumResources([...servers].map(({ flavor }) => flavor.size)));
    reservations.push(buildCommittedSlot(`filler-${name}`, name, unusedResources, { project: "other" }));
  }
}
