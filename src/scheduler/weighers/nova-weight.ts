import type { Candidate } from "../../ledger/candidate.ts";
import type { Weigher } from "../plugin-types.ts";

export const novaWeightWeigher: Weigher = {
  name: "novaWeight",
  prepare(_, __, { candidates, weights, originalHostNames }) {
    if (!weights) return undefined;
    const hostWeights = new Float64Array(candidates.length);
    let [minWeight, maxWeight] = [Infinity, -Infinity];
    for (let index = 0; index < hostWeights.length; index++) {
      const { name } = candidates[index] as Candidate;
      const rawWeight = weights[originalHostNames.size > 0 ? (originalHostNames.get(name) ?? name) : name];
      const weight = typeof rawWeight === "number" && Number.isFinite(rawWeight) ? rawWeight : 0;
      hostWeights[index] = weight;
      if (weight < minWeight) minWeight = weight;
      if (weight > maxWeight) maxWeight = weight;
    }
    const weightRange = maxWeight - minWeight;
    return weightRange > 0 && weightRange < Infinity
      ? (_, index) => ((hostWeights[index] as number) - minWeight) / weightRange
      : undefined;
  },
};
