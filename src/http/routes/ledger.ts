import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import { Type } from "typebox";
import * as examples from "../../api/examples.ts";
import { HOST_SELECTION_FIELDS } from "../../api/request-schemas.ts";
import {
  HostList,
  HostReport,
  ReservationList,
  ReservationStateSchema,
  ReservationTypeSchema,
} from "../../api/schemas.ts";
import { formatHost, formatHosts, formatReservations } from "../../format/hosts.ts";
import { describeHost, listHosts } from "../../reports/hosts.ts";
import { listReservations } from "../../reports/reservations.ts";
import { resolveQueryProject } from "../../services/input/run-with-lookups.ts";
import { ClientError } from "../../util/errors.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import { describeReportResponses } from "../responses.ts";

const tags = ["Ledger"];

const HostFilter = Type.Object(
  {
    zone: Type.Optional(Type.String()),
    selector: HOST_SELECTION_FIELDS.selector,
    blocks: Type.Optional(
      Type.String({ enum: ["true", "false"], description: "`false` leaves out the list of each host's blocks." }),
    ),
  },
  { additionalProperties: false },
);

const ReservationFilter = Type.Partial(
  Type.Object({
    name: Type.String(),
    type: ReservationTypeSchema,
    state: ReservationStateSchema,
    host: Type.String(),
    project: Type.String(),
    commitment: Type.String(),
  }),
  { additionalProperties: false },
);

export const ledgerRoutes: FastifyPluginAsyncTypebox = async (app) => {
  const { replica, reports } = app;
  app.get(
    "/hosts",
    {
      schema: {
        tags,
        summary: "List the hosts, with what is free and what blocks the rest",
        querystring: HostFilter,
        response: describeReportResponses(HostList, { hosts: [examples.host] }),
      },
    },
    ({ query }, reply) =>
      reports.send(reply, (context) => listHosts(query, query.blocks !== "false", context), formatHosts),
  );

  app.get(
    "/hosts/:name",
    {
      schema: {
        tags,
        summary: "Show one host, with its reservations and VMs",
        params: Type.Object({ name: Type.String() }),
        response: describeReportResponses(HostReport, examples.host),
      },
    },
    ({ params: { name } }, reply) =>
      reports.send(
        reply,
        (context) => {
          const hostState = context.ledger.getHostState(name.toLowerCase());
          if (!hostState)
            throw new ClientError(
              `no Hypervisor and no reservation names the host ${name}${formatSuggestion(name, context.ledger.getHostNames())}`,
              404,
            );
          return describeHost(hostState, context, replica.openstack?.servers);
        },
        formatHost,
      ),
  );

  app.get(
    "/reservations",
    {
      schema: {
        tags,
        summary: "List the reservations, with what each blocks now and why",
        querystring: ReservationFilter,
        response: describeReportResponses(ReservationList, { reservations: [examples.reservation] }),
      },
    },
    async ({ query }, reply) => {
      const filter = { ...query, project: await resolveQueryProject(query.project, replica) };
      return reports.send(reply, (context) => listReservations(filter, context), formatReservations);
    },
  );
};
