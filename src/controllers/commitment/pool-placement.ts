import { MAX_SLOTS } from "../../domain/commitment.ts";
import type { Flavor } from "../../domain/flavors.ts";
import { formatResources } from "../../domain/format-resources.ts";
import { getResourceGroup } from "../../domain/request.ts";
import type { OwnedSlot } from "../../domain/reservation.ts";
import type { Resources } from "../../domain/resources.ts";
import {
  divideResources,
  fitsWithin,
  isSameResources,
  isZero,
  minResources,
  scaleResources,
  subtractResources,
} from "../../domain/resources.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { ClientError } from "../../util/errors.ts";
import type { SlotPlacer } from "./placement.ts";

/**
 * Adds `amount` to a pool: to its undersized slots, and then as slots of the largest of `flavors` that hosts can take, and a remainder. Returns the
 * part of `amount` that does not fit.
 */
export function* placePool(
  placer: SlotPlacer,
  template: OwnedSlot,
  amount: Resources,
  flavors: readonly Flavor[],
): Task<Resources> {
  const flavorsInPool = flavors.filter(({ size }) => fitsWithin(size, template.size));
  if (flavorsInPool.length === 0)
    throw new ClientError(
      `total (${formatResources(template.size)}) is smaller than each flavor that matches; the smallest is ${flavors.at(-1)?.name}`,
    );
  const flavorsBySize = new Map(flavorsInPool.map((flavor) => [formatResources(flavor.size), flavor]));
  let remaining = yield* placer.growSlots(
    template,
    amount,
    [...flavorsBySize.values()].map(({ size }) => size),
  );
  for (const flavor of flavorsBySize.values()) {
    while (!isZero(remaining)) {
      const size = minResources(remaining, flavor.size);
      const count = divideResources(remaining, size);
      if (placer.slots.length + count > MAX_SLOTS)
        throw new ClientError(
          `total needs more than ${MAX_SLOTS} slots of flavor ${flavor.name}; divide it among several commitments`,
        );
      // A VM can combine a remainder only with other slots on the same host.
      const isRemainder = !isSameResources(size, flavor.size);
      const slotTemplate = { ...template, size, resourceGroup: getResourceGroup(flavor) };
      const placedCount = yield* placer.place(slotTemplate, count, isRemainder);
      remaining = subtractResources(remaining, scaleResources(size, placedCount));
      if (placedCount < count) break;
    }
  }
  return remaining;
}
