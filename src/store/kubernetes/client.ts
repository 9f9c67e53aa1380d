import { addAbortListener } from "node:events";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import {
  type ApiConstructor,
  type ApiType,
  createConfiguration,
  PatchStrategy,
  type RequestContext,
  ResponseContext,
  ServerConfiguration,
  wrapHttpLibrary,
} from "@kubernetes/client-node";
import { type Dispatcher, request } from "undici";
import { type HttpErrorResponse, parseRetryAfter, withRetries } from "../../util/async/retry.ts";
import { createTimeout } from "../../util/async/timeout.ts";
import { MINUTE, SECOND } from "../../util/time.ts";
import type { Connection } from "./connection.ts";
import type { KubeCredentials } from "./credentials.ts";
import { createKubeconfigCredentials, getContextNamespace, POD_CREDENTIALS } from "./credentials.ts";

export class ApiError extends Error implements HttpErrorResponse {
  /** The delay that the server's `Retry-After` header requests. */
  readonly retryAfterMs: number | undefined;
  readonly status: number;
  readonly headers: HttpErrorResponse["headers"];

  constructor(status: number, message: string, headers: HttpErrorResponse["headers"] = {}) {
    super(`the API server answered ${status}: ${message}`);
    this.status = status;
    this.headers = headers;
    this.retryAfterMs = parseRetryAfter(headers);
  }
}

export const hasStatus = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof ApiError && statuses.includes(error.status);

interface KubeRequestOptions {
  readonly timeoutMs?: number;
  readonly signal?: AbortSignal;
}

const REQUEST_TIMEOUT_MS = 10 * SECOND;
/** After this long the credentials are loaded again, which picks up a rotated token. */
const MAX_CONNECTION_AGE_MS = MINUTE;

async function toApiError({ statusCode, headers, body }: Dispatcher.ResponseData): Promise<ApiError> {
  const text = await body.text();
  const isStatusObject = headers["content-type"] === "application/json" && text.startsWith("{");
  const message = isStatusObject ? (JSON.parse(text) as { message?: string }).message : undefined;
  return new ApiError(statusCode, message ?? text.trim().slice(0, 200), headers as HttpErrorResponse["headers"]);
}

/** Runs the Kubernetes library's requests with a timeout and a shared connection pool. The library has neither. */
export class KubeClient {
  private readonly credentials: KubeCredentials;
  private connection: Connection | undefined;

  constructor(credentials: KubeCredentials) {
    this.credentials = credentials;
  }

  async request<A extends ApiType, T>(
    Api: ApiConstructor<A>,
    invoke: (api: A) => Promise<T>,
    { timeoutMs = REQUEST_TIMEOUT_MS, signal }: KubeRequestOptions = {},
  ): Promise<T> {
    using timeout = createTimeout(timeoutMs, signal);
    try {
      const connection = await this.connect(timeout.signal);
      const httpApi = wrapHttpLibrary({ send: (context) => this.sendForLibrary(connection, context, timeout.signal) });
      const baseServer = new ServerConfiguration(connection.serverUrl, {});
      return await invoke(new Api(createConfiguration({ baseServer, httpApi })));
    } catch (error) {
      if (error instanceof ApiError) throw error;
      this.reconnect();
      throw timeout.signal.reason ?? error;
    }
  }

  /** For an idempotent request, which is retried after a 429 or a 5xx, so that a paged list need not restart. */
  requestWithRetries<A extends ApiType, T>(
    Api: ApiConstructor<A>,
    invoke: (api: A) => Promise<T>,
    signal: AbortSignal,
  ): Promise<T> {
    const getErrorResponse = (error: unknown): HttpErrorResponse | undefined =>
      error instanceof ApiError ? error : undefined;
    return withRetries(() => this.request(Api, invoke, { signal }), {
      getErrorResponse,
      signal,
      maxAttempts: 8,
      maxDelayMs: REQUEST_TIMEOUT_MS,
    });
  }

