import pLimit from "p-limit";
import { Agent, fetch, type RequestInit } from "undici";
import { type HttpErrorResponse, withRetries } from "../../util/async/retry.ts";
import { createTimeout } from "../../util/async/timeout.ts";
import { getErrorMessage } from "../../util/errors.ts";
import { MINUTE, SECOND } from "../../util/time.ts";
import type { Credentials } from "./credentials.ts";

export type ServiceType = "compute" | "placement" | "identity";

interface KeystoneToken {
  readonly id: string;
  /** On the monotonic clock. */
  readonly renewAt: number;
  readonly endpoints: ReadonlyMap<string, string>;
}

interface TokenResponseBody {
  readonly token: {
    readonly issued_at?: string;
    readonly expires_at: string;
    readonly catalog?: readonly {
      readonly type: string;
      readonly endpoints: readonly { interface: string; url: string; region?: string; region_id?: string }[];
    }[];
  };
}

interface BufferedResponse {
  readonly status: number;
  readonly body: Blob;
  readonly headers: Readonly<Record<string, string | undefined>>;
}

/** Called once for each `Session.get`, after its last retry. */
type RequestObserver = (service: ServiceType, isOk: boolean) => void;

export class StatusError extends Error implements HttpErrorResponse {
  readonly status: number;
  readonly headers: HttpErrorResponse["headers"];

  constructor(service: string, requestLine: string, { status, headers }: BufferedResponse) {
    super(`${service} answered ${status} to ${requestLine}`);
    this.status = status;
    // The other headers may contain a token.
    this.headers = { "retry-after": headers["retry-after"], date: headers.date };
  }
}

const MICROVERSIONS: Partial<Record<ServiceType, string>> = {
  // 2.47 embeds the flavor in a server, and 2.64 adds `rules` to a server group. From 2.69, Nova returns partial
  // records for the servers of a cell that is down.
  compute: "2.64",
  // From 1.27 a provider's summary has all its resource classes, and from 1.29 nested providers have summaries too.
  placement: "1.29",
};
const REQUEST_TIMEOUT_MS = 30 * SECOND;
const MAX_CONCURRENT_REQUESTS = 8;
/** Keystone locks an account after repeated failures, so a failed login is not repeated within this time. */
const LOGIN_BACKOFF_MS = 5 * SECOND;

const parseJson = async <T>(body: Blob): Promise<T> => JSON.parse(await body.text());

/** Sends authenticated GET requests to OpenStack, with bounded concurrency. Its errors never contain a credential. */
export class Session {
  private token: Promise<KeystoneToken> | undefined;
  private readonly limitConcurrency = pLimit(MAX_CONCURRENT_REQUESTS);
  private readonly dispatcher: Agent;
  /** Nova's wall clock, from the `Date` header of its last response, minus the local monotonic clock. */
  private novaClockOffsetMs = Infinity;
  private readonly credentials: Credentials;
  private readonly stopSignal: AbortSignal;
  private readonly onRequest: RequestObserver;

  constructor(credentials: Credentials, stopSignal: AbortSignal, onRequest: RequestObserver) {
    this.credentials = credentials;
    this.stopSignal = stopSignal;
    this.onRequest = onRequest;
    this.dispatcher = new Agent({ connect: credentials.tls, allowH2: false });
    stopSignal.addEventListener("abort", () => void this.dispatcher.destroy());
  }

  async hasEndpoint(service: ServiceType): Promise<boolean> {
    return (await this.getToken()).endpoints.has(service);
  }

  /** Resolves to undefined if the service reports that the resource does not exist. */
  async get<T>(
    service: ServiceType,
    path: string,
    parseBody: (body: Blob) => Promise<T> = parseJson,
  ): Promise<T | undefined> {
    try {
      // The limit applies to each attempt, so that a request in backoff does not count against it.
      const body = await this.runWithRetries(() => this.limitConcurrency(() => this.fetchBody(service, path)));
      const result = body && (await parseBody(body));
      this.onRequest(service, true);
      return result;
    } catch (error) {
      this.onRequest(service, false);
      throw error;
    }
  }

  /** Converts by Nova's wall clock or the local one, whichever is behind. */
  toWallTime(monotonicTime: number): number {
    return monotonicTime + Math.min(this.novaClockOffsetMs, Date.now() - performance.now());
  }

  private runWithRetries<T>(attempt: () => Promise<T>): Promise<T> {
    return withRetries(attempt, {
      signal: this.stopSignal,
      getErrorResponse: (error) => (error instanceof StatusError ? error : undefined),
    });
  }

