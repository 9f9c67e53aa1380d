import type { Logger } from "pino";
import { createMemoryBackend } from "../app/backends/memory.ts";
import { Replica } from "../app/replica.ts";
import { DEFAULT_SETTINGS } from "../config/settings.ts";
import type { Flavor } from "../domain/flavors.ts";
import type { Host } from "../domain/host.ts";
import { HANA_TRAIT } from "../domain/request.ts";
import { createResources, ZERO_RESOURCES } from "../domain/resources.ts";
import { parseRequest } from "../nova/parse-request.ts";
import type { Shadow } from "../services/scheduling/shadow.ts";
import { systemClock } from "../util/async/clock.ts";
import { Random } from "../util/random.ts";
import { SECOND } from "../util/time.ts";
import { FLAVORS } from "./flavors.ts";
import { buildCreateBody } from "./nova-body.ts";
import {
  buildHypervisorManifest,
  buildReservationManifest,
  createServer,
  type DemoHost,
  generateRegion,
  type Region,
  ZONES,
} from "./region.ts";
import { SimulatedOpenStack } from "./simulated-openstack.ts";

const BOOT_DURATION_MS = 5 * SECOND;
const SHADOW_REQUEST_COUNT = 30;
const PROJECT = "acme";
const [SMALL_VM_ID, LARGE_VM_ID] = ["11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"];

const getFlavor = (name: string): Flavor => FLAVORS.find((flavor) => flavor.name === name) as Flavor;

/** Generates a region, and adds the problems that an operator encounters in production. */
function createDemoRegion(): Region {
  const region = generateRegion({ hostCount: 40, seed: 7, committedSlotsPerHost: 1, hasFailoverSlots: false });
  const { hosts, reservations } = region;
  const [zone] = ZONES;
  const createEmptyHost = (name: string, maintenance?: string): DemoHost => ({
    name,
    zone,
    isHana: false,
    capacity: createResources(512, 2 ** 21),
    maintenance,
    servers: new Set(),
  });
  const slotSection = { projectID: PROJECT, resourceGroup: "2101", resourceName: "g_c4_m16" };
  const holdSection = { vmID: "33333333-3333-4333-8333-333333333333", projectID: "initech", intent: "create" };
  hosts.push(createEmptyHost("node041"), createEmptyHost("node042", "auto"));
  // A failed host whose VMs have not been evacuated yet.
  const failedHost: DemoHost = { ...createEmptyHost("node043", "ha"), zone: ZONES[1] };
  for (const digit of "45") {
    const id = SMALL_VM_ID.replaceAll("1", digit);
    failedHost.servers.add(createServer(id, "initech", getFlavor("g_c8_m32"), failedHost.name));
  }
  hosts.push(failedHost);
  reservations.push(
    buildReservationManifest(
      "commitment-acme",
      "committed",
      { zone, host: "node041" },
      createResources(384, 1536 * 1024),
      slotSection,
    ),
    buildReservationManifest("commitment-too-large", "committed", { zone }, createResources(480, 7680 * 1024), {
      ...slotSection,
      projectID: "globex",
    }),
    buildReservationManifest(
      "hold-that-never-lands",
      "hold",
      { zone, host: "node001" },
      getFlavor("g_c16_m64").size,
      holdSection,
    ),
  );
  return region;
}

/** Feeds generated requests to `shadow`. Like Nova, it ranks hosts by unallocated memory and ignores reservations. */
function simulateShadowRequests(replica: Replica, shadow: Shadow, openstack: SimulatedOpenStack): void {
  const random = new Random(1);
  const { ledger } = replica;
  const getUnallocatedMemory = ({ capacity = ZERO_RESOURCES, allocated }: Host): number =>
    capacity.memory - allocated.memory;
  for (let index = 0; index < SHADOW_REQUEST_COUNT; index++) {
    const flavor = getFlavor(random.pickItem(["g_c4_m16", "g_c32_m128", "m_c64_m512"]));
    const hosts = ledger
      .getHosts(ZONES[0])
      .filter(
        (host) =>
          !host.outage && !host.attributes.traits.has(HANA_TRAIT) && getUnallocatedMemory(host) >= flavor.size.memory,
      );
    const rankedHosts = hosts.sort((a, b) => getUnallocatedMemory(b) - getUnallocatedMemory(a)).map(({ name }) => name);
    const request = parseRequest(buildCreateBody(random.nextUuid(), "initech", flavor, rankedHosts), () => false);
    shadow.observeRequest(request, { hosts: rankedHosts }, rankedHosts);
    if (rankedHosts[0]) openstack.bootVm(request, rankedHosts[0]);
  }
}

