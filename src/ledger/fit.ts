// Whether a VM fits a host.
import {
  addResources,
  fitsWithin,
  maxResources,
  minResources,
  type Resources,
  subtractClamped,
  ZERO_RESOURCES,
} from "../domain/resources.ts";
import type { AvailableResources } from "./host-usage.ts";

/**
 * Returns the maximum resources that a VM may use without taking another owner's slot or exceeding `physical`. It is
 * negative if nothing fits.
 */
export const getVmLimit = ({ free, physical }: AvailableResources, credit: Resources = ZERO_RESOURCES): Resources =>
  minResources(addResources(maxResources(free, ZERO_RESOURCES), credit), physical);

/** The only fit check. Returns the missing amount of each resource, or `undefined` if `demand` fits. */
export const getShortfall = (limit: Resources, demand: Resources): Resources | undefined =>
  fitsWithin(demand, limit) ? undefined : subtractClamped(demand, limit);

export const canFit = (available: AvailableResources, demand: Resources, credit?: Resources): boolean =>
  !getShortfall(getVmLimit(available, credit), demand);

export const getAvailableResources = (available: AvailableResources, credit?: Resources): Resources =>
  maxResources(getVmLimit(available, credit), ZERO_RESOURCES);
