import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import { Type } from "typebox";
import * as examples from "../../api/examples.ts";
import type { HostSelection } from "../../api/request-schemas.ts";
import { DrillList, DrillReport, FailoverReport } from "../../api/schemas.ts";
import { formatDrill, formatDrills, formatFailover } from "../../format/failover.ts";
import type { Ledger } from "../../ledger/ledger.ts";
import { reportDrill, reportDrills } from "../../reports/drill.ts";
import { reportFailover } from "../../reports/failover.ts";
import { groupHostsByLabel, resolveHostSelection } from "../../services/input/resolve-names.ts";
import { createHostsBodySchema, resolveRequiredHosts } from "../hosts-body.ts";
import { describeReportResponses } from "../responses.ts";

const tags = ["Failover"];

/** Returns the groups of hosts that fail together: one per value of the label `by`, or else one per host. */
function resolveHostGroups({ by, ...selection }: HostSelection & { by?: string }, ledger: Ledger): string[][] {
  if (by === undefined) return resolveRequiredHosts(selection, ledger).map((host) => [host]);
  return groupHostsByLabel(resolveHostSelection(selection, ledger) ?? ledger.getHostNames(), by, ledger);
}

export const failoverRoutes: FastifyPluginAsyncTypebox = async (app) => {
  const { replica, reports, peers } = app;
  app.post(
    "/drill",
    {
      schema: {
        tags,
        summary: "Say what would happen if these hosts failed together now",
        body: createHostsBodySchema(),
        response: describeReportResponses(DrillReport, examples.drill),
      },
    },
    ({ body }, reply) =>
      reports.send(
        reply,
        (context) => reportDrill(resolveRequiredHosts(body, context.ledger), context, replica.openstack),
        formatDrill,
        "drills",
      ),
  );

  app.post(
    "/drill/each",
    {
      schema: {
        tags,
        summary: "Drill each of these hosts on its own, or each rack",
        body: createHostsBodySchema({
          by: Type.Optional(
            Type.String({
              description: "A label. The hosts that have the same value fail together; by default all hosts count.",
            }),
          ),
        }),
        response: describeReportResponses(DrillList, { drills: [examples.drill] }),
      },
    },
    ({ body }, reply) =>
      reports.send(
        reply,
        (context) => reportDrills(resolveHostGroups(body, context.ledger), context, replica.openstack),
        formatDrills,
        "drills",
      ),
  );

  app.get(
    "/failover",
    {
      preHandler: peers.preferLeader,
      schema: {
        tags,
        summary: "Show what the planner reserves, and which VMs it cannot protect",
        response: describeReportResponses(FailoverReport, examples.failover),
      },
    },
    (_, reply) =>
      reports.send(
        reply,
        (context) => reportFailover(replica.failoverController.coverage, context, replica.openstack),
        formatFailover,
      ),
  );
};
