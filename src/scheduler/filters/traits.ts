import { getExtraResourceClasses } from "../../domain/flavors.ts";
import type { HostAttributes } from "../../domain/host-attributes.ts";
import type { VmRequest } from "../../domain/request.ts";
import { formatList } from "../../util/text-format.ts";
import type { Filter, FilterCheck } from "../plugin-types.ts";

type TraitPredicate = (attributes: HostAttributes, trait: string) => boolean;

function createTraitCheck(
  required: readonly string[],
  forbidden: readonly string[],
  hasTrait: TraitPredicate,
  providesTrait: TraitPredicate = hasTrait,
): FilterCheck | undefined {
  if (required.length + forbidden.length === 0) return undefined;
  const getMissingTraits = (attributes: HostAttributes): string[] =>
    [...new Set(required)].filter((trait) => !providesTrait(attributes, trait));
  const getForbiddenTraits = (attributes: HostAttributes): string[] =>
    [...new Set(forbidden)].filter((trait) => hasTrait(attributes, trait));
  return {
    passes: ({ attributes }) => getMissingTraits(attributes).length + getForbiddenTraits(attributes).length === 0,
    explain: ({ attributes }) =>
      getMissingTraits(attributes).length > 0
        ? `lacks the trait ${formatList(getMissingTraits(attributes))}`
        : `has the forbidden trait ${formatList(getForbiddenTraits(attributes))}`,
  };
}

/** A rebuild changes only the image, so only the image's traits apply. */
const getTraitConstraints = (request: VmRequest): [required: readonly string[], forbidden: readonly string[]] =>
  request.intent === "rebuild" ? [request.imageTraits, []] : [request.requiredTraits, request.forbiddenTraits];

/**
 * Checks the traits that some Hypervisor declares in its spec. For those the Hypervisor is authoritative, not a copy.
 */
export const declaredTraitsFilter: Filter = {
  name: "traits",
  dependsOnlyOnAttributes: true,
  alsoAppliesTo: "rebuild",
  prepare(request, { ledger }) {
    const [required, forbidden] = getTraitConstraints(request);
    const isDeclared = (trait: string): boolean => ledger.summary.declaredTraits.has(trait);
    return createTraitCheck(required.filter(isDeclared), forbidden.filter(isDeclared), ({ traits }, trait) =>
      traits.has(trait),
    );
  },
};

export const placementTraitsFilter: Filter = {
  name: "traits",
  dependsOnlyOnAttributes: true,
  alsoAppliesTo: "rebuild",
  duplicatesNovaFilter: true,
  prepare(request) {
    const [required, forbidden] = getTraitConstraints(request);
    const hasTrait: TraitPredicate = (attributes, trait) => attributes.placementTraits.has(trait);
    // The traits of a nested resource provider count only if the VM consumes resources from one.
    const usesNestedProvider = getExtraResourceClasses(request.extraSpecs).length > 0;
    const providesTrait: TraitPredicate = (attributes, trait) =>
      hasTrait(attributes, trait) || (usesNestedProvider && attributes.nestedTraits.has(trait));
    const requestGroupTraits = Object.entries(request.intent === "rebuild" ? {} : request.extraSpecs).flatMap(
      ([key, value]) => (value === "required" ? (/^trait[\w-]+:(\w+)$/.exec(key)?.[1] ?? []) : []),
    );
    return createTraitCheck([...required, ...requestGroupTraits], forbidden, hasTrait, providesTrait);
  },
};
