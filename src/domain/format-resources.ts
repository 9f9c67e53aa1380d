import { formatBytes } from "../util/text-format.ts";
import type { ResourceName, Resources } from "./resources.ts";
import { CORE } from "./resources.ts";

export const formatResourceAmount = (amount: number, resource: ResourceName): string =>
  resource === "cpu" ? `${amount / CORE} CPU` : formatBytes(amount);

export const formatResources = ({ cpu, memory }: Resources): string =>
  `${formatResourceAmount(cpu, "cpu")}, ${formatBytes(memory)}`;
