// Resolved relative to the bundle's URL, so that a reverse proxy can serve Berth under any path prefix.
const API_ROOT_URL = new URL("../", import.meta.url);
// `fetch` rejects a URL that contains credentials. The browser has cached them and sends them automatically.
API_ROOT_URL.username = "";
API_ROOT_URL.password = "";

const DEFAULT_TIMEOUT_MS = 60_000;
const CLIENT_ERROR_STATUSES = [400, 404, 413];

/** A POST request if `body` is set, otherwise a GET request. */
export interface ApiRequest {
  readonly path: string;
  readonly body?: string;
  readonly timeoutMs?: number;
}

/** `message` is shown to the user. */
export class ApiRequestError extends Error {
  /** The HTTP status if Berth rejected the request itself. Undefined if the error may be transient. */
  readonly clientErrorStatus: number | undefined;

  constructor(message: string, clientErrorStatus?: number) {
    super(message);
    this.clientErrorStatus = clientErrorStatus;
  }
}

function parseJson(text: string): { error?: unknown } | undefined {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export async function fetchReport<T>(
  request: ApiRequest,
  signal?: AbortSignal,
): Promise<{ report: T; bodyLength: number }> {
  const { path, body, timeoutMs = DEFAULT_TIMEOUT_MS } = request;
  const timeoutSignal = AbortSignal.timeout(timeoutMs);
  let status: number;
  let text: string;
  try {
    const response = await fetch(new URL(path, API_ROOT_URL), {
      method: body === undefined ? "GET" : "POST",
      body,
      headers: { accept: "application/json" },
      cache: "no-store",
      signal: signal ? AbortSignal.any([signal, timeoutSignal]) : timeoutSignal,
    });
    [status, text] = [response.status, await response.text()];
  } catch {
    throw new ApiRequestError(
      `Berth cannot be reached${timeoutSignal.aborted ? `: no answer in ${timeoutMs / 1000} seconds` : ""}`,
    );
  }
  const report = parseJson(text);
  if (typeof report?.error === "string")
    throw new ApiRequestError(
      `Berth says: ${report.error}`,
      CLIENT_ERROR_STATUSES.includes(status) ? status : undefined,
    );
  if (status !== 200 || !report)
    throw new ApiRequestError(`Berth cannot be reached: something else answered, with HTTP ${status}`);
  return { report: report as T, bodyLength: text.length };
}
