import t from "tap";
import { EXTERNAL_TRAIT } from "#berth/domain/request.ts";
import { parseRequest } from "#berth/nova/parse-request.ts";
import { decidePlacement } from "#berth/scheduler/decide.ts";
import { createSpecMatcher } from "#berth/scheduler/match-spec.ts";
import { listRejections } from "#berth/scheduler/rejections.ts";
import { buildNovaBody } from "../support/bodies.js";
import { buildCondition, buildHost, OTHER_PROJECT, OWNER_PROJECT } from "../support/manifests.js";
import { TestCluster } from "../support/test-cluster.js";

const buildConditionsPatch = (...conditions) => ({ status: { conditions } });
const buildTraitsPatch = (...names) => ({ status: { traits: names } });
const buildAggregatesPatch = (...ids) => ({ status: { aggregates: ids.map((uuid) => ({ uuid })) } });
const buildMetadataPatch = (metadata) => ({ status: { aggregates: [{ uuid: "x", metadata }] } });
const buildCapabilitiesPatch = (fields) => ({ status: { domainCapabilities: fields } });
const buildSpecOptions = (key, value) => ({ extraSpecs: { [key]: value } });
const CORTEX_REQUEST = { bodyPatch: { options: {} } };
const MIRRORED_HOST = { metadata: { labels: { "berth/mirrored": "true" } } };
const LIVE_MIGRATION_FROM_H0 = { capture: "live_migrate", vm: 1 };
const buildAntiAffinityOptions = (fields) => ({ group: { policy: "anti-affinity", members: [2, 3, 999], ...fields } });