  /**
   * Resolves when the server ends the watch. Rejects if the connection breaks, `signal` aborts or `onEvent` throws.
   * The library's `Watch` takes no signal, and swallows both parse errors and its handler's exceptions.
   */
  async watch(
    path: string,
    query: Record<string, string | number | boolean>,
    signal: AbortSignal,
    onEvent: (type: string, object: unknown) => void,
  ): Promise<void> {
    const connection = await this.connect(signal);
    const { body } = await this.send(connection, connection.serverUrl + path, {
      query: { ...query, watch: true },
      signal,
    });
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    // readline stops listening for errors before it emits a last line that lacks its newline.
    body.on("error", reject);
    // Events are handled as they are read, not in an async loop, so that no other task runs between those of one chunk.
    createInterface({ input: body })
      .on("line", (line) => {
        try {
          const { type, object } = JSON.parse(line) as { type: string; object: unknown };
          if (!body.errored && !signal.aborted) onEvent(type, object);
        } catch (error) {
          body.destroy(error as Error);
          reject(error);
        }
      })
      .on("error", reject)
      .on("close", resolve);
    return promise;
  }

  /** Closes the idle connections, which may be stalled, and loads the credentials again at the next request. */
  reconnect(): void {
    const dispatcher = this.connection?.dispatcher;
    this.connection = undefined;
    // A caller that has just obtained this connection sends its request within the current event-loop turn.
    if (dispatcher) setImmediate(() => void dispatcher.close());
  }

  /** Rejects with an `ApiError` unless the status is 2xx. */
  private async send(
    { dispatcher, headers }: Connection,
    url: string,
    options: Omit<Partial<Dispatcher.RequestOptions>, "origin" | "path">,
  ): Promise<Dispatcher.ResponseData> {
    const response = await request(url, { ...options, headers: { ...options.headers, ...headers }, dispatcher });
    if (response.statusCode < 300) return response;
    if (response.statusCode === 401) {
      this.credentials.invalidate();
      this.reconnect();
    }
    throw await toApiError(response);
  }

  private async sendForLibrary(
    connection: Connection,
    context: RequestContext,
    signal: AbortSignal,
  ): Promise<ResponseContext> {
    const method = context.getHttpMethod();
    const { statusCode, headers, body } = await this.send(connection, context.getUrl(), {
      method,
      headers: { ...context.getHeaders(), ...(method === "PATCH" && { "Content-Type": PatchStrategy.MergePatch }) },
      body: context.getBody() as string | undefined,
      signal,
    });
    return new ResponseContext(statusCode, headers as Record<string, string>, {
      text: () => body.text(),
      stream: () => Readable.toWeb(body) as ReadableStream,
      binary: async () => Buffer.from(await body.arrayBuffer()),
    });
  }

  /** `signal` ends the wait for a credential plugin. The plugin keeps running, for the next caller. */
  private async connect(signal: AbortSignal): Promise<Connection> {
    const ageMs = performance.now() - (this.connection?.createdAt ?? 0);
    if (this.connection && (ageMs > MAX_CONNECTION_AGE_MS || this.credentials.hasExpired())) this.reconnect();
    if (this.connection) return this.connection;
    const aborted = Promise.withResolvers<never>();
    using _listener = addAbortListener(signal, () => aborted.reject(signal.reason));
    const connection = await Promise.race([this.credentials.load().createConnection(), aborted.promise]);
    this.connection ??= connection;
    return this.connection;
  }
}

/** Without `kubeconfig` it uses the pod's credentials. An invalid kubeconfig throws here, not at the first request. */
export function createKubeClient(options: { readonly kubeconfig?: string; readonly namespace?: string }): {
  client: KubeClient;
  namespace: string;
} {
  const credentials = options.kubeconfig ? createKubeconfigCredentials(options.kubeconfig) : POD_CREDENTIALS;
  const contextNamespace = getContextNamespace(credentials.load());
  return { client: new KubeClient(credentials), namespace: options.namespace ?? contextNamespace };
}
