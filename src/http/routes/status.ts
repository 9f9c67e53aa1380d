import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import type { FastifyReply } from "fastify";
import { Type } from "typebox";
import * as examples from "../../api/examples.ts";
import { ComparisonReport, SearchReport, type StatusProblem, StatusReport, VmReport } from "../../api/job-schemas.ts";
import { findProblems, findReplicaProblems, toStatusReport } from "../../app/status.ts";
import { getAuthorizedCache } from "../../domain/openstack-cache.ts";
import { formatComparison, formatSearch, formatStatus, formatVm } from "../../format/jobs.ts";
import { searchNames } from "../../reports/search.ts";
import { reportVm } from "../../reports/vm.ts";
import { createCompletedTask } from "../../util/async/cooperative-tasks.ts";
import { ClientError } from "../../util/errors.ts";
import { isFromPeer, REPORT_TIMEOUT_MS } from "../peers.ts";
import { describeReportResponses } from "../responses.ts";

const tags = ["Operations"];

const NO_LEADER_PROBLEM: StatusProblem = {
  kind: "no_leader",
  message:
    "No leader answers, so nothing may be reconciled. If this lasts, look for 'the Lease could not be read or renewed' in the log.",
};

export const statusRoutes: FastifyPluginAsyncTypebox = async (app) => {
  const { replica, reports, peers } = app;
  const { leadership, history, openstack, shadow } = replica;

  /** Only the leader knows the unprotected VMs, so `/status` merges its problems with this replica's. */
  async function fetchLeaderProblems(reply: FastifyReply): Promise<StatusProblem[] | undefined> {
    const response = isFromPeer(reply.request)
      ? undefined
      : await peers.forwardToLeader(reply, undefined, REPORT_TIMEOUT_MS);
    return response?.status === 200 ? (JSON.parse(response.payload.toString()) as StatusReport).problems : undefined;
  }

  app.get(
    "/status",
    {
      config: { parsesLeaderResponse: true },
      schema: {
        tags,
        summary: "Say what is wrong, worst first, and what to do",
        response: describeReportResponses(StatusReport, examples.status),
      },
    },
    async (_, reply) => {
      const leaderProblems = await fetchLeaderProblems(reply);
      const expectsRemoteLeader = leadership.isElection && !leadership.isLeader;
      return reports.send(
        reply,
        function* (context) {
          if (!leaderProblems) {
            const problems = [
              ...(yield* findProblems(replica, context)),
              ...(expectsRemoteLeader ? [NO_LEADER_PROBLEM] : []),
            ];
            return { ...toStatusReport(problems), shadow: shadow && true };
          }
          const localProblems = findReplicaProblems(replica).filter(
            (problem) => !leaderProblems.some(({ message }) => message === problem.message),
          );
          return toStatusReport([
            ...localProblems.map((problem) => ({
              ...problem,
              message: `On the replica that was asked: ${problem.message}`,
            })),
            ...leaderProblems,
          ]);
        },
        formatStatus,
      );
    },
  );

  app.get(
    "/vms/:id",
    {
      preHandler: peers.preferLeader,
      schema: {
        tags: ["Ledger"],
        summary: "Show a VM's host, slots, holds and decisions",
        params: Type.Object({ id: Type.String({ description: "In any letter case, or its start." }) }),
        response: describeReportResponses(VmReport, examples.vm),
      },
    },
    async ({ params: { id } }, reply) => {
      await replica.refusalArchive?.load();
      return reports.send(
        reply,
        (context) => reportVm(id, context, history, getAuthorizedCache(openstack)?.servers),
        formatVm,
      );
    },
  );

  app.get(
    "/search",
    {
      preHandler: peers.preferLeader,
      schema: {
        tags: ["Ledger"],
        summary: "Find hosts, VMs, reservations, projects and commitments by a part of their name",
        querystring: Type.Object(
          { q: Type.String({ maxLength: 300, examples: ["a"] }) },
          { additionalProperties: false },
        ),
        response: describeReportResponses(SearchReport, examples.search),
      },
    },
    async ({ query: { q: searchText } }, reply) => {
      await replica.refusalArchive?.load();
      return reports.send(
        reply,
        (context) => searchNames(searchText, context, history, getAuthorizedCache(openstack)?.servers),
        formatSearch,
      );
    },
  );

  app.get(
    "/comparison",
    {
      schema: {
        tags,
        summary: "In the shadow: how Berth's answers differ from the other scheduler's",
        response: describeReportResponses(ComparisonReport, examples.comparison),
      },
    },
    (_, reply) => {
      if (!shadow)
        throw new ClientError("there is no comparison, because this server was started without --shadow", 404);
      return reports.send(reply, () => createCompletedTask(shadow.report), formatComparison);
    },
  );
};
