import { toAmount } from "../api/amount.ts";
import type { VmReport } from "../api/job-schemas.ts";
import type { ReservationReport } from "../api/schemas.ts";
import type { ServerCache } from "../domain/openstack-cache.ts";
import type { Reservation } from "../domain/reservation.ts";
import type { History } from "../history/history.ts";
import { locateVm } from "../ledger/locate-vm.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { findEvacuee } from "../scheduler/evacuation.ts";
import { resolveVmId } from "../services/input/resolve-names.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { ClientError } from "../util/errors.ts";
import { quoteValue } from "../util/text-format.ts";
import { reportReservation } from "./reservations.ts";

const MAX_DECISIONS = 10;

export function* reportVm(
  input: string,
  context: SchedulingContext,
  history: History,
  servers: ServerCache | undefined,
): Task<VmReport> {
  const { ledger, now } = context;
  const id = (yield* resolveVmId(input, ledger, history.getVmIds())) ?? servers?.getServer(input.toLowerCase())?.id;
  if (id === undefined)
    throw new ClientError(
      `VM ${quoteValue(input)} was not found: no host, reservation or recent decision refers to it`,
      404,
    );
  const [server, description] = [servers?.getServer(id), findEvacuee(id, context, servers)];
  const host = locateVm(ledger, id, server?.host);
  const { decisions } = yield* history.findDecisions({ vm: id }, MAX_DECISIONS);
  const toReservationReport = (reservation: Reservation): ReservationReport =>
    reportReservation(reservation, ledger.getReservationUsage(reservation, now), context);
  return {
    id,
    host: host ?? null,
    alsoListedOn: ledger.getReportingHosts(id).filter((name) => name !== host),
    status: server?.status,
    project: description?.project || decisions[0]?.project,
    flavor: description?.flavor.name || decisions[0]?.flavor,
    size: description ? toAmount(description.flavor.size) : decisions[0]?.size,
    slots: ledger.getSlotsByVm(id).map(toReservationReport),
    holds: ledger.getHoldsByVm(id).map(toReservationReport),
    decisions,
  };
}
