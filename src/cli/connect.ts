// The API client of the commands. It sends requests to a running server, or to the same routes on a snapshot.

import { CACHE_AGE_HEADER } from "../format/summaries.ts";
import { readTokens } from "../http/secrets.ts";
import { ClientError, getErrorMessage } from "../util/errors.ts";
import { MINUTE } from "../util/time.ts";
import type { HttpMethod, Transport } from "./transport.ts";

export interface SourceFlags {
  readonly url?: string;
  readonly state?: string;
  readonly config?: string;
  readonly tokenFile?: string;
}

export const DEFAULT_URL = "http://127.0.0.1:8080";

const REQUEST_TIMEOUT_MS = 5 * MINUTE;

/** `method` defaults to POST if there is a `body`, and to GET otherwise. */
export type ApiClient = <T>(path: string, body?: unknown, method?: HttpMethod) => Promise<T>;

function createHttpTransport({ url = DEFAULT_URL, tokenFile }: SourceFlags): Transport {
  const parsedUrl = URL.parse(url.includes("://") ? url : `http://${url}`);
  // The message omits `url`, which may contain a password.
  if (!parsedUrl) throw new ClientError(`--url must be a URL such as ${DEFAULT_URL}`);
  const { origin, pathname, password } = parsedUrl;
  const token = tokenFile ? readTokens(tokenFile)[0] : decodeURIComponent(password);
  const headers = token ? { authorization: `Basic ${Buffer.from(`:${token}`).toString("base64")}` } : undefined;
  return async (method, path, body) => {
    try {
      const init = {
        method,
        body,
        headers,
        signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
      };
      const response = await fetch(origin + pathname.replace(/\/$/, "") + path, init);
      const cacheAgeSeconds = response.headers.get(CACHE_AGE_HEADER);
      if (cacheAgeSeconds)
        process.stderr.write(
          `Warning: Berth's view of the cluster is ${Number(cacheAgeSeconds)} s old; see 'berth status'.\n`,
        );
      return { status: response.status, text: await response.text() };
    } catch (error) {
      throw new ClientError(
        `cannot reach Berth at ${origin} (${getErrorMessage((error as Error).cause ?? error)}); specify --url, or --state for a snapshot`,
      );
    }
  };
}

export async function createApiClient(flags: SourceFlags): Promise<ApiClient> {
  const sendRequest = flags.state
    ? await (await import("./snapshot.ts")).createSnapshotTransport(flags.state, flags.config)
    : createHttpTransport(flags);
  return async <T>(path: string, body?: unknown, method: HttpMethod = body === undefined ? "GET" : "POST") => {
    const { status, text } = await sendRequest(method, path, body === undefined ? undefined : JSON.stringify(body));
    if (status === 401) throw new ClientError("the token is missing or wrong; specify a valid one with --token-file");
    if (!text.startsWith("{"))
      throw new ClientError(`the server at --url is not Berth: its response (status ${status}) is not a JSON object`);
    const json = JSON.parse(text) as T & { error?: string };
    if (status !== 200) throw new ClientError(json.error ?? `the server responded with status ${status}`, status);
    return json;
  };
}
