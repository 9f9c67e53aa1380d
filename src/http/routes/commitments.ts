import { isDeepStrictEqual } from "node:util";
import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import type { FastifyReply, FastifyRequest } from "fastify";
import { Type } from "typebox";
import * as examples from "../../api/examples.ts";
import {
  ApplyReport,
  BookingReport,
  CommitmentEndReport,
  CommitmentList,
  InsufficientCapacityReport,
} from "../../api/job-schemas.ts";
import { ApplyRequest, CommitmentRequest } from "../../api/request-schemas.ts";
import { formatApply, formatBooking, formatCommitmentEnd, formatCommitments } from "../../format/commitments.ts";
import { validateCommitmentName } from "../../manifests/commitment.ts";
import { listCommitments, reportApply, reportBooking } from "../../reports/commitments.ts";
import { parseApplyRequest } from "../../services/commitments/commitment-request.ts";
import { sleep } from "../../util/async/clock.ts";
import { createCompletedTask } from "../../util/async/cooperative-tasks.ts";
import { ClientError, ServiceUnavailableError } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";
import { quoteValue } from "../../util/text-format.ts";
import { MINUTE, SECOND } from "../../util/time.ts";
import { createDisconnectSignal } from "../client-disconnect.ts";
import { parseDryRunOrThrow, rejectOtherParameters } from "../dry-run.ts";
import { isFromPeer, relayResponse } from "../peers.ts";
import { describeErrorResponse, describeReportResponses } from "../responses.ts";

const tags = ["Commitments"];
const params = Type.Object({ name: Type.String({ description: "A DNS label." }) });
/** After its start or the loss of the leader, a replica discovers a leader within this time. */
const ELECTION_TIMEOUT_MS = 20 * SECOND;
const LEADER_POLL_INTERVAL_MS = 100;
const BOOKING_TIMEOUT_MS = 5 * MINUTE;

const FORBIDDEN_RESPONSE = describeErrorResponse(
  "The token may not change commitments.",
  "changing a commitment needs a token of the server's --admin-token-file",
);

const DRY_RUN_QUERY = Type.Object({
  dryRun: Type.Optional(Type.String({ description: "`true` changes nothing.", examples: ["true"] })),
});

/** Ignoring `{"dryRun": true}` in the body of a DELETE would end a real commitment. */
function rejectBody({ body }: FastifyRequest): void {
  if (body === undefined || isDeepStrictEqual(body, {})) return;
  const field = isObject(body) ? Object.keys(body)[0] : body;
  throw new ClientError(`${quoteValue(field)} is not a known field: DELETE takes no body, and has no dry run`);
}

export const commitmentRoutes: FastifyPluginAsyncTypebox = async (app) => {
  const { replica, reports, peers } = app;
  const { commitments, leadership, clock } = replica;

  /** A `preHandler` that forwards a write to the leader, because only the leader changes commitments. */
  async function forwardWriteToLeader(request: FastifyRequest, reply: FastifyReply): Promise<FastifyReply | undefined> {
    const { name } = request.params as { name?: string };
    if (name !== undefined) validateCommitmentName(name);
    rejectOtherParameters(request);
    if (request.method === "DELETE") rejectBody(request);
    else if (parseDryRunOrThrow(request)) return undefined;
    commitments.assertSlotsManaged();
    const deadline = clock.monotonic() + (isFromPeer(request) ? 0 : ELECTION_TIMEOUT_MS);
    while (!leadership.isLeader && !leadership.leader && clock.monotonic() < deadline)
      await sleep(clock, LEADER_POLL_INTERVAL_MS);
    if (leadership.isLeader) return undefined;
    const response = isFromPeer(request)
      ? undefined
      : await peers.forwardToLeader(reply, request.body, BOOKING_TIMEOUT_MS);
    if (response) return relayResponse(response, reply);
    throw new ServiceUnavailableError(
      "no leader responded, so the outcome is unknown: a change to a commitment is applied completely or not at all; retry the request",
    );
  }

  app.get(
    "/commitments",
    {
      schema: {
        tags,
        summary: "List the commitments, with their states and slots",
        response: describeReportResponses(CommitmentList, { commitments: [examples.commitment] }),
      },
    },
    (_, reply) => reports.send(reply, listCommitments, formatCommitments),
  );

  app.put(
    "/commitments/:name",
    {
      config: { changesCommitments: true },
      preHandler: forwardWriteToLeader,
      schema: {
        tags,
        summary: "Book a commitment whole or not at all, or change it",
        params,
        querystring: DRY_RUN_QUERY,
        body: { ...CommitmentRequest, examples: [examples.commitmentRequest] },
        response: {
          ...describeReportResponses(BookingReport, examples.booking),
          403: FORBIDDEN_RESPONSE,
          409: {
            ...InsufficientCapacityReport,
            description: "There is too little room.",
            examples: [examples.insufficientCapacity],
          },
        },
      },
    },
    async (request, reply) => {
      const { name } = request.params;
      const isDryRun = parseDryRunOrThrow(request);
      const args = [name, request.body as CommitmentRequest, createDisconnectSignal(reply)] as const;
      const result = await (isDryRun ? commitments.previewBooking(...args) : commitments.book(...args));
      return reports.send(
        reply,
        (context) => reportBooking(name, result, isDryRun, context),
        formatBooking,
        "bookings",
      );
    },
  );

  app.post(
    "/apply",
    {
      config: { changesCommitments: true },
      preHandler: forwardWriteToLeader,
      schema: {
        tags,
        summary: "Store several commitments as they are given. One that does not fit is booked when it does",
        querystring: DRY_RUN_QUERY,
        body: { ...ApplyRequest, examples: [examples.applyRequest] },
        response: { ...describeReportResponses(ApplyReport, examples.apply), 403: FORBIDDEN_RESPONSE },
      },
    },
    async (request, reply) => {
      const isDryRun = parseDryRunOrThrow(request);
      const specsByName = parseApplyRequest(request.body as ApplyRequest);
      const previews = await commitments.apply(specsByName, isDryRun, createDisconnectSignal(reply));
      return reports.send(reply, (context) => reportApply(previews, isDryRun, context), formatApply, "bookings");
    },
  );

  app.delete(
    "/commitments/:name",
    {
      config: { changesCommitments: true },
      preHandler: forwardWriteToLeader,
      schema: {
        tags,
        summary: "End a commitment. Its VMs go on running",
        params,
        // Reject all parameters: ignoring a `dryRun` here would end a real commitment.
        querystring: Type.Object({}, { additionalProperties: false }),
        response: {
          ...describeReportResponses(CommitmentEndReport, { name: "acme-2030", dropped: 40 }),
          403: FORBIDDEN_RESPONSE,
        },
      },
    },
    async ({ params: { name } }, reply) => {
      const droppedCount = await commitments.end(name);
      return reports.send(
        reply,
        () => createCompletedTask({ name, dropped: droppedCount }),
        formatCommitmentEnd,
        "bookings",
      );
    },
  );
};
