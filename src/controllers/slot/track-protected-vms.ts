import { isDeepStrictEqual } from "node:util";
import type { FailoverSlot } from "../../domain/reservation.ts";
import { locateVm } from "../../ledger/locate-vm.ts";
import { forEachInTask, type Task } from "../../util/async/cooperative-tasks.ts";
import { formatList } from "../../util/text-format.ts";
import { type Plan, planUpdate, type ReconcileContext } from "../framework/plan.ts";
import { MissingVms, withStaleHosts } from "./missing-vms.ts";

/** Updates a failover slot's `protectedVmHosts` and `evacuees` from the hosts that currently report those VMs. */
export function* trackProtectedVms(slot: FailoverSlot, context: ReconcileContext): Task<Plan> {
  const { ledger, now } = context;
  const slotHost = slot.targetHost ?? "";
  const missingVms = new MissingVms(context);
  const getVmHost = (vm: string, recordedHost: string): string | undefined =>
    locateVm(ledger, vm, recordedHost) ?? (missingVms.isGone(vm, recordedHost) ? undefined : recordedHost);
  const protectedVmHosts = new Map<string, string>();
  const removedVms: string[] = [];
  yield* forEachInTask(slot.protectedVmHosts, ([vm, recordedHost]) => {
    const host = getVmHost(vm, recordedHost);
    if (host === undefined || host === slotHost) removedVms.push(vm);
    else protectedVmHosts.set(vm, host);
  });
  const evacuees = new Map(
    [...slot.evacuees].filter(
      ([vm]) => ledger.getReportingHosts(vm).includes(slotHost) || getVmHost(vm, slotHost) === slotHost,
    ),
  );
  const changedAt = isDeepStrictEqual(protectedVmHosts, slot.protectedVmHosts) ? slot.changedAt : now;
  const events =
    removedVms.length > 0
      ? [{ reason: "VMRemoved", message: `VM ${formatList(removedVms)} is gone, or runs on ${slotHost}.` }]
      : [];
  return {
    ...missingVms.requeuePlan,
    writes: planUpdate(slot, withStaleHosts({ ...slot, protectedVmHosts, evacuees, changedAt }, ledger), ...events),
  };
}
