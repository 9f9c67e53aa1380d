// Small seeded regions, with a fake Nova that applies migrations through the real scheduler and controllers.
import { getUnbackedReason } from "#berth/ledger/reservation-state.ts";
import { Random } from "#berth/util/random.ts";
import { buildCommittedSlot, buildHost, toUuid } from "../support/manifests.js";
import { FakeOpenStack, TestCluster } from "../support/test-cluster.js";

const VM_SIZES = [1, 2, 2, 3, 4, 4, 6, 8];
const CONFIG = { failover: { flavors: { "hana_*": 1 } } };

export class TestRegion {
  /** `{size, project, name, host}` by VM number. */
  vms = new Map();
  hosts = new Map();
  openstack = new FakeOpenStack();

  /** Unless `hasReservations`, there are no slots, protected VMs or server groups. Each range is [minimum, maximum]. */
  static async create(seed, { hostCountRange = [4, 7], utilizationRange = [0.2, 0.7], hasReservations = true } = {}) {
    const region = new TestRegion();
    const random = new Random(seed);
    region.random = random;
    const hostCount = hostCountRange[0] + random.nextInteger(hostCountRange[1] - hostCountRange[0] + 1);
    for (let hostNumber = 1; hostNumber <= hostCount; hostNumber++) {
      const [name, size] = [`h${hostNumber}`, random.pickItem([16, 24, 32])];
      region.hosts.set(name, { size });
      let remainingSize = Math.round(
        size * (utilizationRange[0] + random.nextFloat() * (utilizationRange[1] - utilizationRange[0])),
      );
      for (
        let vmSize = random.pickItem(VM_SIZES);
        vmSize <= remainingSize;
        remainingSize -= vmSize, vmSize = random.pickItem(VM_SIZES)
      ) {
        const flavor = hasReservations && random.nextBoolean(0.2) ? "hana_x" : "g_x";
        region.setVm(region.vms.size + 1, {
          size: vmSize,
          project: random.pickItem(["a", "b", "c"]),
          name: `${flavor}${vmSize}`,
          host: name,
        });
      }
    }
    if (hasReservations)
      region.openstack.addGroup(
        "anti-affinity",
        random
          .shuffleItems([...region.vms.keys()])
          .filter(region.createDistinctHostFilter())
          .slice(0, 2),
      );
    const slots = Array.from({ length: hasReservations ? random.nextInteger(5) : 0 }, (_, index) =>
      buildCommittedSlot(`slot-${index}`, undefined, random.pickItem([4, 6, 8, 12]), {
        project: random.pickItem(["a", "b", "d"]),
      }),
    );
    const hypervisors = [...region.hosts.keys()].map((name) => region.buildHypervisor(name));
    region.cluster = await TestCluster.create([...hypervisors, ...slots], {
      openstack: region.openstack,
      config: CONFIG,
    });
    await region.cluster.advanceSeconds(600);
    return region;
  }

  createDistinctHostFilter() {
    const seenHosts = new Set();
    return (vm) => !seenHosts.has(this.vms.get(vm).host) && seenHosts.add(this.vms.get(vm).host);
  }

  setVm(vmNumber, vm) {
    this.vms.set(vmNumber, vm);
    this.openstack.setServer(vmNumber, vm);
  }

  buildHypervisor(name) {
    const { size, maintenance } = this.hosts.get(name);
    const vms = Object.fromEntries(
      [...this.vms].filter(([, vm]) => vm.host === name).map(([vmNumber, vm]) => [vmNumber, vm.size]),
    );
    return buildHost(name, { size, vms, spec: { maintenance } });
  }

  async startMaintenance(names) {
    for (const name of names) this.hosts.get(name).maintenance = "manual";
    await this.cluster.applyManifests(...names.map((name) => this.buildHypervisor(name)));
    await this.cluster.advanceSeconds(5);
  }

  /** Resolves to whether Berth accepted host `to` for the migration. */
  async migrateVm({ vm: id, from, to }) {
    const vmNumber = Number(id.slice(-12));
    const vm = this.vms.get(vmNumber);
    const members = this.openstack.groups.get(id)?.members;
    const group = members && { policy: "anti-affinity", members };
    const request = {
      capture: "live_migrate",
      vm: vmNumber,
      sourceHost: from,
      size: vm.size,
      project: vm.project,
      group,
      destination: { host: to },
    };
    if (vm.host !== from || (await this.cluster.scheduleVm([to], request))[0] !== to) return false;
    this.setVm(vmNumber, { ...vm, host: to });
    await this.cluster.applyManifests(this.buildHypervisor(to), this.buildHypervisor(from));
    await this.cluster.advanceSeconds(5);
    return true;
  }

  /** The names of the committed slots that are backed, and of the VMs that are protected. */
  getGuarantees() {
    const { cluster } = this;
    const unprotected = new Set(cluster.replica.failoverController.coverage.unprotected.map(({ vm }) => vm));
    const slots = cluster
      .getReservations("committed")
      .filter((slot) => !getUnbackedReason(slot, cluster.replica.getContext()));
    const vms = [...this.vms].filter(
      ([vmNumber, { name }]) => name.startsWith("hana") && !unprotected.has(toUuid(vmNumber)),
    );
    return [...slots.map(({ name }) => name), ...vms.map(([vmNumber]) => `VM ${vmNumber}`)];
  }
}
