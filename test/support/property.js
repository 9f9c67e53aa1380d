import * as fc from "fast-check";

/** CI checks the same cases on each run. `SEED=random npm test` explores others, and a failure prints its seed. */
const SEED = process.env.SEED === "random" ? undefined : Number(process.env.SEED ?? 1);

/** Asserts that a fast-check property holds. `fc.assert` is asynchronous, so the caller must await the result. */
export const assertProperty = (t, property, numRuns) => t.resolves(fc.assert(property, { seed: SEED, numRuns }));
