// An availability zone of heterogeneous hosts in the real OpenStack, generated from a seed.
import { setTimeout as sleep } from "node:timers/promises";
import { toQuantities } from "#berth/domain/quantity.ts";
import { HANA_TRAIT } from "#berth/domain/request.ts";
import { createResources, sumResources } from "#berth/domain/resources.ts";
import { Random } from "#berth/util/random.ts";
import { buildHost } from "../support/manifests.js";

export const LICENSED_TRAIT = "CUSTOM_LICENSED";
const NON_HANA_SPECS = { [`trait:${HANA_TRAIT}`]: "forbidden" };

export const EXTRA_SPECS_BY_GROUP = {
  general: NON_HANA_SPECS,
  hana: { [`trait:${HANA_TRAIT}`]: "required" },
  ssd: { ...NON_HANA_SPECS, "aggregate_instance_extra_specs:ssd": "true" },
  licensed: { ...NON_HANA_SPECS, [`trait:${LICENSED_TRAIT}`]: "required" },
};

/** Cores and GiB. A wide VM has more vCPUs than the smaller hosts have physical cores. */
export const SHAPES = { small: [1, 1], medium: [2, 2], large: [4, 4], wide: [6, 2] };
export const getShapeResources = (shape) => createResources(SHAPES[shape][0], SHAPES[shape][1] * 1024);

const AGENT_INTERVAL_MS = 3000;
const HOST_ROLES = ["hana", "ssd", "ssd", "licensed", "disabled", "pinned", "plain"];

/** The path of the host's resource provider in Placement's API. */
export async function getProviderPath({ placement }, hostName) {
  const { resource_providers: providers } = await placement("GET", `/resource_providers?name=${hostName}`);
  return `/resource_providers/${providers[0].uuid}`;
}

export class MixedRegion {
  /** With an odd seed, Berth mirrors the hosts. With an even seed, `runAgents` writes the Hypervisors. */
  constructor(seed) {
    const random = new Random(seed);
    Object.assign(this, { random, zone: `seed-${seed}`, hasAgents: seed % 2 === 0 });
    const roles = random.shuffleItems(["plain", "plain", "plain", ...random.shuffleItems(HOST_ROLES).slice(0, 3)]);
    const generateHost = (role) => {
      const reserved = { VCPU: random.nextInteger(3), MEMORY_MB: random.pickItem([512, 1024, 2048]) };
      const cpu = random.pickItem([4, 5, 8]);
      const mib = random.pickItem([10, 12, 16]) * 1024;
      const ratio = random.pickItem([1.5, 2, 4]);
      return { zone: this.zone, role, cpu, mib, ratio, reserved, pinned: role === "pinned" };
    };
    this.hosts = Object.fromEntries(roles.map((role, index) => [`${this.zone}-${index + 1}`, generateHost(role)]));
  }

  getHostsByRole(role) {
    return Object.keys(this.hosts).filter((name) => this.hosts[name].role === role);
  }

  /** Sets the hosts' traits and aggregates according to their roles. */
  async configureHosts(openstack) {
    for (const [role, trait] of Object.entries({ hana: HANA_TRAIT, licensed: LICENSED_TRAIT })) {
      for (const name of this.getHostsByRole(role)) {
        const path = `${await getProviderPath(openstack, name)}/traits`;
        const providerTraits = await openstack.placement("GET", path);
        await openstack.placement("PUT", path, { ...providerTraits, traits: [...providerTraits.traits, trait] });
      }
    }
    for (const [role, metadata] of Object.entries({
      ssd: { ssd: "true" },
      licensed: { [`trait:${LICENSED_TRAIT}`]: "required" },
    })) {
      const { aggregate } = await openstack.compute("POST", "/os-aggregates", {
        aggregate: { name: `${this.zone}-${role}` },
      });
      const runAction = (action) => openstack.compute("POST", `/os-aggregates/${aggregate.id}/action`, action);
      await runAction({ set_metadata: { metadata } });
      for (const name of this.getHostsByRole(role)) await runAction({ add_host: { host: name } });
    }
  }

  /** The manifest as SAP's agent writes it: hardware, overcommit and VMs, but no traits and no reserved amounts. */
  buildHypervisor(name, servers) {
    const { cpu, mib, ratio } = this.hosts[name];
    const hostServers = servers.filter(
      (server) => server["OS-EXT-SRV-ATTR:host"] === name && server.status !== "BUILD",
    );
    const status = {
      effectiveCapacity: toQuantities(createResources(cpu * ratio, mib)),
      allocation: toQuantities(
        sumResources(hostServers.map(({ flavor }) => createResources(flavor.vcpus, flavor.ram))),
      ),
      instances: hostServers.map(({ id }) => ({ id, name: id, active: true })),
    };
    return buildHost(name, { zone: this.zone, size: createResources(cpu, mib), status });
  }

  /** Updates the Hypervisors' status from Nova's servers until `signal` is aborted. */
  async runAgents(controlPlane, { compute }, signal) {
    const lastWrittenJson = new Map();
    while (!signal.aborted) {
      const { servers } = await compute("GET", `/servers/detail?all_tenants=1&availability_zone=${this.zone}$`);
      for (const name of Object.keys(this.hosts)) {
        const manifest = this.buildHypervisor(name, servers);
        if (lastWrittenJson.get(name) !== JSON.stringify(manifest)) await controlPlane.patchStatus(manifest);
        lastWrittenJson.set(name, JSON.stringify(manifest));
      }
      await sleep(AGENT_INTERVAL_MS);
    }
  }
}
