import type { CommitmentContext } from "../../controllers/commitment/lookups.ts";
import { LOOKUP_DEADLINE_MS, LookupPendingError, resolveProject } from "../../controllers/commitment/lookups.ts";
import type { OpenStackCache } from "../../domain/openstack-cache.ts";
import { getAuthorizedCache } from "../../domain/openstack-cache.ts";
import { looksLikeProjectId } from "../../domain/project.ts";
import type { SchedulingContext } from "../../ledger/scheduling-context.ts";
import type { Clock } from "../../util/async/clock.ts";
import { waitWithTimeout } from "../../util/async/clock.ts";

export interface LookupDependencies {
  readonly openstack: OpenStackCache | undefined;
  readonly clock: Clock;
  getContext(): SchedulingContext;
}

/** Calls `operation` with a fresh context until it does not throw a LookupPendingError. */
export async function runWithLookups<T>(
  deps: LookupDependencies,
  operation: (context: CommitmentContext) => T | Promise<T>,
): Promise<T> {
  const requestedAt = deps.clock.now();
  for (;;) {
    const { promise, resolve } = Promise.withResolvers<void>();
    const openstack = getAuthorizedCache(deps.openstack);
    const context = {
      ...deps.getContext(),
      servers: openstack?.servers,
      lookups: openstack?.createLookups(resolve),
      requestedAt,
    };
    try {
      return await operation(context);
    } catch (error) {
      if (!(error instanceof LookupPendingError)) throw error;
      await waitWithTimeout(deps.clock, requestedAt + LOOKUP_DEADLINE_MS - deps.clock.now(), promise);
    }
  }
}

/** Returns the ID of the project that a query names. A query may use any ID, such as that of a deleted project. */
export async function resolveQueryProject(
  input: string | undefined,
  deps: LookupDependencies,
): Promise<string | undefined> {
  const text = input?.trim();
  if (!text || looksLikeProjectId(text) || deps.getContext().ledger.getResourceGroupsByProject(text).length > 0)
    return input;
  return (await runWithLookups(deps, (context) => resolveProject(text, context))).id;
}
