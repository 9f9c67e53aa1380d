import type { Weigher } from "../plugin-types.ts";

/** Prefers small hosts, to keep the large ones available for VMs that fit nowhere else. */
export const smallHostWeigher: Weigher = {
  name: "smallHost",
  prepare(_, __, { candidates }) {
    let maxMemory = 0;
    for (const { memory } of candidates) maxMemory = Math.max(maxMemory, memory);
    return maxMemory > 0 ? ({ memory }) => 1 - memory / maxMemory : undefined;
  },
};