/** For each filter, cases of [host options, request options, expected reason]. Without a reason, the host must pass. */
const FILTER_CASES = {
  "in-service": {
    "no conditions": [buildConditionsPatch(), {}],
    "irrelevant conditions": [
      buildConditionsPatch(buildCondition("Tainted", "True"), buildCondition("Terminating", "False")),
      {},
    ],
    "an empty spec.maintenance": [{ spec: { maintenance: "" } }, {}],
    "in maintenance": [{ spec: { maintenance: "auto" } }, {}, /maintenance \(auto\)/],
    "Ready is unknown": [buildConditionsPatch(buildCondition("Ready", "Unknown")), {}, /Ready is Unknown/],
    "libvirt is disconnected": [
      buildConditionsPatch(buildCondition("LibVirtConnection", "False")),
      {},
      /LibVirtConnection is False/,
    ],
    "HypervisorDisabled is unknown": [
      buildConditionsPatch(buildCondition("HypervisorDisabled", "Unknown")),
      {},
      /HypervisorDisabled/,
    ],
    "a terminating host": [buildConditionsPatch(buildCondition("Terminating", "True")), {}, /Terminating/],
    "a mirrored service that is down": [
      { ...buildConditionsPatch(buildCondition("Ready", "False")), ...MIRRORED_HOST },
      {},
    ],
    "a mirrored service that is down, for Cortex": [
      { ...buildConditionsPatch(buildCondition("Ready", "False")), ...MIRRORED_HOST },
      CORTEX_REQUEST,
      /service is down/,
    ],
    "a mirrored host in maintenance": [{ spec: { maintenance: "manual" }, ...MIRRORED_HOST }, {}, /maintenance/],
    "a forced create skips the filter": [
      buildConditionsPatch(buildCondition("Ready", "False")),
      { specPatch: { force_hosts: ["H1"] } },
    ],
    "a rebuild skips the filter": [
      { extraAllocation: 16, spec: { maintenance: "ha" } },
      { capture: "rebuild", sourceHost: "h1" },
    ],
  },
  zone: {
    "another zone": [{ zone: "az-b" }, {}, /for az-a.*in az-b/],
    "a request without a zone": [{ zone: "az-b" }, { zone: null }],
  },
  destination: {
    "an ignored host": [{}, { capture: "evacuate", sourceHost: "h1" }, /ignore_hosts/],
    "another host is forced": [{}, { specPatch: { force_hosts: ["h2"] } }, /force_hosts names h2/],
    "another host is requested": [{}, { destination: { host: "h2" } }, /for host h2/],
    "one aggregate of each list": [buildAggregatesPatch("a", "c"), { destination: { aggregates: ["a,b", "c"] } }],
    "no aggregate of one list": [
      buildAggregatesPatch("a"),
      { destination: { aggregates: ["a,b", "c"] } },
      /none of the aggregates c/,
    ],
    "a host that lists no aggregates": [{}, { destination: { aggregates: ["a"] } }],
    "a forbidden aggregate": [
      { spec: { groups: [{ aggregate: { uuid: "a" } }] } },
      { destination: { forbidden_aggregates: ["a"] } },
      /forbidden aggregate a/,
    ],
  },
  image: {
    "a KVM image": [{}, { image: { img_hv_type: "KVM" } }],
    "a VMware image": [{}, { image: { hypervisor_type: "vmware" } }, /vmware/],
    "a rebuild with a Xen image": [{}, { capture: "rebuild", sourceHost: "h1", image: { img_hv_type: "xen" } }, /xen/],
  },
  capabilities: {
    "another hypervisor type": [
      buildCapabilitiesPatch({ hypervisorType: "ch" }),
      {},
      /needs hypervisor type QEMU.*has CH/,
    ],
    "one of two types": [
      buildCapabilitiesPatch({ hypervisorType: "ch" }),
      buildSpecOptions("capabilities:hypervisor_type", "<or> QEMU <or> CH"),
    ],
    "another architecture": [{}, buildSpecOptions("capabilities:cpu_arch", "aarch64"), /aarch64.*x86_64/],
    "a type in lower case": [{}, buildSpecOptions("capabilities:hypervisor_type", "qemu")],
    "a capability that Berth does not know": [{}, buildSpecOptions("capabilities:anything_else", "7")],
  },
  traits: {
    "a trait in the status": [buildTraitsPatch("A"), buildSpecOptions("trait:A", "required")],
    "a trait in the spec": [{ spec: { customTraits: ["A"] } }, buildSpecOptions("trait:A", "required")],
    "a forbidden trait of a group": [
      { spec: { groups: [{ trait: { name: "A" } }] } },
      buildSpecOptions("trait:A", "forbidden"),
      /forbidden trait A/,
    ],
    "a trait that only Placement knows": [{}, { image: { traits_required: ["A"] } }],
    "a stale copy of a trait": [buildTraitsPatch("COMPUTE_STATUS_DISABLED"), {}],
    "a trait that another host declares": [
      {},
      buildSpecOptions("trait:DECLARED", "required"),
      /lacks the trait DECLARED/,
    ],
    "a rebuild ignores the flavor's traits": [
      {},
      { ...buildSpecOptions("trait:DECLARED", "required"), capture: "rebuild", sourceHost: "h1" },
    ],
    "a rebuild requires the image's traits": [
      {},
      { capture: "rebuild", sourceHost: "h1", image: { traits_required: ["DECLARED"] } },
      /lacks the trait DECLARED/,
    ],
    "the image's trait, for Cortex": [
      {},
      { image: { traits_required: ["A"] }, ...CORTEX_REQUEST },
      /lacks the trait A/,
    ],
    "an accelerator, for Cortex": [
      {},
      { ...buildSpecOptions("accel:device_profile", "x"), ...CORTEX_REQUEST },
      /COMPUTE_ACCELERATORS/,
    ],
  },
  tenant: {
    "an allowed project": [{ spec: { allowedProjects: [OTHER_PROJECT] } }, {}],
    "a project that is not allowed": [{ spec: { allowedProjects: [OWNER_PROJECT] } }, {}, /allowedProjects/],
    "a tenant of an aggregate": [
      buildMetadataPatch({ filter_tenant_id: "a", filter_tenant_id_2: `b, ${OTHER_PROJECT}` }),
      {},
    ],
    "a project that no aggregate lists": [buildMetadataPatch({ filter_tenant_id: "a" }), {}, /filter_tenant_id/],
    "an external domain on an internal host": [{}, { hints: { domain_name: ["iaas-x"] } }, new RegExp(EXTERNAL_TRAIT)],
    "an external domain on an external host": [buildTraitsPatch(EXTERNAL_TRAIT), { hints: { domain_name: "iaas-x" } }],
    "a tenant's probe hint": [
      { spec: { allowedProjects: [OWNER_PROJECT] } },
      { hints: { _nova_check_type: ["capacity_probe"] } },
      /allowedProjects/,
    ],
    "Cortex's probe": [
      { spec: { allowedProjects: [OWNER_PROJECT] } },
      { hints: { _nova_check_type: "capacity_probe" }, bodyPatch: { options: {} } },
    ],
  },
  "server-group": {
    "a member is on the host": [{ vms: { 2: 1 } }, buildAntiAffinityOptions(), /1 member.*limit is 1/],
    "max_server_per_host allows a second member": [
      { vms: { 2: 1 } },
      buildAntiAffinityOptions({ _rules: { max_server_per_host: "2" } }),
    ],
    "a stopped member counts": [
      { vms: { 2: 1 }, stoppedVms: { 3: 1 } },
      buildAntiAffinityOptions({ _rules: { max_server_per_host: "2" } }),
      /2 members/,
    ],
    "the VM itself does not count": [
      { vms: { 2: 1 } },
      { ...buildAntiAffinityOptions(), capture: "resize_same_host_allowed", vm: 2 },
    ],
    "the VM's current host, which already violates the policy": [
      { vms: { 2: 1, 3: 1 } },
      { ...buildAntiAffinityOptions(), capture: "resize_same_host_allowed", vm: 2, sourceHost: "h1" },
    ],
    "the first member of an affinity group": [{}, { group: { policy: "affinity" } }],
    "the affinity group is on another host": [{}, { group: { policy: "affinity", hosts: ["h2"] } }, /is on h2/],
  },
  "live-migration": {
    "more features than the source": [
      buildCapabilitiesPatch({ supportedFeatures: ["sev", "sgx"] }),
      LIVE_MIGRATION_FROM_H0,
    ],
    "a missing feature": [{}, LIVE_MIGRATION_FROM_H0, /feature sev/],
    "another architecture": [
      { status: { capabilities: { cpuArch: "aarch64" } } },
      LIVE_MIGRATION_FROM_H0,
      /x86_64.*aarch64/,
    ],
    "an unknown source": [{}, { ...LIVE_MIGRATION_FROM_H0, sourceHost: "unknown" }],
    "a cold migration": [{}, { capture: "cold_migrate", vm: 1 }],
  },
  capacity: {
    "insufficient CPU and memory": [{ extraAllocation: 13 }, {}, /needs 4 CPU and 16 GiB, has 3 CPU and 12 GiB/],
    "a shortfall smaller than the displayed precision": [
      {},
      { size: { cpu: 1000, memory: 65537 * 2 ** 20 } },
      /^needs 64 GiB, has 1 MiB less/,
    ],
    "a forced create is checked for capacity": [
      { extraAllocation: 13 },
      { specPatch: { force_hosts: ["h1"] } },
      /needs/,
    ],
  },
};

