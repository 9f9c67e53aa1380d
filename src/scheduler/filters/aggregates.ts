import type { HostAttributes } from "../../domain/host-attributes.ts";
import { formatList } from "../../util/text-format.ts";
import type { Filter } from "../plugin-types.ts";

export const aggregatesFilter: Filter = {
  name: "destination",
  dependsOnlyOnAttributes: true,
  prepare({ aggregates: requiredAggregates, forbiddenAggregates }) {
    if (requiredAggregates.length + forbiddenAggregates.length === 0) return undefined;
    const findForbiddenAggregate = (attributes: HostAttributes): string | undefined =>
      forbiddenAggregates.find((id) => attributes.aggregates.has(id));
    // If the Hypervisor lists no aggregates, they are unknown, and Placement has already checked them.
    const findUnmetRequirement = (attributes: HostAttributes): readonly string[] | undefined =>
      attributes.aggregates.size === 0
        ? undefined
        : requiredAggregates.find((anyOf) => !anyOf.some((id) => attributes.aggregates.has(id)));
    return {
      passes: ({ attributes }) => !findUnmetRequirement(attributes) && !findForbiddenAggregate(attributes),
      explain({ attributes }) {
        const missingAggregates = findUnmetRequirement(attributes);
        return missingAggregates
          ? `in none of the aggregates ${formatList(missingAggregates)}`
          : `in the forbidden aggregate ${findForbiddenAggregate(attributes)}`;
      },
    };
  },
};
