import { hash, timingSafeEqual } from "node:crypto";
import { isIP } from "node:net";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { ClientError } from "../../util/errors.ts";
import { quoteValue } from "../../util/text-format.ts";
import { parseDryRun } from "../dry-run.ts";

export interface AccessPolicy {
  /** Returns the currently valid tokens. If undefined, no token is required. */
  readonly getTokens: (() => readonly string[]) | undefined;
  /** Returns the tokens that may also book and end commitments. If undefined, there are none. */
  readonly getAdminTokens?: (() => readonly string[]) | undefined;
  /** Whether the server listens only on loopback. If so, and no token is configured, any client may book. */
  readonly isLoopback?: boolean;
  /** Whether browsers may use a DNS name without a token, for example behind the operator's proxy. */
  readonly allowsAnyHostName: boolean;
}

/** Digests have a fixed length, so comparing them leaks neither the length nor a prefix of a token. */
const hashToken = (token: string): Buffer => hash("sha256", token, "buffer");

/**
 * Returns the Bearer token or the Basic password of an Authorization header. Only the password's first line counts,
 * because Prometheus sends the whole Secret, which has several tokens during a rotation.
 */
function parseToken(authorization = ""): string | undefined {
  const [, scheme = "", value = ""] = /^(bearer|basic) +(.*)$/i.exec(authorization) ?? [];
  if (scheme.toLowerCase() !== "basic") return value || undefined;
  const credentials = Buffer.from(value, "base64").toString();
  return credentials.includes(":") ? credentials.slice(credentials.indexOf(":") + 1).split(/\r?\n/, 1)[0] : undefined;
}

function hasValidToken(validTokens: readonly string[], { headers }: FastifyRequest): boolean {
  const requestDigest = hashToken(parseToken(headers.authorization) ?? "");
  return validTokens.filter((token) => timingSafeEqual(hashToken(token), requestDigest)).length > 0;
}

/** Nova's token is stored on every nova-scheduler host, so it must not be able to reserve a zone's capacity. */
function checkAdminAccess(request: FastifyRequest, { getTokens, getAdminTokens, isLoopback }: AccessPolicy): void {
  const mayWrite = getAdminTokens
    ? hasValidToken(getAdminTokens(), request) && !hasValidToken(getTokens?.() ?? [], request)
    : !getTokens && isLoopback;
  if (!mayWrite) throw new ClientError("changing a commitment needs a token of the server's --admin-token-file", 403);
}

/** Whether the request has a valid token, or none is required. */
export const isAuthenticated = (request: FastifyRequest, { getTokens, getAdminTokens }: AccessPolicy): boolean =>
  !getTokens || hasValidToken(getAdminTokens ? [...getTokens(), ...getAdminTokens()] : getTokens(), request);

function checkToken(request: FastifyRequest, reply: FastifyReply, access: AccessPolicy): void {
  if (isAuthenticated(request, access)) return;
  reply.header("www-authenticate", 'Basic realm="Berth", charset="UTF-8"');
  throw new ClientError("the token is missing or wrong; send it as a Bearer token or as the Basic password", 401);
}

/**
 * Prevents cross-site request forgery. A browser attaches a stored password to any page's POST, and since Berth
 * accepts JSON with any content type, that POST needs no CORS preflight.
 */
function checkOrigin({ method, headers }: FastifyRequest): void {
  if (method === "GET" || method === "HEAD") return;
  const { origin, host, "sec-fetch-site": fetchSite } = headers;
  const isSameOrigin = fetchSite
    ? fetchSite === "same-origin" || fetchSite === "none"
    : !origin || (URL.canParse(origin) && new URL(origin).host === host);
  if (!isSameOrigin) throw new ClientError(`a cross-origin ${method} request from a browser is not allowed`, 403);
}

/** Prevents DNS rebinding, by which another site's page passes `checkOrigin`. A token prevents it too. */
function checkHostName({ headers, hostname }: FastifyRequest): void {
  const isBrowser = headers.origin !== undefined || headers["user-agent"]?.startsWith("Mozilla/");
  if (!isBrowser || hostname === "localhost" || isIP(hostname.replace(/^\[|]$/g, ""))) return;
  throw new ClientError(
    `host name ${quoteValue(hostname)} is not allowed: without --token-file, a browser must use localhost or an IP address`,
    403,
  );
}

/** Throws a ClientError unless `access` allows the request. */
function checkAccess(request: FastifyRequest, reply: FastifyReply, access: AccessPolicy): void {
  const { getTokens, allowsAnyHostName } = access;
  const { createsHolds, changesCommitments } = request.routeOptions.config;
  checkOrigin(request);
  if (getTokens) checkToken(request, reply, access);
  else if (!allowsAnyHostName || createsHolds || changesCommitments) checkHostName(request);
  if (changesCommitments && !(request.method !== "DELETE" && parseDryRun(request))) checkAdminAccess(request, access);
}

/** Authenticates and authorizes the requests of `scope`. */
export function requireAccess(scope: FastifyInstance, access: AccessPolicy): void {
  scope.addHook("onRequest", (request, reply, done) => {
    checkAccess(request, reply, access);
    done();
  });
}

declare module "fastify" {
  interface FastifyContextConfig {
    /** The route serves scheduling requests, which create holds unless they are dry runs. */
    createsHolds?: boolean;
    /** The route changes commitments, unless the request is a dry run. */
    changesCommitments?: boolean;
  }
}