  /** After a 401 it retries once with a new token, and passes the old one as `rejectedToken`. */
  private async fetchBody(
    service: ServiceType,
    path: string,
    rejectedToken?: KeystoneToken,
  ): Promise<Blob | undefined> {
    const token = await this.getToken(rejectedToken);
    const endpoint = token.endpoints.get(service);
    if (!endpoint)
      throw new Error(
        `Keystone's catalog has no ${this.credentials.interface} ${service} endpoint; check the region and interface settings`,
      );
    const microversion = MICROVERSIONS[service];
    const versionHeader = microversion && { "openstack-api-version": `${service} ${microversion}` };
    const response = await this.sendRequest(endpoint + path, {
      headers: { "x-auth-token": token.id, ...versionHeader },
    });
    const { status, body, headers } = response;
    if (status === 401 && !rejectedToken) return this.fetchBody(service, path, token);
    // A proxy without a route also returns 404, which must not be mistaken for a deleted server.
    if (status === 404 && (service !== "compute" || (await body.text()).includes('"itemNotFound"'))) return undefined;
    if (status !== 200) throw new StatusError(service, `GET ${path.split("?")[0]}`, response);
    if (service === "compute")
      this.novaClockOffsetMs = (Date.parse(headers.date ?? "") || Infinity) - performance.now();
    return body;
  }

  private async sendRequest(url: string, init: RequestInit): Promise<BufferedResponse> {
    this.stopSignal.throwIfAborted();
    const headers = { accept: "application/json", "content-type": "application/json", ...(init.headers as object) };
    using timeout = createTimeout(REQUEST_TIMEOUT_MS);
    const response = await fetch(url, {
      ...init,
      headers,
      dispatcher: this.dispatcher,
      // Following a redirect would send the token or the password to its target.
      redirect: "error",
      signal: timeout.signal,
    });
    // Each chunk is copied into a Blob as it arrives. A Blob of Blobs can then be passed to a worker without a copy.
    const chunks: Blob[] = [];
    for await (const chunk of response.body ?? []) chunks.push(new Blob([chunk]));
    return { status: response.status, body: new Blob(chunks), headers: Object.fromEntries(response.headers) };
  }

  /**
   * Logs in if the cached token is missing, due for renewal, or `rejectedToken`. Concurrent callers share one login.
   */
  private async getToken(rejectedToken?: KeystoneToken): Promise<KeystoneToken> {
    const tokenPromise = this.token;
    const token = await tokenPromise;
    if (token && token !== rejectedToken && performance.now() < token.renewAt) return token;
    if (this.token === tokenPromise || !this.token) {
      // The login has its own retries. Its failure becomes a plain Error, so that the waiting request does not retry
      // too.
      this.token = this.runWithRetries(() => this.logIn()).catch((error) =>
        Promise.reject(new Error(getErrorMessage(error))),
      );
      this.token.catch(() => setTimeout(() => (this.token = undefined), LOGIN_BACKOFF_MS).unref());
    }
    return this.token;
  }

  /**
   * Returns the v2.1 endpoint. A catalog may have Nova's unversioned root, or the old /v2, which has no microversions.
   */
  private async resolveComputeEndpoint(endpoint: string): Promise<string> {
    if (/\/v2(\.1)?(\/|$)/.test(new URL(endpoint).pathname)) return endpoint.replace(/\/v2(?=(\/[^/]+)?$)/, "/v2.1");
    const response = await this.sendRequest(`${endpoint}/`, {});
    if (response.status === 429 || response.status >= 500) throw new StatusError("compute", "GET /", response);
    return (await response.body.text()).includes('"versions"') ? `${endpoint}/v2.1` : endpoint;
  }

  private async logIn(): Promise<KeystoneToken> {
    const { url, auth, region, interface: endpointInterface } = this.credentials;
    const requestedAt = performance.now();
    const response = await this.sendRequest(`${url}/auth/tokens`, { method: "POST", body: JSON.stringify({ auth }) });
    const id = response.headers["x-subject-token"];
    if (response.status !== 201 || !id) throw new StatusError("Keystone", "the login (POST /auth/tokens)", response);
    const { issued_at, expires_at, catalog = [] } = (await parseJson<TokenResponseBody>(response.body)).token;
    const endpoints = new Map<string, string>();
    for (const service of catalog) {
      const match = service.endpoints.find(
        (endpoint) =>
          endpoint.interface === endpointInterface &&
          (!region || region === endpoint.region_id || region === endpoint.region),
      );
      if (match) endpoints.set(service.type, match.url.replace(/\/$/, ""));
    }
    const computeEndpoint = endpoints.get("compute");
    if (computeEndpoint) endpoints.set("compute", await this.resolveComputeEndpoint(computeEndpoint));
    endpoints.set("identity", url);
    // Both timestamps come from Keystone's clock, since the local wall clock may be wrong.
    const lifetimeMs = Date.parse(expires_at) - (Date.parse(issued_at ?? response.headers.date ?? "") || Date.now());
    return { id, endpoints, renewAt: requestedAt + (lifetimeMs > 0 ? lifetimeMs * 0.8 : MINUTE) };
  }
}
