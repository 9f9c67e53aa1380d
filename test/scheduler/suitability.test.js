// Berth duplicates Nova's filters for requests that do not come from Nova, and skips them for those that do.
import t from "tap";
import { EXTERNAL_TRAIT } from "#berth/domain/request.ts";
import { decidePlacement } from "#berth/scheduler/decide.ts";
import { listRejections } from "#berth/scheduler/rejections.ts";
import { buildHost, buildProvider, toSize, toSizeQuantities } from "../support/manifests.js";
import { TestCluster } from "../support/test-cluster.js";

const buildProviderFacts = (fields) => ({ provider: buildProvider(fields) });
const buildMaxUnitFacts = (maxUnits) => buildProviderFacts({ maxUnits: { MEMORY_MB: Infinity, ...maxUnits } });
const buildServiceFacts = (state, disabledReason) => ({ service: { state, disabledReason } });
const buildSpecOptions = (extraSpecs) => ({ extraSpecs });
const OVERCOMMITTED_HOST = { status: { effectiveCapacity: toSizeQuantities(64) } };
const buildCellPatch = (cell) => ({ metadata: { labels: { "berth/cell": cell } } });
const buildMetadataPatch = (metadata) => ({ status: { aggregates: [{ uuid: "a", metadata }] } });
const [GPU_SPECS, SSD_SPECS] = [{ "resources:VGPU": "2" }, { "aggregate_instance_extra_specs:ssd": "true" }];

/** Each case is [host options, host facts, request options], then the rejecting filter and its reason, if any. */
const CASES = {
  "more vCPUs than physical cores": [
    OVERCOMMITTED_HOST,
    {},
    { size: 24 },
    "real-size",
    /needs 24 CPU; one VM can have 16 CPU/,
  ],
  "as many vCPUs as physical cores": [OVERCOMMITTED_HOST, {}, { size: 16 }],
  "more vCPUs than Placement's max_unit": [
    {},
    buildMaxUnitFacts({ VCPU: 2 }),
    {},
    "real-size",
    /one VM can have 2 CPU/,
  ],
  "more memory than max_unit": [
    {},
    buildMaxUnitFacts({ VCPU: 16, MEMORY_MB: 8192 }),
    {},
    "real-size",
    /can have 8 GiB/,
  ],
  "shared CPUs on a pinned host": [{}, buildMaxUnitFacts({ PCPU: 16 }), {}, "resource-classes", /no VCPU/],
  "pinned CPUs on a shared host": [
    {},
    buildProviderFacts(),
    buildSpecOptions({ "hw:cpu_policy": "dedicated" }),
    "resource-classes",
    /no PCPU/,
  ],
  "PCPU requested as a resource class": [
    {},
    buildMaxUnitFacts({ PCPU: 16 }),
    buildSpecOptions({ "resources:PCPU": "4" }),
  ],
  "mixed CPUs": [
    {},
    buildMaxUnitFacts({ PCPU: 16 }),
    buildSpecOptions({ "hw:cpu_policy": "mixed" }),
    "resource-classes",
    /no VCPU/,
  ],
  "a resource class that the host lacks": [
    {},
    buildProviderFacts(),
    buildSpecOptions(GPU_SPECS),
    "resource-classes",
    /no VGPU/,
  ],
  "a resource class with an insufficient max_unit": [
    {},
    buildMaxUnitFacts({ VCPU: 16, VGPU: 1 }),
    buildSpecOptions({ "resources1:VGPU": "2" }),
    "resource-classes",
    /needs 2 VGPU/,
  ],
  "a resource class, without Placement data": [{}, {}, buildSpecOptions(GPU_SPECS)],
  "a trait of the GPU": [
    {},
    buildProviderFacts({ maxUnits: { VCPU: 16, VGPU: 2 }, nestedTraits: ["A"] }),
    buildSpecOptions({ ...GPU_SPECS, "trait:A": "required" }),
  ],
  "a trait of a GPU that the VM does not use": [
    {},
    buildProviderFacts({ nestedTraits: ["A"] }),
    buildSpecOptions({ "trait:A": "required" }),
    "traits",
    /lacks/,
  ],
  "a trait of a request group": [
    {},
    buildProviderFacts(),
    buildSpecOptions({ "trait1:A": "required" }),
    "traits",
    /lacks the trait A/,
  ],
  "a trait that Placement has and the Hypervisor lacks": [
    {},
    buildProviderFacts({ traits: ["A"] }),
    buildSpecOptions({ "trait:A": "required" }),
  ],
  "a trait that only the Hypervisor has": [
    { status: { traits: ["A"] } },
    buildProviderFacts(),
    buildSpecOptions({ "trait:A": "required" }),
    "traits",
    /lacks/,
  ],
  "a forbidden trait in Placement": [
    {},
    buildProviderFacts({ traits: ["A"] }),
    buildSpecOptions({ "trait:A": "forbidden" }),
    "traits",
    /forbidden/,
  ],
  "a disabled service": [{}, buildServiceFacts("up", "disk"), {}, "in-service", /disabled \(disk\)/],
  "a service that is forced down": [{}, buildServiceFacts("forced_down"), {}, "in-service", /forced down/],
  "outside the flavor's aggregates": [
    {},
    {},
    buildSpecOptions(SSD_SPECS),
    "aggregate-specs",
    /no aggregate with ssd=true/,
  ],
  "in the Hypervisor's aggregate": [buildMetadataPatch({ ssd: "false, true" }), {}, buildSpecOptions(SSD_SPECS)],
  "in Nova's aggregate": [{}, { metadata: [{ ssd: "true" }] }, buildSpecOptions(SSD_SPECS)],
  "an operator in the extra spec": [
    buildMetadataPatch({ gen: "3" }),
    {},
    buildSpecOptions({ "aggregate_instance_extra_specs:gen": ">= 4" }),
    "aggregate-specs",
    /gen/,
  ],
  "an unscoped key that an aggregate has": [
    buildMetadataPatch({ ssd: "false" }),
    {},
    buildSpecOptions({ ssd: "true" }),
    "aggregate-specs",
    /ssd/,
  ],
  "an unscoped key that no aggregate has": [{}, {}, buildSpecOptions({ note: "x" })],
  "an isolated aggregate": [{}, { metadata: [{ "trait:A": "required" }] }, {}, "isolation", /require A/],
  "an isolated aggregate whose trait the VM requires": [
    {},
    { metadata: [{ "trait:A": "required" }], ...buildProviderFacts({ traits: ["A"] }) },
    buildSpecOptions({ "trait:A": "required" }),
  ],
  "another tenant's aggregate in Nova": [
    {},
    { metadata: [{ filter_tenant_id: "x" }] },
    {},
    "tenant",
    /filter_tenant_id/,
  ],
  "an external customers' host": [
    { spec: { customTraits: [EXTERNAL_TRAIT] } },
    {},
    {},
    "external-hosts",
    /external customers/,
  ],
  "another cell, for a VM that moves": [
    buildCellPatch("two"),
    {},
    { capture: "evacuate", vm: 1 },
    "cell",
    /cannot leave cell one/,
  ],
  "another cell, as reported by the Nova plugin": [
    {},
    { cell: "two" },
    { capture: "evacuate", vm: 1 },
    "cell",
    /is in two/,
  ],
  "another cell, for a new VM": [buildCellPatch("two"), {}, {}],
};

