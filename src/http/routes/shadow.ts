// The scheduling routes in shadow mode. The request and the upstream scheduler's response are proxied unchanged, and
// Berth parses them only after Nova has the response.

import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import type { FastifyReply, FastifyRequest } from "fastify";
import { Compile } from "typebox/compile";
import { Agent, request as sendRequest } from "undici";
import type { HostCandidates, VmRequest } from "../../domain/request.ts";
import { NovaBody } from "../../nova/body-schema.ts";
import { recordCells } from "../../nova/cells.ts";
import { parseHostCandidates, parseRequest } from "../../nova/parse-request.ts";
import { decidePlacement } from "../../scheduler/decide.ts";
import { buildFullResponse } from "../../scheduler/response.ts";
import type { Shadow } from "../../services/scheduling/shadow.ts";
import { ClientError, getErrorMessage, ServiceUnavailableError } from "../../util/errors.ts";
import { MINUTE } from "../../util/time.ts";
import { filterStrings } from "../../util/validators.ts";
import { createDisconnectSignal } from "../client-disconnect.ts";
import { parseDryRun } from "../dry-run.ts";
import { parseJsonBody } from "../json-body.ts";
import { createMetricsHook, SCHEDULER_URLS } from "../nova-requests.ts";

/** Nova disconnects long before this, which aborts the upstream request. */
const UPSTREAM_TIMEOUT_MS = MINUTE;

/** HTTP/2 is disabled so that one stalled connection cannot block all requests. */
const dispatcher = new Agent({ allowH2: false });

interface UpstreamResponse {
  readonly status: number;
  readonly contentType: string;
  readonly payload: Buffer;
}

const createJsonResponse = (status: number, value: object): UpstreamResponse => ({
  status,
  contentType: "application/json",
  payload: Buffer.from(JSON.stringify(value)),
});

/** Authenticates with the credentials in the upstream URL. Berth's token is never sent upstream. */
async function forwardToUpstream(
  { origin, pathname, search, username, password }: URL,
  body: Buffer,
  reply: FastifyReply,
): Promise<UpstreamResponse> {
  const credentials = Buffer.from(`${decodeURIComponent(username)}:${decodeURIComponent(password)}`).toString("base64");
  const response = await sendRequest(origin + pathname + search, {
    method: "POST",
    headers: {
      "content-type": "application/json",
      ...((username || password) && { authorization: `Basic ${credentials}` }),
    },
    body,
    signal: createDisconnectSignal(reply),
    headersTimeout: UPSTREAM_TIMEOUT_MS,
    dispatcher,
  });
  const contentType = String(response.headers["content-type"] ?? "application/json");
  return { status: response.statusCode, contentType, payload: Buffer.from(await response.body.arrayBuffer()) };
}

/** Returns the hosts that Nova reads from a response, or undefined if Nova would ignore the response. */
function parseResponseHosts({ status, payload }: UpstreamResponse): string[] | undefined {
  try {
    const { hosts } = JSON.parse(payload.toString()) as { hosts?: unknown };
    return status === 200 && Array.isArray(hosts) ? filterStrings(hosts) : undefined;
  } catch {
    return undefined;
  }
}

/** Builds the response for shadow mode without an upstream scheduler: Nova's hosts, in Nova's order. */
function createPassthroughResponse(rawBody: Buffer): UpstreamResponse {
  const { hosts } = (parseJsonBody(rawBody) ?? {}) as { hosts?: unknown };
  const hostNames = Array.isArray(hosts) ? filterStrings(hosts.map((entry) => entry?.host)) : undefined;
  if (!hostNames) throw new ClientError("hosts is missing");
  if (new Set(hostNames).size < hostNames.length)
    throw new ClientError("hosts repeats a name, as bare-metal nodes do, so Nova must use its own host list", 422);
  return createJsonResponse(200, { hosts: hostNames });
}

interface ShadowOptions {
  readonly shadow: Shadow;
  readonly upstreamUrl: URL | undefined;
}

export const shadowRoutes: FastifyPluginAsyncTypebox<ShadowOptions> = async (app, { shadow, upstreamUrl }) => {
  const { replica } = app;
  const { ledger, log } = replica;
  const bodyValidator = Compile(NovaBody);

  function parseNovaBody(rawBody: Buffer): { body: NovaBody; request: VmRequest; hostCandidates: HostCandidates } {
    const body = parseJsonBody(rawBody);
    if (!bodyValidator.Check(body))
      throw new ClientError(
        "the body is not a scheduling request; post it to /scheduler/explain to see the invalid field",
      );
    return {
      body,
      request: parseRequest(body, (vm) => ledger.getReportingHosts(vm).length > 0),
      hostCandidates: parseHostCandidates(body),
    };
  }

  function recordComparison(rawBody: Buffer, response: UpstreamResponse): void {
    try {
      if (!replica.isReady) throw new Error("Berth has not read the cluster yet");
      const { body, request, hostCandidates } = parseNovaBody(rawBody);
      recordCells(body, ledger);
      // A body with `options` comes from one of Cortex's controllers, and describes no real VM.
      if (!body.options) shadow.observeRequest(request, hostCandidates, parseResponseHosts(response));
    } catch (error) {
      shadow.countResult("notCompared");
      log.warn({ cause: getErrorMessage(error) }, "a call was not compared");
    }
  }

  async function handleSchedulingRequest(
    { body: rawBody = Buffer.alloc(0) }: FastifyRequest<{ Body: Buffer }>,
    reply: FastifyReply,
  ): Promise<unknown> {
    // A dry run is not forwarded, because the upstream scheduler would treat it as a real VM.
    if (parseDryRun(reply.request) !== false) {
      if (!replica.isReady) throw new ServiceUnavailableError("Berth has not read the cluster yet");
      const { request, hostCandidates } = parseNovaBody(rawBody);
      return { hosts: buildFullResponse(decidePlacement(request, hostCandidates, replica.getContext())) };
    }
    const response = !upstreamUrl
      ? createPassthroughResponse(rawBody)
      : await forwardToUpstream(upstreamUrl, rawBody, reply).catch((error) => {
          log.warn({ cause: getErrorMessage(error) }, "the other scheduler did not answer");
          return createJsonResponse(502, { error: "the other scheduler did not answer" });
        });
    // Compare after the response has been sent, so that the comparison cannot delay it.
    reply.raw.once("close", () => recordComparison(rawBody, response));
    return reply.code(response.status).type(response.contentType).send(response.payload);
  }

  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "buffer" }, async (_: unknown, bytes: Buffer) => bytes);
  const schema = {
    tags: ["Nova"],
    summary: "Pass the call to the other scheduler, and compare its answer with Berth's",
  };
  for (const url of SCHEDULER_URLS)
    app.post<{ Body: Buffer }>(
      url,
      { schema, config: { createsHolds: true }, onResponse: createMetricsHook(replica) },
      handleSchedulingRequest,
    );
};
