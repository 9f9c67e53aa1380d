import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import type { FastifyRequest } from "fastify";
import { type Static, Type } from "typebox";
import * as examples from "../../api/examples.ts";
import { DecisionList, DecisionOutcome, IntentSchema } from "../../api/schemas.ts";
import { parseUserPastTime } from "../../domain/parse-user-input.ts";
import { formatDecisions, formatVmDecisions } from "../../format/decisions.ts";
import { resolveVmId } from "../../services/input/resolve-names.ts";
import { resolveQueryProject } from "../../services/input/run-with-lookups.ts";
import type { Task } from "../../util/async/cooperative-tasks.ts";
import { ClientError } from "../../util/errors.ts";
import { quoteValue } from "../../util/text-format.ts";
import { describeReportResponses } from "../responses.ts";

const DEFAULT_LIMIT = 50;
const MAX_LIMIT = 1000;

const commonSchema = {
  tags: ["History"],
  querystring: Type.Partial(
    Type.Object({
      project: Type.String(),
      intent: IntentSchema,
      outcome: DecisionOutcome,
      host: Type.String({ description: "One of the best hosts, or of the nearest misses." }),
      since: Type.String({ description: "A duration such as 90m or 2d, or a time such as 2030-01-31T12:00Z." }),
      id: Type.String({ description: "Only the decision with this ID." }),
      limit: Type.String({ description: `At most ${MAX_LIMIT}. Default: ${DEFAULT_LIMIT}.` }),
    }),
    { additionalProperties: false },
  ),
  response: describeReportResponses(DecisionList, examples.decisions),
};

function parseLimit(text = String(DEFAULT_LIMIT)): number {
  const limit = Number(text);
  if (!Number.isInteger(limit) || limit < 1 || limit > MAX_LIMIT)
    throw new ClientError(`limit must be an integer from 1 to ${MAX_LIMIT}, not ${quoteValue(text)}`);
  return limit;
}

export const historyRoutes: FastifyPluginAsyncTypebox = async (app) => {
  const { replica, reports, peers } = app;
  const { history, clock } = replica;
  const preHandler = [
    peers.preferLeader,
    async (): Promise<void> => replica.refusalArchive?.load(),
    replaceProjectName,
  ];

  async function replaceProjectName(request: FastifyRequest): Promise<void> {
    const query = request.query as { project?: string };
    if (query.project && !Iterator.from(history.getProjects()).some((id) => id === query.project))
      query.project = await resolveQueryProject(query.project, replica);
  }

  function findDecisions(
    { since, id, limit, ...query }: Static<typeof commonSchema.querystring>,
    vm?: string,
  ): Task<DecisionList> {
    const filter = {
      ...query,
      vm,
      since: since ? parseUserPastTime(since, "since", clock.now()) : undefined,
      id: id ? Number(id) : undefined,
    };
    return history.findDecisions(filter, parseLimit(limit));
  }

  app.get(
    "/decisions",
    { preHandler, schema: { ...commonSchema, summary: "List recent decisions, as they were made" } },
    ({ query }, reply) => reports.send(reply, () => findDecisions(query), formatDecisions),
  );

  app.get(
    "/decisions/:vm",
    {
      preHandler,
      schema: {
        ...commonSchema,
        summary: "Show the recent decisions for one VM",
        params: Type.Object({ vm: Type.String() }),
      },
    },
    ({ query, params: { vm } }, reply) =>
      reports.send(
        reply,
        function* ({ ledger }) {
          const report = yield* findDecisions(query, (yield* resolveVmId(vm, ledger, history.getVmIds())) ?? vm);
          if (report.decisions.length > 0) return report;
          throw new ClientError(
            `no recent decision for VM ${vm} matches the query; older decisions are only in the log`,
            404,
          );
        },
        formatVmDecisions,
      ),
  );
};
