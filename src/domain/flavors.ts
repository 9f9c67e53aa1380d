// The flavor catalog, and the requirements of a flavor other than its size.

import { ClientError } from "../util/errors.ts";
import { matchesGlob } from "../util/glob.ts";
import { formatSuggestion } from "../util/suggest.ts";
import { quoteValue } from "../util/text-format.ts";
import { type ExtraSpecs, getResourceGroup } from "./request.ts";
import type { Resources } from "./resources.ts";
import { compareResources } from "./resources.ts";

/** The ledger accounts for CPU and memory. Only Placement accounts for disk. */
export const STANDARD_RESOURCE_CLASSES = ["VCPU", "PCPU", "MEMORY_MB", "DISK_GB"];

/**
 * Returns the largest amount per class in the `resources:CLASS` extra specs, with or without a request group suffix.
 */
function getRequestedAmounts(specs: ExtraSpecs): Map<string, number> {
  const amounts = new Map<string, number>();
  for (const [key, value] of Object.entries(specs)) {
    const name = /^resources[\w-]*:(\w+)$/.exec(key)?.[1];
    if (name && Number(value) > 0) amounts.set(name, Math.max(amounts.get(name) ?? 0, Number(value)));
  }
  return amounts;
}

/** Returns the Placement resource classes of the VM's CPUs: PCPU for pinned CPUs, VCPU for shared CPUs. */
export function getCpuClasses(specs: ExtraSpecs): string[] {
  const requestedClasses = [...getRequestedAmounts(specs).keys()].filter((name) => name === "VCPU" || name === "PCPU");
  if (specs["hw:cpu_policy"] === "mixed") return ["VCPU", "PCPU"];
  if (specs["hw:cpu_policy"] === "dedicated") return ["PCPU"];
  return requestedClasses.length > 0 ? requestedClasses : ["VCPU"];
}

/** Returns the requested resource classes that the ledger does not account for, such as VGPU. */
export const getExtraResourceClasses = (specs: ExtraSpecs): [name: string, amount: number][] =>
  [...getRequestedAmounts(specs)].filter(([name]) => !STANDARD_RESOURCE_CLASSES.includes(name));

/** Describes the requirements of a VM that no slot reserves. */
export const getUnreservedRequirements = (specs: ExtraSpecs): string[] => [
  ...getExtraResourceClasses(specs).map(([name]) => name),
  ...(specs["pci_passthrough:alias"] ? ["a PCI device"] : []),
  ...(specs["accel:device_profile"] ? ["an accelerator"] : []),
];

/** The flavors of one resource group. */
export interface FlavorGroup {
  readonly flavorsBySizeDescending: readonly Flavor[];
  /** The extra specs that all flavors of the group have in common. */
  readonly sharedSpecs: ExtraSpecs;
}

/** All of Nova's flavors. */
export class FlavorCatalog {
  readonly byName: ReadonlyMap<string, Flavor>;
  private readonly groups = new Map<
    string | undefined,
    { flavorsBySizeDescending: Flavor[]; sharedSpecs: ExtraSpecs }
  >();
  private readonly flavorsByPatterns = new Map<string, readonly Flavor[]>();

  constructor(flavors: readonly Flavor[]) {
    this.byName = new Map(flavors.map((flavor) => [flavor.name, flavor]));
    for (const flavor of flavors.toSorted((a, b) => compareResources(b.size, a.size))) {
      const group = this.groups.getOrInsert(getResourceGroup(flavor), {
        flavorsBySizeDescending: [],
        sharedSpecs: flavor.extraSpecs,
      });
      const sharedEntries = Object.entries(group.sharedSpecs).filter(
        ([key, value]) => flavor.extraSpecs[key] === value,
      );
      group.sharedSpecs = Object.fromEntries(sharedEntries);
      group.flavorsBySizeDescending.push(flavor);
    }
  }

  /** Returns the flavors whose name matches one of the globs in `patterns`, largest first. */
  getMatchingFlavors(patterns: readonly string[]): readonly Flavor[] {
    return this.flavorsByPatterns.getOrInsertComputed(JSON.stringify(patterns), () =>
      [...this.byName.values()]
        .filter(({ name }) => patterns.some((pattern) => matchesGlob(name, pattern)))
        .sort((a, b) => compareResources(b.size, a.size)),
    );
  }

  getGroupNames(): string[] {
    return [...this.groups.keys()].filter((name) => name !== undefined);
  }

  getGroup(name: string | undefined): FlavorGroup | undefined {
    return name === undefined ? undefined : this.groups.get(name);
  }
}

export interface Flavor {
  readonly name: string;
  readonly size: Resources;
  readonly extraSpecs: ExtraSpecs;
}

export function resolveFlavor(name: string, flavors: FlavorCatalog | undefined): Flavor {
  const flavor = flavors?.byName.get(name.trim());
  if (flavor) return flavor;
  throw new ClientError(
    `Nova has no flavor ${quoteValue(name)}${formatSuggestion(name, flavors?.byName.keys() ?? [])}`,
  );
}
