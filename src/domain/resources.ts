/** A resource vector: `cpu` in millicores and `memory` in bytes. Integers keep every sum exact. */
export interface Resources {
  readonly cpu: number;
  readonly memory: number;
}

export type ResourceName = keyof Resources;

export const RESOURCE_NAMES: readonly ResourceName[] = ["cpu", "memory"];
export const CORE = 1000;
export const MIB = 2 ** 20;
export const GIB = 2 ** 30;
export const ZERO_RESOURCES: Resources = { cpu: 0, memory: 0 };

export const createResources = (vcpus: number, mib: number): Resources => ({ cpu: vcpus * CORE, memory: mib * MIB });
export const addResources = (a: Resources, b: Resources): Resources => ({
  cpu: a.cpu + b.cpu,
  memory: a.memory + b.memory,
});
export const subtractResources = (a: Resources, b: Resources): Resources => ({
  cpu: a.cpu - b.cpu,
  memory: a.memory - b.memory,
});
export const scaleResources = (a: Resources, count: number): Resources => ({
  cpu: a.cpu * count,
  memory: a.memory * count,
});
export const fitsWithin = (a: Resources, limit: Resources): boolean => a.cpu <= limit.cpu && a.memory <= limit.memory;
export const isZero = (a: Resources): boolean => a.cpu === 0 && a.memory === 0;
export const isSameResources = (a: Resources | undefined, b: Resources | undefined): boolean =>
  a?.cpu === b?.cpu && a?.memory === b?.memory;

export const maxResources = (a: Resources, b: Resources): Resources => ({
  cpu: Math.max(a.cpu, b.cpu),
  memory: Math.max(a.memory, b.memory),
});

export const minResources = (a: Resources, b: Resources): Resources => ({
  cpu: Math.min(a.cpu, b.cpu),
  memory: Math.min(a.memory, b.memory),
});

export function sumResources(sizes: readonly Resources[]): Resources {
  let [cpu, memory] = [0, 0];
  for (const size of sizes) {
    cpu += size.cpu;
    memory += size.memory;
  }
  return { cpu, memory };
}

/** Returns `a - b` per resource, clamped at zero. */
export const subtractClamped = (a: Resources, b: Resources): Resources =>
  maxResources(subtractResources(a, b), ZERO_RESOURCES);

/** Returns how many times `size` fits in `available`. */
export const divideResources = (available: Resources, size: Resources): number =>
  Math.max(
    0,
    Math.min(...RESOURCE_NAMES.map((key) => (size[key] > 0 ? Math.floor(available[key] / size[key]) : Infinity))),
  );

/** Sorts ascending by memory, then by CPU. */
export const compareResources = (a: Resources, b: Resources): number => a.memory - b.memory || a.cpu - b.cpu;
