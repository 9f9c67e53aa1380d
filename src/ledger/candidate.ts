import { getMaxVmSize, type Host } from "../domain/host.ts";
import type { HostAttributes } from "../domain/host-attributes.ts";
import type { Outage } from "../domain/outage.ts";
import type { Slot } from "../domain/reservation.ts";
import { MIB, minResources, type Resources } from "../domain/resources.ts";
import { getVmLimit } from "./fit.ts";
import type { HostUsage } from "./host-usage.ts";
import type { ReservationUsage } from "./reservation-usage.ts";

/**
 * A host as the input of filters and weighers. It is immutable, so all requests without a slot or a hold on the host
 * share one instance. The numeric fields duplicate values of `host` and `usage` as unboxed integers, because cache
 * misses dominate filtering at 10,000 hosts. Code that runs for every host reads those fields.
 */
export interface Candidate {
  readonly name: string;
  readonly attributes: HostAttributes;
  readonly outage: Outage | undefined;
  /** The maximum resources that the VM may use on this host. */
  readonly limit: Resources;
  /** `limit`, rounded down to small integers. Memory is in MiB in this and the following fields. */
  readonly cpuLowerBound: number;
  readonly memoryLowerBound: number;
  /** Lower bounds of `getMaxVmSize` that hold for both shared and pinned CPUs. */
  readonly realCpuLowerBound: number;
  readonly realMemoryLowerBound: number;
  /** For weighing only. */
  readonly memory: number;
  readonly freeMemory: number;
  /** The slot that the VM would draw on here. */
  readonly slot: ReservationUsage<Slot> | undefined;
  readonly host: Host;
  readonly usage: HostUsage;
}

const UNSATISFIABLE_LIMIT: Resources = { cpu: -1, memory: -1 };

/** Rounds down and clamps to the range that V8 stores unboxed (Smi). */
export const toSmallInteger = (amount: number): number => Math.floor(Math.min(Math.max(amount, -1), 2 ** 30 - 1)) | 0;
const toMib = (bytes: number): number => toSmallInteger(Math.max(bytes, 0) / MIB);

export function createCandidate(host: Host, usage: HostUsage, slot?: ReservationUsage<Slot>): Candidate {
  const limit = host.capacity ? getVmLimit(usage, slot?.credit) : UNSATISFIABLE_LIMIT;
  const maxVmSize = minResources(getMaxVmSize(host, ["VCPU"]), getMaxVmSize(host, ["PCPU"]));
  return {
    name: host.name,
    attributes: host.attributes,
    outage: host.outage,
    cpuLowerBound: toSmallInteger(limit.cpu),
    memoryLowerBound: toSmallInteger(limit.memory / MIB),
    realCpuLowerBound: toSmallInteger(maxVmSize.cpu),
    realMemoryLowerBound: toMib(maxVmSize.memory),
    memory: toMib(usage.capacity.memory),
    freeMemory: toMib(usage.free.memory),
    slot,
    limit,
    host,
    usage,
  };
}
