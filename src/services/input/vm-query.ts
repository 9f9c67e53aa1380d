import type { VmQuery } from "../../api/request-schemas.ts";
import type { Flavor, FlavorCatalog } from "../../domain/flavors.ts";
import { resolveFlavor } from "../../domain/flavors.ts";
import { parseUserAmount } from "../../domain/parse-user-input.ts";
import { createVmRequest, type HostCandidates, RESOURCE_GROUP_SPEC, type VmRequest } from "../../domain/request.ts";
import { type ResourceName, type Resources, ZERO_RESOURCES } from "../../domain/resources.ts";
import { isSlotForFlavor } from "../../domain/slot-eligibility.ts";
import type { Ledger } from "../../ledger/ledger.ts";
import { locateVm } from "../../ledger/locate-vm.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import { validateZone } from "../../ledger/validate-zone.ts";
import { parseExtraSpecs, parsePipeline } from "../../nova/parse-request.ts";
import { filterInTask, type Task } from "../../util/async/cooperative-tasks.ts";
import { ClientError } from "../../util/errors.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import { formatList, quoteValue } from "../../util/text-format.ts";
import { resolveVmId, selectHostsByLabel } from "./resolve-names.ts";

const MAX_TRAIT_WARNINGS = 5;

function resolveDemand(query: VmQuery, flavor: Flavor | undefined): Resources {
  const parseAmount = (resource: ResourceName): number => {
    const rawValue = query[resource];
    if (rawValue === undefined)
      throw new ClientError(
        `${resource} is missing: specify cpu and memory, a flavor, or Nova's request body with its spec`,
      );
    return parseUserAmount(rawValue, resource);
  };
  return flavor?.size ?? { cpu: parseAmount("cpu"), memory: parseAmount("memory") };
}

/** A query that names a project is meant to use its slots, so `resourceGroup` defaults to the group of those slots. */
function inferResourceGroup(project: string | undefined, ledger: Ledger): string | undefined {
  const groups = ledger.getResourceGroupsByProject(project);
  if (groups.length > 1)
    throw new ClientError(
      `resourceGroup is ambiguous: project ${quoteValue(project)} has slots in resource groups ${formatList(groups.sort())}; specify one`,
    );
  return groups[0];
}

/** An unknown forbidden trait excludes no host, so a misspelled one would silently overstate the available hosts. */
function validateForbiddenTraits(traits: readonly string[], flavors: FlavorCatalog | undefined, ledger: Ledger): void {
  const customTraits = traits.filter((trait) => /^CUSTOM_/i.test(trait));
  if (customTraits.length === 0) return;
  const flavorTraits = [...(flavors?.byName.values() ?? [])].flatMap(({ extraSpecs }) =>
    Object.keys(extraSpecs).flatMap((key) => /^trait:(.*)/.exec(key)?.[1] ?? []),
  );
  const existingTraits = new Set([...ledger.summary.traits, ...flavorTraits]);
  const unknownTrait = customTraits.find((trait) => !existingTraits.has(trait));
  if (unknownTrait)
    throw new ClientError(
      `traits: no host or flavor has the forbidden trait ${quoteValue(unknownTrait)}${formatSuggestion(unknownTrait, existingTraits)}`,
    );
}

function getQueryWarnings(
  query: VmQuery,
  request: VmRequest,
  flavors: FlavorCatalog | undefined,
  ledger: Ledger,
): string[] {
  const { project, resourceGroup, requiredTraits, forbiddenTraits, intent } = request;
  const groups = ledger.getResourceGroupsByProject(project);
  const poolSlots = ledger
    .getCommitmentNamesByProject(project)
    .flatMap((name) => ledger.getFirstSlotOfCommitment(name) ?? [])
    .filter(({ flavorPatterns }) => flavorPatterns);
  const warnings: string[] = [];
  if (poolSlots.length > 0 && !request.flavor)
    warnings.push(`Project ${project} has a pool, which counts only for a named flavor.`);
  const hasMatchingPool = poolSlots.some((slot) => isSlotForFlavor(slot, request));
  if (project && groups.length === 0) {
    warnings.push(
      `Project ${project} has no slots${formatSuggestion(project, ledger.getProjects(), "the nearest that has some is")}.`,
    );
  } else if (project && resourceGroup && !groups.includes(resourceGroup) && !hasMatchingPool) {
    const suggestion = formatSuggestion(resourceGroup, groups, "the nearest in which it has some is");
    warnings.push(`Project ${project} has no slots in resource group ${resourceGroup}${suggestion}.`);
  }
  const missingTraits = requiredTraits.filter((trait) => !ledger.summary.traits.has(trait));
  for (const trait of missingTraits.slice(0, MAX_TRAIT_WARNINGS))
    warnings.push(`No host has the trait ${trait}${formatSuggestion(trait, ledger.summary.traits)}.`);
  const isSizeOnly = !query.flavor && requiredTraits.length + forbiddenTraits.length === 0 && intent !== "rebuild";
  const hasGroupTraits = Object.keys(flavors?.getGroup(resourceGroup)?.sharedSpecs ?? {}).some((key) =>
    key.startsWith("trait:"),
  );
  const zones = [...ledger.summary.zones].filter(([zone]) => !request.zone || zone === request.zone);
  if (isSizeOnly && (hasGroupTraits || zones.some(([, { hasExclusiveHosts }]) => hasExclusiveHosts)))
    warnings.push(
      "A size leaves out a flavor's traits, so hosts that are kept for other flavors may be counted. Name a flavor, or give traits.",
    );
  return warnings;
}

