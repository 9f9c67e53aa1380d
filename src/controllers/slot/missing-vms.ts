// VM tracking that committed and failover slots share.

import { getVmIds, type Slot } from "../../domain/reservation.ts";
import type { Ledger } from "../../ledger/ledger.ts";
import { getStaleHosts } from "../../ledger/locate-vm.ts";
import { MINUTE, SECOND } from "../../util/time.ts";
import type { Plan, ReconcileContext } from "../framework/plan.ts";

/** The requeue interval for a state that can end without an event. */
export const POLL_INTERVAL_MS = 30 * SECOND;

/** The interval at which a slot is evaluated again, because its flavor may have changed. */
export const FLAVOR_RECHECK_INTERVAL_MS = 5 * MINUTE;

/** Returns `slot` with `staleHostsByVm` recomputed from `ledger`. */
export function withStaleHosts<S extends Slot>(slot: S, ledger: Ledger): S {
  const staleHostsByVm = new Map<string, readonly string[]>();
  for (const vm of getVmIds(slot)) {
    const hosts = getStaleHosts(ledger, vm);
    if (hosts.length > 0) staleHostsByVm.set(vm, hosts);
  }
  return { ...slot, staleHostsByVm };
}

/** Decides whether the VMs of one slot that no host reports are gone, and collects when to check them again. */
export class MissingVms {
  private requeueAt = Infinity;
  private readonly hostsWithoutStatus = new Set<string>();
  private readonly context: ReconcileContext;

  constructor(context: ReconcileContext) {
    this.context = context;
  }

  /** Whether `vm` has been missing for `missingGrace`. Always false while `lastHost` has no status. */
  isGone(vm: string, lastHost: string): boolean {
    const { ledger, settings } = this.context;
    if (ledger.getHost(lastHost)?.hasReported)
      return this.isOverdue(vm, this.context.getFirstSeenTime(vm) + settings.reconcile.missingGrace);
    this.hostsWithoutStatus.add(lastHost);
    return false;
  }

  /** Whether `deadline` has passed. Always false while `vm` has a waiting hold. */
  isOverdue(vm: string, deadline: number): boolean {
    const { ledger, now } = this.context;
    if (now >= deadline && !ledger.getHoldsByVm(vm).some((hold) => ledger.isWaiting(hold, now))) return true;
    this.scheduleRequeue(now < deadline ? deadline : now + POLL_INTERVAL_MS);
    return false;
  }

  scheduleRequeue(time: number): void {
    this.requeueAt = Math.min(this.requeueAt, time);
  }

  /** A plan without writes, with the collected requeue time and wake conditions. */
  get requeuePlan(): Plan {
    const { hostsWithoutStatus, requeueAt } = this;
    return {
      writes: [],
      requeueAt,
      wakeConditions: hostsWithoutStatus.size > 0 ? [(host) => hostsWithoutStatus.has(host)] : [],
    };
  }
}
