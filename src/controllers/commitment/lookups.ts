// The OpenStack lookups on which a commitment depends. None of them blocks.

import type { ResolvedProject } from "../../domain/commitment.ts";
import type { FlavorCatalog } from "../../domain/flavors.ts";
import type { LookupResult } from "../../domain/openstack-cache.ts";
import { getFoundValue, isUnresolved } from "../../domain/openstack-cache.ts";
import type { Project, ProjectSearch } from "../../domain/project.ts";
import { looksLikeProjectId } from "../../domain/project.ts";
import { ClientError, ServiceUnavailableError } from "../../util/errors.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import { formatList, quoteValue } from "../../util/text-format.ts";
import { SECOND } from "../../util/time.ts";
import type { ReconcileContext } from "../framework/plan.ts";
import type { LookupContext } from "../slot/slot-request.ts";

/** A flavor or a project may have been created just before it is named, so older lookups do not prove its absence. */
const MAX_LOOKUP_AGE_MS = 2 * SECOND;
/** A lookup that takes longer counts as failed. */
export const LOOKUP_DEADLINE_MS = 10 * SECOND;

export interface CommitmentContext extends LookupContext, Pick<ReconcileContext, "servers"> {
  /** When the request arrived, or the controller first saw the spec. */
  readonly requestedAt: number;
}

/** The caller must try again when a lookup has finished, and at the latest `LOOKUP_DEADLINE_MS` after `requestedAt`. */
export class LookupPendingError extends Error {}

export function throwIfPending(isPending: boolean, { now, requestedAt }: CommitmentContext): void {
  if (isPending && now < requestedAt + LOOKUP_DEADLINE_MS) throw new LookupPendingError();
}

/**
 * Returns the cached catalog if `isSufficient` accepts it, and otherwise a recent one. Returns undefined without
 * credentials, or if Nova does not respond.
 */
export function findFlavors(
  isSufficient: (catalog: FlavorCatalog) => boolean,
  context: CommitmentContext,
): FlavorCatalog | undefined {
  const cachedCatalog = getFoundValue(context.lookups?.getFlavors());
  if (cachedCatalog && isSufficient(cachedCatalog)) return cachedCatalog;
  const result = context.lookups?.getFlavors(context.requestedAt - MAX_LOOKUP_AGE_MS);
  throwIfPending(result?.state === "waiting", context);
  return getFoundValue(result);
}

/** Like `findFlavors`, but throws an error that names `subject` if there is no catalog. */
export function requireFlavors(
  subject: string,
  isSufficient: (catalog: FlavorCatalog) => boolean,
  context: CommitmentContext,
): FlavorCatalog {
  const catalog = findFlavors(isSufficient, context);
  if (catalog) return catalog;
  if (context.lookups)
    throw new ServiceUnavailableError(`${subject} cannot be resolved: Nova's API did not return the flavor list`, 502);
  throw new ClientError(
    `${subject} cannot be resolved: this Berth has no access to Nova's API; specify cpu, memory and resourceGroup instead`,
  );
}

const formatProject = ({ id, name, domainId }: Project): string => `${domainId}/${name} (${id})`;

/**
 * Turns a finished lookup of `input` into a project. `result` is undefined without OpenStack credentials. Throws a
 * ClientError if the project is unknown or ambiguous, and a ServiceUnavailableError if a name could not be looked up.
 */
function resolveProjectLookup(input: string, result: LookupResult<ProjectSearch> | undefined): ResolvedProject {
  const search = getFoundValue(result);
  if (!search?.isPermitted) {
    if (isUnresolved(result) && !looksLikeProjectId(input))
      throw new ServiceUnavailableError(`project ${quoteValue(input)} could not be looked up in Keystone; give its ID`);
    return { input, id: input, name: undefined };
  }
  const [match, ...otherMatches] = search.matches;
  if (!match) {
    const suggestion = formatSuggestion(
      input.slice(input.indexOf("/") + 1),
      search.similar.map(({ name }) => name),
    );
    throw new ClientError(`project ${quoteValue(input)} is not the ID or name of a project in Keystone${suggestion}`);
  }
  if (otherMatches.length > 0)
    throw new ClientError(
      `project ${quoteValue(input)} is ambiguous: it matches ${formatList(search.matches, 10, formatProject)}; give an ID or DOMAIN/NAME`,
    );
  return { input, id: match.id, name: match.name };
}

/** Resolves an ID, a name or `DOMAIN/NAME` with Keystone. */
export function resolveProject(input: string, context: CommitmentContext): ResolvedProject {
  const cachedResult = context.lookups?.searchProjects(input);
  const isSufficient = getFoundValue(cachedResult)?.matches.length === 1;
  const result = isSufficient
    ? cachedResult
    : context.lookups?.searchProjects(input, context.requestedAt - MAX_LOOKUP_AGE_MS);
  throwIfPending(result?.state === "waiting", context);
  return resolveProjectLookup(input, result);
}
