// Missing or stale data that makes the result of a drill or a plan unproven.

import { getUnreservedRequirements } from "../domain/flavors.ts";
import type { Host } from "../domain/host.ts";
import type { OpenStackCache } from "../domain/openstack-cache.ts";
import type { Ledger } from "../ledger/ledger.ts";
import { hasMassOutage } from "../ledger/region-summary.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import type { Evacuee } from "../scheduler/evacuation.ts";
import { formatList } from "../util/text-format.ts";

/**
 * Uncertainties about the cached state that a drill starts from. With any of them, even a stranded VM is inconclusive.
 */
export function getCacheUncertainties(
  failedHosts: readonly Host[],
  { ledger }: SchedulingContext,
  openstack: OpenStackCache | undefined,
): string[] {
  const massOutageZones = [...new Set(failedHosts.map(({ attributes }) => attributes.zone))].filter((zone) =>
    hasMassOutage(zone, ledger.summary),
  );
  const isServerListUsable = openstack?.servers.isCurrent || openstack?.authorizationError;
  return [
    ...(ledger.isStale ? ["Berth's view of the cluster is stale"] : []),
    ...(openstack && !isServerListUsable ? ["the list of Nova's servers is stale"] : []),
    ...(openstack?.servers.isCurrent && !openstack.isReady
      ? ["Nova's services and Placement have not been read yet"]
      : []),
    ...massOutageZones.map(
      (zone) =>
        `over a third of the compute services in ${zone ?? "the zone"} are down, which points to the message queue`,
    ),
  ];
}

/** Collects uncertainties about individual VMs and hosts. Any of them rules out the verdict "safe". */
export class Uncertainties {
  private readonly namesByFormatter = new Map<(names: string) => string, Set<string>>();
  private readonly ledger: Ledger;

  constructor(ledger: Ledger) {
    this.ledger = ledger;
  }

  get reasons(): string[] {
    return [...this.namesByFormatter].map(([formatReason, names]) => formatReason(formatList([...names])));
  }

  checkFailedHost({ name, hasReported }: Host): void {
    if (!hasReported) this.addReason(formatUnreportedHosts, name);
  }

  addUnknownFlavor(vm: string): void {
    this.addReason(formatUnknownFlavors, vm);
  }

  checkMove({ id, flavor }: Evacuee, source: Host, target: Host, isProtected: boolean): void {
    if (isProtected && getUnreservedRequirements(flavor.extraSpecs).length > 0)
      this.addReason(formatUnreservedDevices, id);
    for (const { name, attributes } of [source, target])
      if (attributes.cell === undefined && this.ledger.hasSeveralCells(attributes.zone))
        this.addReason(formatUnknownCells, name);
  }

  private addReason(formatReason: (names: string) => string, name: string): void {
    this.namesByFormatter.getOrInsertComputed(formatReason, () => new Set()).add(name);
  }
}

const formatUnreportedHosts = (hosts: string): string => `the VMs of ${hosts} have not been reported`;
const formatUnknownFlavors = (vms: string): string => `the flavor of VM ${vms} is unknown, and may be protected`;
const formatUnreservedDevices = (vms: string): string =>
  `VM ${vms} needs a device, such as a VGPU, and no slot reserves that`;
const formatUnknownCells = (hosts: string): string =>
  `the zone has several cells, and that of ${hosts} is unknown; label it berth/cell`;
