// A replica as `berth serve` runs it, on the in-memory store, with simulated hosts in the same process.
//
// The first argument is a JSON object with these options:
//   hostCount, config   the size of the region, and Berth's configuration
//   sendsReports        each host reports once a minute
//   bootsVms            each VM that gets a hold is reported on its host, and then deleted
//   isUnplanned         use `generateUnplannedRegion` and a simulated OpenStack, and wait for "becomeLeader"
//   flavorsFile         with `isUnplanned`: the CSV file of flavors
//   serverGroupSize     with `isUnplanned`: the number of VMs in one anti-affinity group
//   firstHostSlots      the options of `concentrateSlots`

import { createMemoryBackend } from "#berth/app/backends/memory.ts";
import { Replica } from "#berth/app/replica.ts";
import { createLogger } from "#berth/cli/log.ts";
import { buildHypervisorManifest, createServer } from "#berth/demo/region.ts";
import { SimulatedOpenStack } from "#berth/demo/simulated-openstack.ts";
import { startServer } from "#berth/http/listener.ts";
import { systemClock } from "#berth/util/async/clock.ts";
import { mapInTask } from "#berth/util/async/cooperative-tasks.ts";
import { buildCommittedSlot } from "../test/support/manifests.js";
import { loadSettings } from "../test/support/test-cluster.js";
import { concentrateSlots, generateStandardRegion, generateUnplannedRegion } from "./regions.js";

const REPORT_INTERVAL_MS = 60_000;
const BOOT_DELAY_MS = 50;
const DELETE_DELAY_MS = 300;

const options = JSON.parse(process.argv[2]);
const { hostCount, config, sendsReports, bootsVms, isUnplanned, flavorsFile, serverGroupSize, firstHostSlots } =
  options;
const { hosts, reservations } = isUnplanned
  ? generateUnplannedRegion(hostCount, flavorsFile)
  : generateStandardRegion(hostCount);
if (firstHostSlots) concentrateSlots(hosts, reservations, firstHostSlots);
const { store, leadership } = createMemoryBackend(
  [...hosts.map(buildHypervisorManifest), ...reservations],
  systemClock,
  !isUnplanned,
);
const openstack = isUnplanned ? new SimulatedOpenStack(hosts, store) : undefined;
if (serverGroupSize) {
  const membersPerHost = serverGroupSize / hostCount;
  const members = hosts.flatMap(({ servers }) => [...servers].slice(0, membersPerHost).map(({ id }) => id));
  const memberIds = new Set(members);
  const serverGroup = { id: "large", policy: "anti-affinity", members, hosts: [], maxPerHost: 99 };
  openstack.servers.getServerGroup = (id) => (memberIds.has(id) ? serverGroup : undefined);
}
const replica = new Replica({
  backend: { store, leadership },
  settings: loadSettings(config),
  clock: systemClock,
  log: createLogger("info"),
  createOpenStack: () => openstack,
});
const hostsByName = new Map(hosts.map((host) => [host.name, host]));

/** The round trip through JSON has the cost of a watch event. */
const sendReport = (host) => store.put(JSON.parse(JSON.stringify(buildHypervisorManifest(host))));

let reportCount = 0;
if (sendsReports) setInterval(() => sendReport(hosts[reportCount++ % hostCount]), REPORT_INTERVAL_MS / hostCount);

if (bootsVms) {
  replica.on("holdCreated", ({ vm, project, demand }, { targetHost }) => {
    const host = hostsByName.get(targetHost);
    const server = createServer(vm, project, { size: demand }, targetHost);
    setTimeout(() => host.servers.add(server) && sendReport(host), BOOT_DELAY_MS);
    setTimeout(() => host.servers.delete(server) && sendReport(host), DELETE_DELAY_MS);
  });
}

/** The handlers of the benchmark's IPC messages, by `command`. */
const COMMANDS = {
  becomeLeader() {
    leadership.isLeader = true;
    replica.controllerManager.startOrStop();
  },
  addSlots({ slotCount }) {
    // A cooperative task, because a watch also delivers a burst of events in several chunks.
    const addSlot = (index) => store.put(buildCommittedSlot(`new-${index}`, undefined, 4));
    void replica.taskScheduler.run(mapInTask(Array(slotCount).keys(), addSlot));
  },
  failFirstHost() {
    sendReport(Object.assign(hosts[0], { maintenance: "auto" }));
  },
  addProtectedVm({ vmId, hostIndex, size }) {
    openstack.bootVm({ vm: vmId, flavor: "protected_new", demand: size }, hosts[hostIndex].name);
  },
};
process.on("message", (message) => COMMANDS[message.command]?.(message));

await startServer(replica, { listen: process.argv.at(-1), auth: true });
