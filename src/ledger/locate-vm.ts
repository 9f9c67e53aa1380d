// Determines a VM's host when several hosts report it.

import type { Host } from "../domain/host.ts";
import type { ServerCache } from "../domain/openstack-cache.ts";
import type { Ledger } from "./ledger.ts";

/** Returns the hosts that still report `vm` although it was evacuated from them. */
export function getStaleHosts(ledger: Ledger, vm: string): string[] {
  const reportingHosts = ledger.getReportingHosts(vm);
  const evacuatedHosts = ledger.getRecordedStaleHosts(vm);
  if (reportingHosts.length < 2) return reportingHosts.filter((name) => evacuatedHosts.includes(name));
  for (const hold of ledger.getHoldsByVm(vm)) {
    if (hold.intent !== "evacuate") continue;
    const [sourceHosts, hasLanded] = [hold.sourceHosts, ledger.hasLanded(hold)];
    if (sourceHosts.length === 0 && hasLanded)
      evacuatedHosts.push(...reportingHosts.filter((name) => name !== hold.targetHost));
    else if (reportingHosts.some((name) => !sourceHosts.includes(name))) evacuatedHosts.push(...sourceHosts);
  }
  const isDead = (name: string): boolean =>
    evacuatedHosts.includes(name) || (ledger.getHost(name)?.isDeclaredDead ?? false);
  return reportingHosts.filter(reportingHosts.every(isDead) ? (name) => evacuatedHosts.includes(name) : isDead).sort();
}

/**
 * Returns the host that `vm` runs on. If several report it, in order of priority: a host that is in service, a host on
 * which the VM is active, `recordedHost`.
 */
export function locateVm(ledger: Ledger, vm: string, recordedHost: string | undefined): string | undefined {
  const staleHosts = getStaleHosts(ledger, vm);
  const reportingHosts = ledger.getReportingHosts(vm).filter((name) => !staleHosts.includes(name));
  if (reportingHosts.length < 2) return reportingHosts[0];
  const getRank = (name: string): number => {
    const host = ledger.getHost(name);
    return (host?.outage ? 0 : 4) + (host?.vms.get(vm) ? 2 : 0) + (name === recordedHost ? 1 : 0);
  };
  return reportingHosts.sort().reduce((bestHost, name) => (getRank(name) > getRank(bestHost) ? name : bestHost));
}

/** Returns a host's reported VMs, except for those that run on another host. */
export const getRunningVms = ({ name, vms }: Host, ledger: Ledger, servers: ServerCache | undefined): string[] =>
  [...vms.keys()].filter((vm) => locateVm(ledger, vm, servers?.getServer(vm)?.host) === name);
