import type { FastifyInstance } from "fastify";
import type { Replica } from "../../app/replica.ts";
import { PeerClient } from "../peers.ts";
import { ReportSender } from "../report-sender.ts";

declare module "fastify" {
  interface FastifyInstance {
    readonly replica: Replica;
    readonly peers: PeerClient;
    readonly reports: ReportSender;
  }
}

/** Makes the services that all routes share available on the Fastify instance. */
export function decorateServices(app: FastifyInstance, replica: Replica): void {
  const peers = new PeerClient(replica.leadership, replica.log);
  app.decorate("replica", replica);
  app.decorate("peers", peers);
  app.decorate("reports", new ReportSender(replica));
  app.addHook("onClose", async () => peers.close());
}
