// Nova's two mechanisms that match flavors to host aggregates.

import type { HostAttributes } from "../../domain/host-attributes.ts";
import { formatList } from "../../util/text-format.ts";
import { createSpecMatcher } from "../match-spec.ts";
import type { Filter } from "../plugin-types.ts";

const SCOPE_PREFIX = "aggregate_instance_extra_specs:";

/** Nova's AggregateInstanceExtraSpecsFilter. */
export const aggregateSpecsFilter: Filter = {
  name: "aggregate-specs",
  dependsOnlyOnAttributes: true,
  duplicatesNovaFilter: true,
  prepare({ extraSpecs }, { ledger }) {
    const requirements = Object.entries(extraSpecs).flatMap(([spec, requirement]) => {
      const key = spec.startsWith(SCOPE_PREFIX) ? spec.slice(SCOPE_PREFIX.length) : spec;
      // Nova's filter evaluates every unscoped key. Ignore an unscoped key that no aggregate has: it is not meant for
      // this filter.
      const isAggregateSpec = key !== spec || (!key.includes(":") && ledger.summary.metadataKeys.has(key));
      return isAggregateSpec ? [{ key, requirement, matches: createSpecMatcher(requirement) }] : [];
    });
    if (requirements.length === 0) return undefined;
    const findUnmetRequirement = ({ metadata }: HostAttributes): (typeof requirements)[number] | undefined =>
      requirements.find(({ key, matches }) => !metadata.get(key)?.some(matches));
    return {
      passes: ({ attributes }) => !findUnmetRequirement(attributes),
      explain: ({ attributes }) =>
        `in no aggregate with ${findUnmetRequirement(attributes)?.key}=${findUnmetRequirement(attributes)?.requirement}`,
    };
  },
};

/** Nova's `enable_isolated_aggregate_filtering`. */
export const isolationFilter: Filter = {
  name: "isolation",
  dependsOnlyOnAttributes: true,
  duplicatesNovaFilter: true,
  prepare({ requiredTraits }) {
    const getUnrequestedTraits = ({ isolationTraits }: HostAttributes): string[] =>
      isolationTraits.filter((trait) => !requiredTraits.includes(trait));
    return {
      passes: ({ attributes }) => getUnrequestedTraits(attributes).length === 0,
      explain: ({ attributes }) =>
        `in an aggregate that is kept for VMs which require ${formatList(getUnrequestedTraits(attributes))}`,
    };
  },
};
