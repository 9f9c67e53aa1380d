import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import type { FastifyReply } from "fastify";
import { Type } from "typebox";
import * as examples from "../../api/examples.ts";
import { HOST_SELECTION_FIELDS, VM_FIELDS, type VmQuery } from "../../api/request-schemas.ts";
import { CapacityReport, CapacityTotals, Explanation } from "../../api/schemas.ts";
import { formatCapacity, formatExplanation } from "../../format/decisions.ts";
import { formatTotals } from "../../format/jobs.ts";
import type { NovaExplainBody } from "../../nova/body-schema.ts";
import { reportCapacity } from "../../reports/capacity.ts";
import { explainRequest } from "../../reports/explanation.ts";
import { reportTotals } from "../../reports/totals.ts";
import { describeReportResponses } from "../responses.ts";
import { createVmQueryResolver, VM_QUERY_BODY_SCHEMA } from "../vm-query-body.ts";

export const vmQueryRoutes: FastifyPluginAsyncTypebox = async (app) => {
  const { replica, reports } = app;
  app.post<{ Body: NovaExplainBody | VmQuery }>(
    "/scheduler/explain",
    {
      schema: {
        tags: ["Questions"],
        summary: "Say where a VM would go, and why not elsewhere",
        description: "Takes Nova's body, or a short form. Without `hosts` it judges them all. It makes no hold.",
        body: VM_QUERY_BODY_SCHEMA,
        response: describeReportResponses(Explanation, examples.explanation),
      },
    },
    async ({ body }, reply) => {
      const resolveQuery = await createVmQueryResolver(body, replica);
      return reports.send(
        reply,
        function* (context) {
          return yield* explainRequest(yield* resolveQuery(context), context);
        },
        formatExplanation,
      );
    },
  );

  async function sendCapacityReport(body: NovaExplainBody | VmQuery, reply: FastifyReply): Promise<FastifyReply> {
    const resolveQuery = await createVmQueryResolver(body, replica);
    return reports.send(
      reply,
      function* (context) {
        return yield* reportCapacity(yield* resolveQuery(context), context);
      },
      formatCapacity,
    );
  }

  app.post<{ Body: NovaExplainBody | VmQuery }>(
    "/capacity",
    {
      schema: {
        tags: ["Questions"],
        summary: "Count how many more such VMs fit, for a body that /scheduler/explain takes",
        body: VM_QUERY_BODY_SCHEMA,
        response: describeReportResponses(CapacityReport, examples.capacity),
      },
    },
    ({ body }, reply) => sendCapacityReport(body, reply),
  );

  app.get(
    "/capacity",
    {
      schema: {
        tags: ["Questions"],
        summary: "Count how many more such VMs fit, per zone; without a VM, give each zone's totals",
        querystring: Type.Object(
          { ...VM_FIELDS, selector: HOST_SELECTION_FIELDS.selector },
          { additionalProperties: false },
        ),
        response: describeReportResponses(Type.Union([CapacityReport, CapacityTotals]), examples.capacity),
      },
    },
    ({ query }, reply) =>
      Object.keys(query).some((field) => field !== "zone")
        ? sendCapacityReport(query, reply)
        : reports.send(reply, (context) => reportTotals(query.zone || undefined, context), formatTotals),
  );
};