for (const [filter, cases] of Object.entries(FILTER_CASES)) {
  t.test(`filter ${filter}`, async (t) => {
    for (const [name, [hostOptions, requestOptions, reason]] of Object.entries(cases)) {
      const cluster = await TestCluster.create([
        buildHost("h0", {
          vms: { 1: 4 },
          spec: { customTraits: ["DECLARED"] },
          ...buildCapabilitiesPatch({ supportedFeatures: ["sev"] }),
        }),
        buildHost("h1", hostOptions),
      ]);
      const request = parseRequest(
        buildNovaBody([], requestOptions),
        (vm) => cluster.ledger.getReportingHosts(vm).length > 0,
      );
      const rejections = [...listRejections(decidePlacement(request, { hosts: ["h1"] }, cluster.replica.getContext()))];
      if (reason) t.match(rejections, [{ rejectedBy: filter, reason }], name);
      else t.strictSame(rejections, [], name);
    }
  });
}

t.test("createSpecMatcher implements Nova's extra spec operators", async (t) => {
  const matchingValues = {
    x86: "x86",
    "s== a": "a",
    "s!= a": "b",
    "s< b": "a",
    "s>= b": "b",
    "<in> 86": "x86",
    "<all-in> x 6": "x86",
    "<or> a <or> b": "b",
    "= 2": "3",
    "== 2": "2.0",
  };
  const mismatchingValues = {
    X86: "x86",
    "s== a": "b",
    "s!= a": "a",
    "<in> 87": "x86",
    "<all-in> x 7": "x86",
    "<or> a <or> b": "<or>",
    "= 2": "1",
    "!= 2": "x",
    "s==": "",
    "s!= b": undefined,
  };
  for (const [requirement, value] of Object.entries(matchingValues))
    t.ok(createSpecMatcher(requirement)(value), `${value} matches ${requirement}`);
  for (const [requirement, value] of Object.entries(mismatchingValues))
    t.notOk(createSpecMatcher(requirement)(value), `${value} does not match ${requirement}`);
});
