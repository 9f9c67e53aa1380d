// Drain and make-room plans, as API responses.

import { toAmount } from "../api/amount.ts";
import type { DrainReport, MakeRoomReport } from "../api/job-schemas.ts";
import type { OpenStackCache } from "../domain/openstack-cache.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { resolveHostSelection } from "../services/input/resolve-names.ts";
import type { ResolvedVmQuery } from "../services/input/vm-query.ts";
import { planDrain } from "../simulation/drain.ts";
import { planMakeRoom } from "../simulation/make-room.ts";
import type { Migration } from "../simulation/migration.ts";
import type { Blocker } from "../simulation/regressions.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";

const toMigrationReport = ({ vm, from, to, isLive }: Migration): DrainReport["migrations"][number] => ({
  vm,
  from,
  to,
  live: isLive,
});

const toBlockerReport = (blocker: Blocker): DrainReport["blocked"][number] => ({
  vm: "vm" in blocker ? blocker.vm : undefined,
  slot: "slot" in blocker ? blocker.slot : undefined,
  host: blocker.host,
  reason: blocker.reason,
});

export function* reportDrain(
  hosts: readonly string[],
  context: SchedulingContext,
  openstack: OpenStackCache | undefined,
): Task<DrainReport> {
  const plan = yield* planDrain(hosts, context, openstack);
  return {
    hosts: [...plan.hosts],
    possible: plan.isPossible,
    slots: plan.slotMoves.map(({ name, from, to }) => ({ name, from, to })),
    migrations: plan.migrations.map(toMigrationReport),
    blocked: plan.blocked.map(toBlockerReport),
    unproven: [...plan.uncertainties],
    atOnce: plan.drainableHosts && [...plan.drainableHosts],
    canGoAtOnce: plan.drainableHosts?.length,
  };
}

export function* reportMakeRoom(
  query: ResolvedVmQuery,
  context: SchedulingContext,
  openstack: OpenStackCache | undefined,
): Task<MakeRoomReport> {
  const { request, hostCandidates } = query;
  const hosts = resolveHostSelection(hostCandidates ?? {}, context.ledger) ?? context.ledger.getHostNames(request.zone);
  const plan = yield* planMakeRoom(request, hosts, context, openstack);
  return {
    size: toAmount(request.demand),
    flavor: request.flavor,
    project: request.project,
    resourceGroup: request.resourceGroup,
    notes: [...query.warnings],
    host: plan.host,
    migrations: plan.migrations.map(toMigrationReport),
    reason: plan.reason,
    unproven: [...plan.uncertainties],
  };
}
