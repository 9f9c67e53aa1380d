import { toAmount } from "../api/amount.ts";
import type { FailoverReport } from "../api/schemas.ts";
import { hasProtectedFlavors } from "../config/failover-policy.ts";
import type { Settings } from "../config/settings.ts";
import { type Coverage, UNPROTECTED_REASONS } from "../controllers/failover/coverage.ts";
import type { OpenStackCache } from "../domain/openstack-cache.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { runDrill } from "../simulation/drill.ts";
import { forEachInTask, type Task } from "../util/async/cooperative-tasks.ts";

export function getPlannerIdleReason(settings: Settings, openstack: OpenStackCache | undefined): string {
  if (!hasProtectedFlavors(settings)) return "failover.flavors names no flavor";
  if (!settings.reconcile.manage.includes("failover")) return "reconcile.manage does not include failover";
  if (!openstack) return "it needs Nova's API, and OS_AUTH_URL is not set";
  if (openstack.authorizationError) return openstack.authorizationError;
  return openstack.isReady
    ? "it has not finished a run on a leader with a fresh view"
    : "Nova's API has not been listed yet";
}

export function* reportFailover(
  coverage: Coverage | undefined,
  context: SchedulingContext,
  openstack: OpenStackCache | undefined,
): Task<FailoverReport> {
  if (!coverage)
    return { idle: getPlannerIdleReason(context.settings, openstack), zones: [], unprotected: [], unknown: 0 };
  const unprotectedByVm = new Map<string, FailoverReport["unprotected"][number]>();
  yield* forEachInTask(coverage.unprotected, ({ vm, host, flavor, reason }) =>
    unprotectedByVm.set(vm, { vm, host, flavor, reason: UNPROTECTED_REASONS[reason] }),
  );
  // `coverage` describes future failures. More hosts than the plan tolerates may be down already, so drill those too.
  const downHosts = context.ledger.getHosts().filter(({ outage }) => outage?.kind === "down");
  const { stranded } = yield* runDrill(
    downHosts.map(({ name }) => name),
    context,
    openstack,
  );
  for (const { vm, sourceHost, reason } of stranded.filter(({ isProtected }) => isProtected)) {
    const flavor = openstack?.servers.getServer(vm)?.flavor.name ?? "";
    unprotectedByVm.set(vm, {
      vm,
      host: sourceHost,
      flavor,
      reason: `its host is down, and it cannot come back: ${reason}`,
    });
  }
  return {
    zones: coverage.zones.map((zone) => ({
      zone: zone.zone,
      vms: zone.vms,
      slots: zone.slots,
      reserved: toAmount(zone.reserved),
      least: toAmount(zone.worstCaseDemand),
    })),
    unprotected: [...unprotectedByVm.values()],
    unknown: coverage.unknownVmCount,
  };
}
