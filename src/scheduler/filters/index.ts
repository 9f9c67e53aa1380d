import type { Filter } from "../plugin-types.ts";
import { aggregateSpecsFilter, isolationFilter } from "./aggregate-metadata.ts";
import { aggregatesFilter } from "./aggregates.ts";
import { capabilitiesFilter } from "./capabilities.ts";
import { cellFilter } from "./cell.ts";
import { destinationFilter } from "./destination.ts";
import { forcedHostsFilter } from "./forced-hosts.ts";
import { imageFilter } from "./image.ts";
import { inServiceFilter } from "./in-service.ts";
import { liveMigrationFilter } from "./live-migration.ts";
import { realSizeFilter, resourceClassesFilter } from "./resources.ts";
import { serverGroupFilter } from "./server-group.ts";
import { externalHostsFilter, tenantFilter } from "./tenant.ts";
import { declaredTraitsFilter, placementTraitsFilter } from "./traits.ts";
import { zoneFilter } from "./zone.ts";

/** The suitability filters, in evaluation order. A decision runs `capacityFilter` after these. */
export const FILTERS: readonly Filter[] = [
  inServiceFilter,
  zoneFilter,
  forcedHostsFilter,
  destinationFilter,
  aggregatesFilter,
  cellFilter,
  imageFilter,
  capabilitiesFilter,
  declaredTraitsFilter,
  placementTraitsFilter,
  aggregateSpecsFilter,
  isolationFilter,
  tenantFilter,
  externalHostsFilter,
  resourceClassesFilter,
  realSizeFilter,
  serverGroupFilter,
  liveMigrationFilter,
];