for (const [name, [hostOptions, facts, requestOptions, rejectedBy, reason]] of Object.entries(CASES)) {
  t.test(name, async (t) => {
    const cluster = await TestCluster.create([
      buildHost("h0", { vms: { 1: 4 }, ...buildCellPatch("one") }),
      buildHost("h1", hostOptions),
    ]);
    cluster.ledger.updateHostFacts("h1", facts);
    const { request, hostCandidates } = cluster.buildRequest(["h1"], requestOptions);
    const getRejections = (isFromNova) => [
      ...listRejections(decidePlacement({ ...request, isFromNova }, hostCandidates, cluster.replica.getContext())),
    ];
    t.match(getRejections(false), rejectedBy ? [{ rejectedBy, reason }] : { length: 0 });
    t.strictSame(getRejections(true), [], "the host is accepted if Nova offered it");
  });
}

t.test("headroom is subtracted before overcommit is applied", async (t) => {
  const cluster = await TestCluster.create([buildHost("h1", OVERCOMMITTED_HOST)], {
    config: { hosts: { headroom: { cpu: 2 } } },
  });
  t.equal(cluster.ledger.getHostUsage("h1", 0).capacity.cpu, toSize(56).cpu);
});

t.test("a host name with uppercase letters is filtered, weighed and returned in Nova's spelling", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildHost("b"), buildHost("c", { extraAllocation: 16 })]);
  t.strictSame(await cluster.scheduleVm(["A", "B", "C"], { weights: { B: 1 } }), ["B", "A"]);
  t.strictSame(cluster.heldHosts, ["b"]);
  t.strictSame(cluster.getMatchingHosts(["A", "B"], { specPatch: { ignore_hosts: ["B"] } }), ["A"]);
});
