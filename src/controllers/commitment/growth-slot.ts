// A pool's slot that is smaller than its flavor grows in place. The added capacity is first claimed by a tentative
// "growth slot" beside it, which is validated like any new slot. That one is never bound: once the pool's slot has grown,
// it is surplus, and is deleted.
import type { CommittedSlot } from "../../domain/reservation.ts";
import { isTentative } from "../../domain/reservation.ts";

const GROWTH_SUFFIX = ".growth";

export const getGrowthSlotName = ({ name }: CommittedSlot): string => name + GROWTH_SUFFIX;

export const isGrowthSlot = (slot: CommittedSlot): boolean => slot.name.endsWith(GROWTH_SUFFIX) && isTentative(slot);
