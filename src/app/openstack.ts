import type { Settings } from "../config/settings.ts";
import { Mirror } from "../mirror/mirror.ts";
import type { Environment } from "../openstack/client/clouds-file.ts";
import { readCredentials } from "../openstack/client/credentials.ts";
import { OpenStack } from "../openstack/openstack.ts";
import { ClientError } from "../util/errors.ts";
import type { OpenStackFactory } from "./replica.ts";

/**
 * Returns the factory of a replica's OpenStack client, with the mirror if `hosts.source` is `openstack`. Returns
 * undefined if `env` has no credentials.
 */
export function configureOpenStack(env: Environment, settings: Settings): OpenStackFactory | undefined {
  const credentials = readCredentials(env);
  const isMirroring = settings.hosts.source === "openstack";
  if (isMirroring && !credentials)
    throw new ClientError(
      "hosts.source is openstack, so set OS_CLOUD, or OS_AUTH_URL and the other OS_* variables, for an admin account",
    );
  return (
    credentials &&
    (({ metrics, ...deps }) =>
      new OpenStack({
        credentials,
        ledger: deps.cache.ledger,
        log: deps.log,
        onRequest: (service, isOk) => metrics.openStackRequests.inc({ service, result: isOk ? "ok" : "error" }),
        createMirror: isMirroring
          ? (openstack) => new Mirror({ ...deps, openstack, registry: metrics.registry })
          : undefined,
      }))
  );
}
