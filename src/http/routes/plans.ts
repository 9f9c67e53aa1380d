// Routes that plan migrations. They are read-only: Berth never migrates a VM.

import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import * as examples from "../../api/examples.ts";
import { DrainReport, MakeRoomReport } from "../../api/job-schemas.ts";
import type { VmQuery } from "../../api/request-schemas.ts";
import { formatDrain, formatMakeRoom } from "../../format/jobs.ts";
import type { NovaExplainBody } from "../../nova/body-schema.ts";
import { reportDrain, reportMakeRoom } from "../../reports/plans.ts";
import { createHostsBodySchema, resolveRequiredHosts } from "../hosts-body.ts";
import { describeReportResponses } from "../responses.ts";
import { createVmQueryResolver, VM_QUERY_BODY_SCHEMA } from "../vm-query-body.ts";

const tags = ["Plans"];

export const planRoutes: FastifyPluginAsyncTypebox = async (app) => {
  const { replica, reports } = app;
  const { openstack } = replica;

  app.post(
    "/drain",
    {
      schema: {
        tags,
        summary: "Plan the migrations that empty these hosts for maintenance",
        body: createHostsBodySchema(),
        response: describeReportResponses(DrainReport, examples.drain),
      },
    },
    ({ body }, reply) =>
      reports.send(
        reply,
        (context) => reportDrain(resolveRequiredHosts(body, context.ledger), context, openstack),
        formatDrain,
        "drills",
      ),
  );

  app.post<{ Body: NovaExplainBody | VmQuery }>(
    "/make-room",
    {
      schema: {
        tags,
        summary: "Find few live migrations after which a VM fits",
        description: "Takes what /scheduler/explain takes. `hosts` and `selector` say where the room may be made.",
        body: VM_QUERY_BODY_SCHEMA,
        response: describeReportResponses(MakeRoomReport, examples.makeRoom),
      },
    },
    async ({ body }, reply) => {
      const resolveQuery = await createVmQueryResolver(body, replica);
      return reports.send(
        reply,
        function* (context) {
          return yield* reportMakeRoom(yield* resolveQuery(context), context, openstack);
        },
        formatMakeRoom,
        "drills",
      );
    },
  );
};
