// Searches by simulation for the fewest migrations after which a VM fits.

import type { OpenStackCache } from "../domain/openstack-cache.ts";
import type { VmRequest } from "../domain/request.ts";
import { fitsWithin } from "../domain/resources.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { decidePlacement } from "../scheduler/decide.ts";
import { getTopHosts } from "../scheduler/decision.ts";
import { getRefusalReason } from "../scheduler/rejections.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { getMigrationUncertainties, type Migration } from "./migration.ts";
import { MigrationSearch } from "./migration-search.ts";
import { Simulation } from "./simulation.ts";

interface MakeRoomPlan {
  readonly host: string | null;
  readonly migrations: readonly Migration[];
  /** The reason, if `host` is null. */
  readonly reason?: string;
  readonly uncertainties: readonly string[];
}

/** `hosts` are the hosts on which capacity may be freed for the VM. */
export function* planMakeRoom(
  request: VmRequest,
  hosts: readonly string[],
  context: SchedulingContext,
  openstack: OpenStackCache | undefined,
): Task<MakeRoomPlan> {
  const { ledger } = context;
  const getUncertainties = (host: string | null, migrations: readonly Migration[]): string[] =>
    getMigrationUncertainties([ledger.getHost(host ?? undefined) ?? []].flat(), migrations, context, openstack);
  const decision = decidePlacement(request, { hosts }, context);
  const [fittingHost] = getTopHosts(decision, 1);
  if (fittingHost)
    return { host: fittingHost.name, migrations: [], uncertainties: getUncertainties(fittingHost.name, []) };
  const suitableHosts = decision.filterResults.find(({ filter }) => filter === "capacity")?.rejected ?? [];
  const largeEnoughHosts = suitableHosts.filter(({ usage }) => fitsWithin(request.demand, usage.capacity));
  const createFailedPlan = (reason: string): MakeRoomPlan => ({
    host: null,
    migrations: [],
    reason,
    uncertainties: getUncertainties(null, []),
  });
  if (largeEnoughHosts.length === 0)
    return createFailedPlan(
      suitableHosts.length > 0 ? "no host that suits it is large enough, even when empty" : getRefusalReason(decision),
    );
  const baseline = yield* Simulation.create(
    context,
    openstack,
    new Set(largeEnoughHosts.map(({ attributes }) => attributes.zone)),
  );
  baseline.shared.cost = 0;
  const search = new MigrationSearch(request, baseline);
  const targets = yield* search.findTargetHosts(
    request,
    largeEnoughHosts.map(({ name }) => name),
  );
  if (targets.length === 0)
    return createFailedPlan(
      "on each host that suits it, slots and VMs that cannot migrate live, or whose size is unknown, leave too little",
    );
  const bestPlan = yield* search.findBestPlan(targets);
  if (!bestPlan)
    return createFailedPlan("no migrations were found that make room and keep every slot and every VM's protection");
  const { host, migrator } = bestPlan;
  const { migrations } = migrator;
  return { host, migrations, uncertainties: getUncertainties(host, migrations) };
}
