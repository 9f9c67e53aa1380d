import { toAmount } from "../api/amount.ts";
import type { CapacityTotals } from "../api/schemas.ts";
import type { Host } from "../domain/host.ts";
import {
  addResources,
  CORE,
  maxResources,
  type Resources,
  scaleResources,
  subtractClamped,
  sumResources,
  ZERO_RESOURCES,
} from "../domain/resources.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { validateZone } from "../ledger/validate-zone.ts";
import { forEachInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { compareNatural } from "../util/text-format.ts";
import { sumBlockedByType } from "./hosts.ts";

type ResourceTotals = Record<"capacity" | "allocated" | "committed" | "failover" | "held" | "free", Resources>;

interface ZoneTotals extends ResourceTotals {
  readonly zone: string | undefined;
  /** The free capacity of each host in service. */
  readonly freeByHost: Resources[];
  outOfServiceCount: number;
}

const ZERO_TOTALS: ResourceTotals = {
  capacity: ZERO_RESOURCES,
  allocated: ZERO_RESOURCES,
  committed: ZERO_RESOURCES,
  failover: ZERO_RESOURCES,
  held: ZERO_RESOURCES,
  free: ZERO_RESOURCES,
};

/** The amounts include only hosts that are in service and have a known capacity. */
export function* computeZoneTotals(hosts: readonly Host[], { ledger, now }: SchedulingContext): Task<ZoneTotals[]> {
  const totalsByZone = new Map<string | undefined, ZoneTotals>();
  yield* forEachInTask(hosts, ({ name, capacity, outage, attributes: { zone } }) => {
    const totals = totalsByZone.getOrInsertComputed(zone, () => ({
      zone,
      freeByHost: [],
      outOfServiceCount: 0,
      ...ZERO_TOTALS,
    }));
    if (!capacity || outage) return void totals.outOfServiceCount++;
    const usage = ledger.getHostUsage(name, now);
    const { committed, failover, hold: held } = sumBlockedByType(usage);
    const free = maxResources(usage.free, ZERO_RESOURCES);
    const hostTotals: ResourceTotals = {
      capacity: usage.capacity,
      allocated: usage.allocated,
      committed,
      failover,
      held,
      free,
    };
    for (const category of Object.keys(hostTotals) as (keyof ResourceTotals)[])
      totals[category] = addResources(totals[category], hostTotals[category]);
    totals.freeByHost.push(free);
  });
  return [...totalsByZone.values()].sort((a, b) => compareNatural(a.zone ?? "", b.zone ?? ""));
}

/** Returns the capacity that would stay free if each host were filled with VMs of the zone's average CPU-to-memory ratio. */
function computeStrandedResources({ allocated, capacity, freeByHost }: ZoneTotals): Resources {
  const shape = allocated.cpu > 0 && allocated.memory > 0 ? allocated : capacity;
  const getRemainder = (free: Resources): Resources =>
    subtractClamped(free, scaleResources(shape, Math.min(free.cpu / shape.cpu, free.memory / shape.memory) || 0));
  const { cpu, memory } = sumResources(freeByHost.map(getRemainder));
  return { cpu: Math.round(cpu / CORE) * CORE, memory: Math.round(memory) };
}

export function* reportTotals(zone: string | undefined, context: SchedulingContext): Task<CapacityTotals> {
  validateZone(zone, context.ledger);
  const zones = (yield* computeZoneTotals(context.ledger.getHosts(zone), context)).map((totals) => ({
    zone: totals.zone,
    hosts: totals.freeByHost.length,
    outOfService: totals.outOfServiceCount,
    capacity: toAmount(totals.capacity),
    allocated: toAmount(totals.allocated),
    committed: toAmount(totals.committed),
    failover: toAmount(totals.failover),
    held: toAmount(totals.held),
    free: toAmount(totals.free),
    stranded: toAmount(computeStrandedResources(totals)),
  }));
  return { zones };
}
