import type { ScoreFunction, Weigher } from "../plugin-types.ts";

const getFreeMemoryRatio: ScoreFunction = ({ freeMemory, memory }) => (freeMemory > 0 ? freeMemory / memory : 0);
const getUsedMemoryRatio: ScoreFunction = (candidate, index) => 1 - getFreeMemoryRatio(candidate, index);

export const memoryBalanceWeigher: Weigher = { name: "memoryBalance", prepare: () => getFreeMemoryRatio };
export const memoryPackingWeigher: Weigher = { name: "memoryPacking", prepare: () => getUsedMemoryRatio };
