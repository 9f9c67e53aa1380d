import { parseArgs } from "node:util";
import { runSimulation } from "./simulation.js";

const { values } = parseArgs({
  options: {
    steps: { type: "string", default: "100000" },
    seed: { type: "string", default: "1" },
    replicas: { type: "string", default: "2,3" },
  },
});
console.log(
  `${values.steps} steps violated no invariant:`,
  await runSimulation({
    steps: Number(values.steps),
    seed: Number(values.seed),
    replicas: values.replicas.split(",").map(Number),
  }),
);
