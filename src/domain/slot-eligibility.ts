// Which VMs may use a committed slot.
import { isDeepStrictEqual } from "node:util";
import { matchesGlob } from "../util/glob.ts";
import type { CommittedSlot, VmFlavor } from "./reservation.ts";

export const isSlotForFlavor = (slot: CommittedSlot, { flavor, resourceGroup }: VmFlavor): boolean =>
  slot.flavorPatterns
    ? flavor !== undefined && slot.flavorPatterns.some((pattern) => matchesGlob(flavor, pattern))
    : resourceGroup !== undefined && slot.resourceGroup === resourceGroup;

/** Whether exactly the same VMs may use both slots. */
export const hasSameOwner = (a: CommittedSlot, b: CommittedSlot): boolean =>
  a.project === b.project &&
  (a.flavorPatterns || b.flavorPatterns
    ? isDeepStrictEqual(a.flavorPatterns, b.flavorPatterns)
    : a.resourceGroup === b.resourceGroup);
