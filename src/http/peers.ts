// Requests from one replica to another. They carry the token of the original request.
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { buffer } from "node:stream/consumers";
import type { FastifyReply, FastifyRequest } from "fastify";
import type { Logger } from "pino";
import { type NovaBody, removeSecrets } from "../nova/body-schema.ts";
import type { ForwardAttempt } from "../services/scheduling/replica-router.ts";
import {
  ClientDisconnectedError,
  type DeclinedAttempt,
  type SchedulingResponse,
} from "../services/scheduling/request.ts";
import type { Leadership, Peer } from "../store/leadership.ts";
import { RETRY_AFTER_SECONDS } from "../util/async/background-queue.ts";
import { createTimeout } from "../util/async/timeout.ts";
import { ClientError, getErrorMessage } from "../util/errors.ts";
import type { JsonObject } from "../util/json.ts";
import { createRateLimiter } from "../util/rate-limit.ts";
import { SECOND } from "../util/time.ts";
import { createDisconnectSignal } from "./client-disconnect.ts";
import { parseAttemptResult, serializeAttempt } from "./peer-protocol.ts";

const FORWARDED_HEADER = "x-berth-forwarded";
export const REPORT_TIMEOUT_MS = 3 * SECOND;
/** The idle timeout is well below the server's, so that a peer never closes a connection just before its reuse. */
const AGENT_OPTIONS = { keepAlive: true, timeout: 5 * SECOND };
/** These mean that the body is invalid, so every other replica would reject it too. */
const NON_RETRYABLE_STATUSES = [400, 413, 422];

/** A request from a peer is never forwarded again, even if the replicas disagree about the leader. */
export const isFromPeer = ({ headers }: FastifyRequest): boolean => headers[FORWARDED_HEADER] !== undefined;

interface PeerResponse {
  readonly status: number;
  readonly contentType: string;
  readonly payload: Buffer;
}

function parseAttemptResponse({ status, payload }: PeerResponse): SchedulingResponse | DeclinedAttempt {
  if (status !== 200 && !NON_RETRYABLE_STATUSES.includes(status))
    throw new Error(`the peer responded with status ${status}`);
  const json = JSON.parse(payload.toString()) as JsonObject;
  if (status !== 200 && json.error) throw new ClientError(String(json.error), status);
  return parseAttemptResult(json);
}

export function relayResponse({ status, contentType, payload }: PeerResponse, reply: FastifyReply): FastifyReply {
  if (status === 429) reply.header("retry-after", RETRY_AFTER_SECONDS);
  return reply.code(status).type(contentType).send(payload);
}

export class PeerClient {
  private readonly agents = { http: new http.Agent(AGENT_OPTIONS), https: new https.Agent(AGENT_OPTIONS) };
  private readonly mayLog = createRateLimiter(SECOND);
  private readonly leadership: Leadership;
  private readonly log: Logger;

  constructor(leadership: Leadership, log: Logger) {
    this.leadership = leadership;
    this.log = log;
  }

  /** Returns a function that forwards the scheduling request `body`, without its secrets, to a peer. */
  createForwarder(reply: FastifyReply, body: NovaBody): ForwardAttempt {
    return (peer, attempt, timeoutMs) => {
      const forwardedBody = { ...removeSecrets(body), attempt: serializeAttempt(attempt) };
      return this.forwardRequest(reply, peer, forwardedBody, timeoutMs, parseAttemptResponse);
    };
  }

  /** A `preHandler` for routes that need the leader's state. If the leader does not respond, the route runs locally. */
  readonly preferLeader = async (request: FastifyRequest, reply: FastifyReply): Promise<FastifyReply | undefined> => {
    const response = isFromPeer(request) ? undefined : await this.forwardToLeader(reply, undefined, REPORT_TIMEOUT_MS);
    return response && [200, 404, 429].includes(response.status) ? relayResponse(response, reply) : undefined;
  };

  /** Resolves to undefined if no other replica is the leader, or if the leader does not respond within `timeoutMs`. */
  async forwardToLeader(reply: FastifyReply, body: unknown, timeoutMs: number): Promise<PeerResponse | undefined> {
    const { leader } = this.leadership;
    return leader && this.forwardRequest(reply, leader, body, timeoutMs, (response) => response).catch(() => undefined);
  }

  close(): void {
    for (const agent of Object.values(this.agents)) agent.destroy();
  }

  /** Aborts the request to `peer` after `timeoutMs`, or as soon as the original client disconnects. */
  private async forwardRequest<T>(
    reply: FastifyReply,
    peer: Peer,
    body: unknown,
    timeoutMs: number,
    parseResponse: (response: PeerResponse) => T,
  ): Promise<T> {
    const disconnectSignal = createDisconnectSignal(reply);
    using timeout = createTimeout(timeoutMs, disconnectSignal);
    try {
      disconnectSignal.throwIfAborted();
      const response = await this.sendRequest(reply.request, peer, body, timeout.signal);
      const contentType = response.headers["content-type"] ?? "application/json";
      return parseResponse({ status: response.statusCode ?? 500, contentType, payload: await buffer(response) });
    } catch (error) {
      if (disconnectSignal.aborted) throw new ClientDisconnectedError();
      if (!(error instanceof ClientError)) this.logFailure(peer, timeout.signal.reason ?? error);
      throw error;
    }
  }

  private logFailure({ url }: Peer, error: unknown): void {
    if (!this.mayLog()) return;
    const peerRole = url === this.leadership.leader?.url ? "the leader" : "a replica";
    this.log.warn({ url, cause: getErrorMessage(error) }, `${peerRole} did not answer`);
  }

  private async sendRequest(
    request: FastifyRequest,
    { url, certificate }: Peer,
    body: unknown,
    signal: AbortSignal,
  ): Promise<http.IncomingMessage> {
    const { authorization } = request.headers;
    const accept = request.routeOptions.config.parsesLeaderResponse ? undefined : request.headers.accept;
    const peerUrl = new URL(url);
    const { pathname, search } = new URL(request.url, peerUrl);
    const options: http.RequestOptions = {
      method: request.method,
      path: peerUrl.pathname.replace(/\/$/, "") + pathname + search,
      headers: {
        [FORWARDED_HEADER]: "1",
        ...(body !== undefined && { "content-type": "application/json" }),
        ...(authorization && { authorization }),
        ...(accept && { accept }),
      },
      signal,
    };
    // No certificate names a pod's IP address, so pin the certificate that the peer has published in the Lease.
    const tlsOptions = certificate && {
      ca: certificate,
      allowPartialTrustChain: true,
      checkServerIdentity: () => undefined,
    };
    const peerRequest =
      peerUrl.protocol === "https:"
        ? https.request(peerUrl, { ...options, ...tlsOptions, agent: this.agents.https })
        : http.request(peerUrl, { ...options, agent: this.agents.http });
    peerRequest.on("error", () => {}).end(JSON.stringify(body));
    return ((await once(peerRequest, "response")) as [http.IncomingMessage])[0];
  }
}

declare module "fastify" {
  interface FastifyContextConfig {
    /** The route extends the leader's response, so it requests JSON regardless of the client's Accept header. */
    parsesLeaderResponse?: boolean;
  }
}
