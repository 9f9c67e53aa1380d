import { toAmount } from "../api/amount.ts";
import type { DrillList, DrillReport } from "../api/schemas.ts";
import type { OpenStackCache } from "../domain/openstack-cache.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { type DrillOutcome, type DrillVm, runDrill, runDrills } from "../simulation/drill.ts";
import { mapInTask, type Task } from "../util/async/cooperative-tasks.ts";

const toVmReport = (vm: DrillVm): Omit<DrillReport["stranded"][number], "reason"> => ({
  vm: vm.vm,
  from: vm.sourceHost,
  project: vm.project,
  size: toAmount(vm.size),
  protected: vm.isProtected,
});

const compareProtectedFirst = (a: DrillVm, b: DrillVm): number => Number(b.isProtected) - Number(a.isProtected);

const toDrillReport = (outcome: DrillOutcome): DrillReport => ({
  hosts: outcome.hosts,
  verdict: outcome.verdict,
  safe: outcome.isSafe,
  unproven: outcome.uncertainties,
  unknown: outcome.unknownVms,
  stranded: outcome.stranded.toSorted(compareProtectedFirst).map((vm) => ({ ...toVmReport(vm), reason: vm.reason })),
  placed: outcome.placed
    .toSorted(compareProtectedFirst)
    .map((vm) => ({ ...toVmReport(vm), host: vm.host, slot: vm.slot })),
});

export function* reportDrill(
  hosts: string[],
  context: SchedulingContext,
  openstack: OpenStackCache | undefined,
): Task<DrillReport> {
  return toDrillReport(yield* runDrill(hosts, context, openstack));
}

export function* reportDrills(
  groups: readonly string[][],
  context: SchedulingContext,
  openstack: OpenStackCache | undefined,
): Task<DrillList> {
  return { drills: yield* mapInTask(yield* runDrills(groups, context, openstack), toDrillReport) };
}
