import { formatAmount } from "../api/amount.ts";
import type { Lazy } from "../api/lazy.ts";
import type { HostList, HostReport, ReservationList, ReservationReport } from "../api/schemas.ts";
import type { Task } from "../util/async/cooperative-tasks.ts";
import { formatCount } from "../util/text-format.ts";
import { formatMemoryBreakdown, type MemoryBreakdown } from "./memory-breakdown.ts";
import { formatHostWarning } from "./summaries.ts";
import { type Columns, formatTable, joinLines, joinSections } from "./table.ts";

const formatHostMemory = ({ capacity, free, allocated, blocked }: HostReport): MemoryBreakdown =>
  formatMemoryBreakdown(capacity.memory, free.memory, [allocated.memory, blocked.memory]);

export function formatHosts({ hosts }: Lazy<HostList>): Task<string> {
  return formatTable(hosts, {
    HOST: (host) => host.name,
    ZONE: (host) => host.zone,
    ">VMS": (host) => host.vmCount,
    ">CPU": (host) => host.capacity.cpu,
    ">CPU USED": (host) => host.allocated.cpu,
    ">CPU BLOCKED": (host) => host.blocked.cpu,
    ">CPU FREE": (host) => host.free.cpu,
    ">MEMORY": (host) => formatHostMemory(host).capacity,
    ">MEM USED": (host) => formatHostMemory(host).used[0],
    ">MEM BLOCKED": (host) => formatHostMemory(host).used[1],
    ">MEM FREE": (host) => formatHostMemory(host).free,
    NOTE: formatHostWarning,
  });
}

export const getReservationColumns = (includesHost: boolean): Columns<ReservationReport> => ({
  RESERVATION: (row) => row.name,
  TYPE: (row) => row.type,
  STATE: (row) => row.state,
  ...(includesHost && { HOST: (row) => row.host }),
  ">SIZE": (row) => formatAmount(row.size),
  ">BLOCKS": (row) => formatAmount(row.blocked),
  WHY: (row) => row.why,
});

export const formatReservations = ({ reservations }: Lazy<ReservationList>): Task<string> =>
  formatTable(reservations, getReservationColumns(true));

export function* formatHost(host: HostReport): Task<string> {
  const { blocks: reservations = [], vms = [], blockedBy } = host;
  const usedAmounts = [host.allocated, blockedBy.committed, blockedBy.failover, blockedBy.hold];
  const memory = formatMemoryBreakdown(
    host.capacity.memory,
    host.free.memory,
    usedAmounts.map((amount) => amount.memory),
  );
  const summaryRows = [
    ["capacity", host.capacity.cpu, memory.capacity],
    ...["running", "committed", "failover", "held"].map((name, index) => [
      `- ${name}`,
      usedAmounts[index]?.cpu,
      memory.used[index],
    ]),
    ["= free", host.free.cpu, memory.free],
  ];
  return joinSections(
    joinLines(
      `${host.name} in ${host.zone ?? "no zone"}, with ${formatCount(host.vmCount, "VM")}`,
      formatHostWarning(host),
      host.unexplained && `Only Placement counts ${formatAmount(host.unexplained)} of what is running.`,
    ),
    yield* formatTable(summaryRows, {
      "": ([name]) => name,
      ">CPU": ([, cpu]) => cpu,
      ">MEMORY": ([, , memoryText]) => memoryText,
    }),
    reservations.length > 0
      ? yield* formatTable(reservations, getReservationColumns(false))
      : joinLines("No reservation names this host."),
    vms.length > 0 &&
      (yield* formatTable(vms, {
        VM: (vm) => vm.id,
        STATE: (vm) => (vm.evacuatedTo ? `evacuated to ${vm.evacuatedTo}` : vm.active ? "active" : "stopped"),
        FLAVOR: (vm) => vm.flavor,
        ">SIZE": (vm) => vm.size && formatAmount(vm.size),
        SLOTS: (vm) => vm.slots.join(", "),
      })),
  );
}
