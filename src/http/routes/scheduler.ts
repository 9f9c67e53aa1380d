import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import type { FastifyReply, FastifyRequest } from "fastify";
import { type Static, Type } from "typebox";
import * as examples from "../../api/examples.ts";
import { NovaBody } from "../../nova/body-schema.ts";
import { recordCells } from "../../nova/cells.ts";
import { parseHostCandidates, parseRequest } from "../../nova/parse-request.ts";
import { SCHEDULING_TIMEOUT_MS } from "../../services/scheduling/replica-router.ts";
import type { SchedulingMode, SchedulingRequest } from "../../services/scheduling/request.ts";
import { isClientDisconnected } from "../client-disconnect.ts";
import { parseDryRunOrThrow } from "../dry-run.ts";
import { createMetricsHook, SCHEDULER_URLS } from "../nova-requests.ts";
import { AttemptSchema, parseAttempt, serializeAttemptResult } from "../peer-protocol.ts";
import { isFromPeer } from "../peers.ts";
import { describeErrorResponse } from "../responses.ts";

const SchedulerBody = Type.Object({ ...NovaBody.properties, attempt: Type.Optional(AttemptSchema) });
type SchedulerBody = Static<typeof SchedulerBody>;

const schema = {
  tags: ["Nova"],
  summary: "Filter and rank hosts for a VM, and hold room on the best",
  description:
    "Nova's call. The body is JSON whatever its content type says. On any status but 200, Nova uses its own list.",
  querystring: Type.Object({
    dryRun: Type.Optional(Type.String({ description: "`true` makes no hold.", examples: ["true"] })),
  }),
  body: { ...SchedulerBody, examples: [examples.novaBody] },
  response: {
    200: Type.Object(
      { hosts: Type.Array(Type.String()) },
      {
        description:
          "The held host, and then the best hosts that are safe to fall back to. Without a hold, all that fit.",
        examples: [{ hosts: ["node001"] }],
      },
    ),
    400: describeErrorResponse("The body is malformed.", "spec.nova_object.data.flavor is missing"),
    413: describeErrorResponse("The body is too large.", "the body is larger than 16 MiB"),
    422: describeErrorResponse(
      "Bare-metal nodes share a host name.",
      "hosts repeats a name that has no Hypervisor, as bare-metal nodes do",
    ),
    503: describeErrorResponse("The view has never synced.", "Berth has not read the cluster yet"),
  },
};

function getSchedulingMode({ options }: NovaBody, request: FastifyRequest): SchedulingMode {
  const isDryRun = parseDryRunOrThrow(request);
  if (options?.skip_history) return "unrecorded";
  return isDryRun || options ? "dry run" : "hold";
}

export const schedulerRoutes: FastifyPluginAsyncTypebox = async (app) => {
  const { replica, peers } = app;
  const { ledger, localScheduler, router } = replica;
  const isVmReported = (vm: string): boolean => ledger.getReportingHosts(vm).length > 0;

  async function handleSchedulingRequest(
    body: SchedulerBody,
    request: FastifyRequest,
    reply: FastifyReply,
  ): Promise<object> {
    const schedulingRequest: SchedulingRequest = {
      mode: getSchedulingMode(body, request),
      request: parseRequest(body, isVmReported),
      hostCandidates: parseHostCandidates(body),
      isClientDisconnected: () => isClientDisconnected(reply),
    };
    if (schedulingRequest.mode === "hold") recordCells(body, ledger);
    if (isFromPeer(request) && body.attempt)
      return serializeAttemptResult(await localScheduler.runAttempt(schedulingRequest, parseAttempt(body.attempt)));
    const { hosts, isUnpersisted } = await router.routeRequest(
      schedulingRequest,
      SCHEDULING_TIMEOUT_MS - reply.elapsedTime,
      peers.createForwarder(reply, body),
    );
    // This is a header because Nova ignores a response whose body has any field but `hosts`.
    if (isUnpersisted) reply.header("x-berth-from-memory", "true");
    return { hosts };
  }

  for (const url of SCHEDULER_URLS) {
    app.route<{ Body: SchedulerBody }>({
      method: "POST",
      url,
      schema,
      config: { createsHolds: true },
      handler(request, reply) {
        const { body } = request;
        // `request` outlives the response. Detach the body, whose host list can be a megabyte, so that it is collected.
        Object.assign(request, { body: undefined });
        return handleSchedulingRequest(body, request, reply);
      },
      onResponse: createMetricsHook(replica),
    });
  }
};
