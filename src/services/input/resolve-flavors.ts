import type { FlavorCatalog } from "../../domain/flavors.ts";
import { getAuthorizedCache, getFoundValue, type OpenStackCache } from "../../domain/openstack-cache.ts";
import { type Clock, waitWithTimeout } from "../../util/async/clock.ts";
import { ClientError, ServiceUnavailableError } from "../../util/errors.ts";
import { quoteValue } from "../../util/text-format.ts";
import { SECOND } from "../../util/time.ts";

const FLAVOR_LIST_TIMEOUT_MS = 10 * SECOND;
const MAX_FLAVOR_LIST_AGE_MS = 10 * SECOND;

/**
 * Returns Nova's flavors for a user's query. If `flavorName` is set, the flavor may have just been created, so this
 * waits for a recent list, and throws if no list is available.
 */
export async function loadFlavors(
  flavorName: string | undefined,
  openstack: OpenStackCache | undefined,
  clock: Clock,
): Promise<FlavorCatalog | undefined> {
  const getCachedFlavors = (): FlavorCatalog | undefined =>
    getFoundValue(
      getAuthorizedCache(openstack)
        ?.createLookups(() => {})
        .getFlavors(),
    );
  if (!flavorName) return getCachedFlavors();
  const formatError = (cause: string): string =>
    `flavor ${quoteValue(flavorName)} cannot be resolved: ${cause}; specify cpu and memory instead`;
  if (!openstack) throw new ClientError(formatError("this Berth has no access to Nova's API"));
  if (openstack.authorizationError) throw new ClientError(formatError(openstack.authorizationError));
  await waitForFlavors(openstack, clock);
  const flavors = getCachedFlavors();
  if (!flavors) throw new ServiceUnavailableError(formatError("Nova's API did not return the flavor list"), 502);
  return flavors;
}

function waitForFlavors(openstack: OpenStackCache, clock: Clock): Promise<void> {
  const notBefore = clock.now() - MAX_FLAVOR_LIST_AGE_MS;
  const { promise, resolve } = Promise.withResolvers<void>();
  if (openstack.createLookups(resolve).getFlavors(notBefore).state !== "waiting") resolve();
  return waitWithTimeout(clock, FLAVOR_LIST_TIMEOUT_MS, promise);
}
