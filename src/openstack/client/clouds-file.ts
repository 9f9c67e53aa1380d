// Reads one cloud's settings from clouds.yaml, with the same search path as OpenStack's own clients.
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { ClientError } from "../../util/errors.ts";
import { readDocuments } from "../../util/files.ts";
import type { JsonObject } from "../../util/json.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import { quoteValue } from "../../util/text-format.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

/** An account's settings, under their keys in clouds.yaml, such as `auth_url`. */
export interface AccountSettings {
  get(key: string): string | undefined;
  /** Replaces each `$key` in `message` with that setting's name in the source: a YAML key or an OS_* variable. */
  createError(message: string): ClientError;
}

function findConfigFile(baseName: string, explicitPath: string | undefined, env: Environment): string | undefined {
  const directories = [".", join(env.XDG_CONFIG_HOME || join(homedir(), ".config"), "openstack"), "/etc/openstack"];
  const paths = directories.flatMap((directory) =>
    ["yaml", "yml", "json"].map((extension) => join(directory, `${baseName}.${extension}`)),
  );
  return explicitPath || paths.find((path) => existsSync(path));
}

const readClouds = (path: string | undefined): Record<string, JsonObject | undefined> =>
  (path && (readDocuments(path)[0] as { clouds?: Record<string, JsonObject> } | undefined)?.clouds) || {};

/** Moves the keys of `auth` to the top level, and normalizes hyphens in keys to underscores. */
const flattenSettings = ({ auth, ...topLevel }: JsonObject = {}): [string, unknown][] =>
  Object.entries({ ...topLevel, ...(auth as JsonObject) }).map(([key, value]) => [key.replaceAll("-", "_"), value]);

export function readCloudSettings(cloudName: string, env: Environment): AccountSettings {
  const path = findConfigFile("clouds", env.OS_CLIENT_CONFIG_FILE, env);
  if (!path)
    throw new ClientError(
      `OS_CLOUD is ${quoteValue(cloudName)}, but there is no clouds.yaml in the working directory, ~/.config/openstack or /etc/openstack; set OS_CLIENT_CONFIG_FILE`,
    );
  const clouds = readClouds(path);
  if (!Object.hasOwn(clouds, cloudName))
    throw new ClientError(
      `${path}: OS_CLOUD is ${quoteValue(cloudName)}, but "clouds" has no such key${formatSuggestion(cloudName, Object.keys(clouds))}`,
    );
  const secrets = readClouds(findConfigFile("secure", env.OS_CLIENT_SECURE_FILE, env))[cloudName];
  const values = new Map([...flattenSettings(clouds[cloudName] ?? {}), ...flattenSettings(secrets ?? {})]);
  const [firstRegion] = [values.get("regions")].flat() as (string | { name?: string } | undefined)[];
  const region = typeof firstRegion === "object" ? firstRegion?.name : firstRegion;
  values.set("region_name", env.OS_REGION_NAME || values.get("region_name") || region);
  values.set("password", values.get("password") ?? env.OS_PASSWORD);
  return {
    get: (key) => String(values.get(key) ?? "") || undefined,
    createError: (message) =>
      new ClientError(`${path}: in the cloud ${quoteValue(cloudName)}, ${message.replaceAll("$", "")}`),
  };
}