export interface ResolvedVmQuery {
  readonly request: VmRequest;
  /** Undefined means all hosts. */
  readonly hostCandidates: HostCandidates | undefined;
  /** Likely mistakes in the query, to show beside the result. */
  readonly warnings: readonly string[];
}

export function* resolveVmQuery(
  query: VmQuery,
  flavors: FlavorCatalog | undefined,
  { ledger }: SchedulingContext,
): Task<ResolvedVmQuery> {
  const { intent = "create", domain } = query;
  const [project, zone] = [query.project?.trim() || undefined, query.zone?.trim() || undefined];
  if (query.flavor && (query.cpu ?? query.memory) !== undefined)
    throw new ClientError(
      `flavor ${quoteValue(query.flavor)} determines the size: specify either flavor, or cpu and memory, not both`,
    );
  const flavor = query.flavor ? resolveFlavor(query.flavor, flavors) : undefined;
  const extraSpecs = { ...flavor?.extraSpecs, ...parseExtraSpecs(query.extraSpecs) };
  const traits = (query.traits ?? "")
    .split(",")
    .map((trait) => trait.trim())
    .filter(Boolean);
  const forbiddenTraits = traits.filter((trait) => trait.startsWith("!")).map((trait) => trait.slice(1).trim());
  validateZone(zone, ledger);
  validateForbiddenTraits(forbiddenTraits, flavors, ledger);
  const resolvedVmId = query.vm ? yield* resolveVmId(query.vm, ledger) : undefined;
  const isMove = intent !== "create" && intent !== "unshelve";
  const sourceHost = isMove && resolvedVmId ? locateVm(ledger, resolvedVmId, undefined) : undefined;
  if (isMove && query.vm && !sourceHost) {
    const similarVmIds = yield* filterInTask(ledger.getVmIds(), (id) =>
      id.startsWith(query.vm?.slice(0, 2).toLowerCase() ?? ""),
    );
    throw new ClientError(
      `vm ${quoteValue(query.vm)} has no source host for intent ${intent}: no Hypervisor lists that VM${formatSuggestion(query.vm, similarVmIds)}`,
    );
  }
  const request = createVmRequest(extraSpecs, {
    vm: resolvedVmId ?? query.vm ?? "",
    intent,
    intentReason: query.intent ? "it was given" : "none was given",
    demand: intent === "rebuild" ? ZERO_RESOURCES : resolveDemand(query, flavor),
    flavor: flavor?.name,
    project,
    zone,
    domain,
    resourceGroup:
      query.resourceGroup ||
      (extraSpecs[RESOURCE_GROUP_SPEC] ?? (flavor ? undefined : inferResourceGroup(project, ledger))),
    imageTraits: traits.filter((trait) => !trait.startsWith("!")),
    forbiddenTraits,
    sourceHost,
    ignoreHosts: sourceHost && (intent === "evacuate" || intent === "live_migration") ? [sourceHost] : [],
    pipeline: parsePipeline(query.pipeline),
  });
  const selectedHosts = query.selector === undefined ? undefined : selectHostsByLabel(query.selector, ledger);
  const requestedHosts =
    query.hosts || selectedHosts ? [...new Set([...(query.hosts ?? []), ...(selectedHosts ?? [])])] : undefined;
  // A rebuild runs on the VM's current host.
  const hosts = intent === "rebuild" && sourceHost ? [sourceHost] : requestedHosts;
  return { request, hostCandidates: hosts && { hosts }, warnings: getQueryWarnings(query, request, flavors, ledger) };
}
