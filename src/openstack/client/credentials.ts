// Converts the standard OS_* variables, or a cloud in clouds.yaml, to a Keystone v3 token request.
import { createSecureContext } from "node:tls";
import { ClientError } from "../../util/errors.ts";
import { readText } from "../../util/files.ts";
import type { JsonObject } from "../../util/json.ts";
import { type AccountSettings, type Environment, readCloudSettings } from "./clouds-file.ts";

export interface Credentials {
  /** Keystone's URL, ending in /v3. */
  readonly url: string;
  readonly auth: JsonObject;
  readonly region: string | undefined;
  readonly interface: string;
  /** As PEM: the CA certificates that replace the default ones, and Berth's client certificate and key. */
  readonly tls: { readonly ca?: string; readonly cert?: string; readonly key?: string };
}

const toVariableName = (key: string): string => `OS_${key.toUpperCase()}`;

const createEnvSettings = (env: Environment): AccountSettings => ({
  get: (key) => env[toVariableName(key)] || undefined,
  createError: (message) => new ClientError(message.replace(/\$(\w+)/g, (_, key) => toVariableName(key))),
});

function buildAuth({ get, createError }: AccountSettings): JsonObject {
  function requireSetting<T>(value: T | undefined, keys: string): T {
    if (!value) throw createError(`$auth_url is set, so ${keys} must be set too`);
    return value;
  }
  function getDomain(prefix: string): JsonObject | undefined {
    const id = get(`${prefix}_id`);
    const name = get(`${prefix}_name`);
    return id ? { id } : name ? { name } : undefined;
  }
  /** Keystone identifies a user or project by ID, or by name and domain. */
  function buildReference(
    id: string | undefined,
    name: string | undefined,
    kind: "user" | "project",
  ): JsonObject | undefined {
    const domain = getDomain(`${kind}_domain`) ?? getDomain("domain") ?? { id: get("default_domain") ?? "default" };
    return id ? { id } : name ? { name, domain } : undefined;
  }
  const requireUser = (): JsonObject =>
    requireSetting(buildReference(get("user_id"), get("username"), "user"), "$username or $user_id");

  const id = get("application_credential_id");
  const name = get("application_credential_name");
  if (id || name) {
    // An application credential has an implicit scope, and Keystone rejects an explicit one.
    const secret = requireSetting(get("application_credential_secret"), "$application_credential_secret");
    return {
      identity: {
        methods: ["application_credential"],
        application_credential: id ? { id, secret } : { name, user: requireUser(), secret },
      },
    };
  }
  const password = requireSetting(get("password"), "$password or $application_credential_id");
  const project = requireSetting(
    buildReference(get("project_id"), get("project_name"), "project") ??
      buildReference(get("tenant_id"), get("tenant_name"), "project"),
    "$project_name or $project_id",
  );
  return {
    identity: { methods: ["password"], password: { user: { ...requireUser(), password } } },
    scope: { project },
  };
}

function readTlsFiles({ get, createError }: AccountSettings): Credentials["tls"] {
  // If `key` is not set, the private key is in the `cert` file.
  const [ca, cert, key] = [get("cacert"), get("cert"), get("key") ?? get("cert")].map((path) => path && readText(path));
  if (key && !cert) throw createError("$key is set, so $cert must be set too");
  try {
    createSecureContext({ cert, key });
  } catch {
    throw createError("$cert and $key must be a PEM certificate and its key, without a passphrase");
  }
  return { ca, cert, key };
}

/** Returns undefined if `env` sets neither OS_CLOUD nor OS_AUTH_URL. */
export function readCredentials(env: Environment): Credentials | undefined {
  const cloudName = env.OS_CLOUD?.trim();
  const settings = cloudName ? readCloudSettings(cloudName, env) : createEnvSettings(env);
  const { get, createError } = settings;
  const authUrl = get("auth_url")?.trim() ?? "";
  if (!authUrl && !cloudName) return undefined;
  const parsedUrl = URL.parse(authUrl);
  // The message omits the URL, which may contain a password.
  if (!parsedUrl?.protocol.startsWith("http") || parsedUrl.username)
    throw createError("$auth_url must be an http or https URL, without a username");
  return {
    url: `${authUrl.replace(/(\/v3)?\/*$/, "")}/v3`,
    auth: buildAuth(settings),
    tls: readTlsFiles(settings),
    region: get("region_name"),
    interface: (get("interface") ?? get("endpoint_type") ?? "public").replace(/URL$/, ""),
  };
}