/** Call `seedData` after `replica` has started. */
export function createDemo(log: Logger, isShadow = false): { replica: Replica; seedData(): Promise<void> } {
  const { hosts, reservations } = createDemoRegion();
  const backend = createMemoryBackend([...hosts.map(buildHypervisorManifest), ...reservations], systemClock);
  const openstack = new SimulatedOpenStack(hosts, backend.store);
  const reconcile = { ...DEFAULT_SETTINGS.reconcile, ...(isShadow && { manage: [] }) };
  const settings = { ...DEFAULT_SETTINGS, reconcile, failover: { flavors: { "hana_*": 1 }, adopt: false } };
  const replica = new Replica({
    backend,
    settings,
    clock: systemClock,
    log,
    isShadow,
    createOpenStack: () => openstack,
  });
  replica.on("holdCreated", (request, { name, targetHost = "" }) => {
    systemClock.setTimer(
      BOOT_DURATION_MS,
      () => replica.ledger.getReservation(name) && openstack.bootVm(request, targetHost),
    );
  });
  async function seedData(): Promise<void> {
    if (replica.shadow) return simulateShadowRequests(replica, replica.shadow, openstack);
    // Book a commitment for an existing project, so that its slots adopt running VMs.
    const [server] = hosts[1]?.servers ?? [];
    const contract = { project: server?.project, zone: ZONES[1], flavor: "g_c8_m32", count: 12 };
    await replica.commitments.book("umbrella-2030", { ...contract, end: "2040-01-01" });
    // The renewal shares the capacity of the contract that it follows.
    await replica.commitments.book("umbrella-2040", { ...contract, start: "2040-01-01" });
  }
  return { replica, seedData };
}

/** Formats a walkthrough of `curl` commands. Later commands depend on the effects of earlier ones. */
export function formatDemoTour(url: string, isShadow: boolean): string {
  const formatReportCommand = (path: string, extraArguments = ""): string =>
    `curl -sH 'Accept: text/plain' '${url}${path}'${extraArguments}`;
  const formatScheduleCommand = (vm: string, project: string, flavor: string): string =>
    `curl -sw '\\n' '${url}/scheduler' -d '${JSON.stringify(buildCreateBody(vm, project, getFlavor(flavor), ["node001", "node003", "node041"]))}'`;
  const header = `Berth's demo is running. The web page is at ${url}/ and the API at ${url}/docs`;
  if (isShadow)
    return `${header}\n\n# How do Berth's answers differ from Nova's own order?\n${formatReportCommand("/comparison")}\n`;
  return `${header}

# What is wrong?
${formatReportCommand("/status")}

# What blocks this host?
${formatReportCommand("/hosts/node041")}

# Where would a VM go, and why not elsewhere?
${formatReportCommand("/scheduler/explain", ` -d '{"flavor":"m_c128_m1000","project":"${PROJECT}","zone":"az-a"}'`)}

# Schedule a VM as Nova would. Its hold shows at once, and ${BOOT_DURATION_MS / SECOND} seconds later the VM runs in acme's slot.
${formatScheduleCommand(SMALL_VM_ID, PROJECT, "g_c4_m16")}
${formatReportCommand(`/reservations?project=${PROJECT}`)}

# Someone else asks for a large VM. Why was it refused?
${formatScheduleCommand(LARGE_VM_ID, "initech", "m_c128_m1000")}
${formatReportCommand(`/decisions/${LARGE_VM_ID}`)}

# How many more fit?
${formatReportCommand(`/capacity?flavor=g_c32_m128&project=${PROJECT}`)}

# If this host dies tonight, do its protected VMs come back?
${formatReportCommand("/drill", ` -d '{"hosts":["node009"]}'`)}

# Book a contract of 40 VMs, whole or not at all.
${formatReportCommand("/commitments/globex-2030", ` -X PUT -d '{"project":"globex","flavor":"g_c4_m16","count":40,"zone":"az-b"}'`)}
${formatReportCommand("/commitments/initech-pool", ` -X PUT -d '{"project":"initech","flavors":["g_*"],"total":{"cpu":200,"memory":"800Gi"},"zone":"az-b"}'`)}
${formatReportCommand("/commitments")}

# Can this host go into maintenance?
${formatReportCommand("/drain", ` -d '{"hosts":["node003"]}'`)}

# Which migrations would make room for the VM that was refused?
${formatReportCommand("/make-room", ` -d '{"flavor":"m_c128_m1000","zone":"az-a"}'`)}
`;
}
