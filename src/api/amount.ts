import { formatResources } from "../domain/format-resources.ts";
import { CORE, type Resources } from "../domain/resources.ts";
import type { Amount } from "./schemas.ts";

export const toAmount = ({ cpu, memory }: Resources): Amount => ({ cpu: cpu / CORE, memory });

export const formatAmount = ({ cpu, memory }: Amount): string =>
  formatResources({ cpu: Math.round(cpu * CORE), memory });
