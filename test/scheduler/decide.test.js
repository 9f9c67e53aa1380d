import { deepStrictEqual } from "node:assert";
import * as fc from "fast-check";
import t from "tap";
import { createVmRequest, HANA_TRAIT } from "#berth/domain/request.ts";
import { buildAcceptedVerdict } from "#berth/history/explanation.ts";
import { decidePlacement } from "#berth/scheduler/decide.ts";
import { FILTERS } from "#berth/scheduler/filters/index.ts";
import { selectTopIndexes, sortIndexesByScore } from "#berth/scheduler/rank.ts";
import { listRejections } from "#berth/scheduler/rejections.ts";
import { buildFullResponse } from "#berth/scheduler/response.ts";
import { scoreHosts } from "#berth/scheduler/score.ts";
import {
  buildCommittedSlot,
  buildFailoverSlot,
  buildHold,
  buildHost,
  OWNER_PROJECT,
  toSize,
} from "../support/manifests.js";
import { assertProperty } from "../support/property.js";
import { loadSettings, TestCluster } from "../support/test-cluster.js";

const buildTraitsPatch = (...names) => ({ status: { traits: names } });
const buildSpecOptions = (key, value) => ({ extraSpecs: { [key]: value } });
const LIVE_MIGRATION_FROM_H0 = { capture: "live_migrate", vm: 1 };
const HANA_REQUEST = { extraSpecs: { [`trait:${HANA_TRAIT}`]: "required" } };
const buildSoftGroupOptions = (policy) => ({ group: { policy, members: [2, 999] }, project: OWNER_PROJECT });

/** Each case is [manifests, request options, expected order of hosts a and b]. Nova offers them as [a, b]. */
const RANKING_CASES = {
  "ties keep Nova's order": [[buildHost("a"), buildHost("b")], {}, "ab"],
  "a higher Nova weight ranks first": [[buildHost("a"), buildHost("b")], { weights: { a: -5, b: -4 } }, "ba"],
  "a smaller host ranks first": [[buildHost("a", { size: 64 }), buildHost("b")], {}, "ba"],
  "general-purpose flavors spread": [[buildHost("a", { extraAllocation: 4 }), buildHost("b")], {}, "ba"],
  "HANA flavors pack": [
    [
      buildHost("a", buildTraitsPatch(HANA_TRAIT)),
      buildHost("b", { extraAllocation: 4, ...buildTraitsPatch(HANA_TRAIT) }),
    ],
    { ...HANA_REQUEST, weights: { a: 9 } },
    "ba",
  ],
  "the request's pipeline overrides the default": [
    [buildHost("a"), buildHost("b", { extraAllocation: 4 })],
    { bodyPatch: { pipeline: "kvm-hana-bin-packing" } },
    "ba",
  ],
  "slotFollows outweighs novaWeight": [
    [
      buildHost("h0", { vms: { 1: 4 } }),
      buildCommittedSlot("c", "h0", 12, { allocations: { 1: 4 }, observedVmHosts: { 1: "h0" } }),
      buildHost("a", { size: 11 }),
      buildHost("b", { extraAllocation: 4 }),
    ],
    { ...LIVE_MIGRATION_FROM_H0, weights: { a: 9 } },
    "ba",
  ],
  "a committed slot with partial credit outweighs novaWeight": [
    [buildHost("a"), buildHost("b", { extraAllocation: 12 }), buildCommittedSlot("c", "b", 1)],
    { project: OWNER_PROJECT, weights: { a: 9 } },
    "ba",
  ],
  "soft affinity outweighs committedSlot": [
    [buildHost("a"), buildCommittedSlot("c", "a", 4), buildHost("b", { vms: { 2: 8 } })],
    buildSoftGroupOptions("soft-affinity"),
    "ba",
  ],
  "soft anti-affinity outweighs committedSlot": [
    [buildHost("a", { vms: { 2: 1 } }), buildCommittedSlot("c", "a", 4), buildHost("b", { extraAllocation: 9 })],
    buildSoftGroupOptions("soft-anti-affinity"),
    "ba",
  ],
  "failoverSlot outweighs softGroup": [
    [buildHost("a", { vms: { 2: 1 } }), buildHost("b"), buildFailoverSlot("f", "b", 1, { 999: "h0" })],
    { ...buildSoftGroupOptions("soft-affinity"), capture: "evacuate" },
    "ba",
  ],
  "ownHold outweighs failoverSlot": [
    [buildHost("a"), buildFailoverSlot("f", "a", 4, { 999: "h0" }), buildHost("b"), buildHold("h", "b", 4, 999)],
    { capture: "evacuate" },
    "ba",
  ],
};

for (const [name, [manifests, request, expected]] of Object.entries(RANKING_CASES)) {
  t.test(`ranking: ${name}`, async (t) =>
    t.equal(
      (await TestCluster.create(manifests, { reconcile: false })).getMatchingHosts(["a", "b"], request).join(""),
      expected,
    ),
  );
}

t.test("multipliers can be configured", async (t) => {
  const config = { pipelines: { "kvm-general-purpose-load-balancing": { memoryBalance: -1 } } };
  t.strictSame(
    (await TestCluster.create([buildHost("a"), buildHost("b", { extraAllocation: 4 })], { config })).getMatchingHosts([
      "a",
      "b",
    ]),
    ["b", "a"],
  );
});

t.test("ranking equals a stable sort for any range of scores", async (t) => {
  const scoreArbitrary = fc.oneof(
    fc.constantFrom(0, 1, -1e9, 1e9, 1e9 + 1e-6, 1e-300),
    fc.double({ noNaN: true, noDefaultInfinity: true }),
    fc.double({ min: 0, max: 1, noNaN: true }),
  );
  const property = fc.property(
    fc.array(scoreArbitrary, { maxLength: 300, size: "max" }),
    fc.nat(25),
    (scores, count) => {
      const expected = [...scores.keys()].sort((a, b) => Math.sign(scores[b] - scores[a]));
      const isEven = (index) => index % 2 === 0;
      deepStrictEqual(sortIndexesByScore(Float64Array.from(scores)), expected);
      deepStrictEqual(
        selectTopIndexes(Float64Array.from(scores), count, isEven),
        expected.filter(isEven).slice(0, count),
      );
    },
  );
  await assertProperty(t, property, 500);
});

t.test("a decision is unaffected by later ledger changes", async (t) => {
  const cluster = await TestCluster.create([
    buildHost("a"),
    buildHost("b", { extraAllocation: 4 }),
    buildHost("c", { extraAllocation: 14 }),
  ]);
  const decision = decidePlacement(
    createVmRequest({}, { vm: "x", demand: toSize(4) }),
    { hosts: ["a", "b", "c"] },
    cluster.replica.getContext(),
  );
  const getVerdicts = () => [
    buildAcceptedVerdict(0, decision),
    buildAcceptedVerdict(1, decision),
    ...listRejections(decision),
  ];
  const initialVerdicts = getVerdicts();
  await cluster.scheduleVm(["c", "b", "a"], { size: 12 });
  await cluster.applyManifests(buildHost("c"), buildCommittedSlot("slot", "b", 9));
  t.strictSame(buildFullResponse(decision), ["a", "b"]);
  t.strictSame(getVerdicts(), initialVerdicts);
});

t.test("hosts without a Hypervisor are dropped or kept as unmanaged", async (t) => {
  const cluster = await TestCluster.create([buildHost("h1"), buildCommittedSlot("c", "reserved", 1)], {
    reconcile: false,
  });
  const offeredHosts = ["y", "reserved", "h1", "x", "h1"];
  t.strictSame(
    cluster.getMatchingHosts(offeredHosts),
    ["h1"],
    "a KVM flavor drops them, and a known host is deduplicated",
  );
  t.strictSame(
    cluster.getMatchingHosts(offeredHosts, buildSpecOptions("capabilities:hypervisor_type", null)),
    ["h1", "y", "x"],
    "without a hypervisor type they rank last",
  );
  t.strictSame(
    cluster.getMatchingHosts(offeredHosts, { zone: "elsewhere" }),
    ["y", "x"],
    "they are kept in a zone that has no Hypervisors",
  );
  t.strictSame(
    cluster.getMatchingHosts(["reserved"], { capture: "rebuild", sourceHost: "reserved" }),
    ["reserved"],
    "a rebuild keeps its current host",
  );
  t.throws(() => cluster.getMatchingHosts(["x", "x"]), { statusCode: 422 });
});

t.test("an exception in a filter rejects only the affected host", async (t) => {
  const cluster = await TestCluster.create([buildHost("a"), buildHost("b")]);
  const throwingFilter = {
    name: "faulty",
    prepare: () => ({ passes: ({ host }) => host.name === "b" || host.no.such }),
  };
  FILTERS.push(throwingFilter);
  t.teardown(() => FILTERS.pop());
  const decision = decidePlacement(
    createVmRequest({}, { vm: "x", demand: toSize(1) }),
    { hosts: ["a", "b"] },
    cluster.replica.getContext(),
  );
  t.strictSame(
    { response: buildFullResponse(decision), failedHosts: decision.hostErrors.map(({ host }) => host) },
    { response: ["b"], failedHosts: ["a"] },
  );
});

t.test("a score that is not finite is reported as an error of that host", async (t) => {
  const candidates = [0.5, Number.NaN, Infinity, null, 7].map((value, index) => ({ name: `h${index}`, value }));
  const weigher = { name: "novaWeight", prepare: () => (candidate) => candidate.value.valueOf() };
  const request = createVmRequest({}, { vm: "x", demand: toSize(1) });
  const { accepted, scores, hostErrors } = scoreHosts(request, { settings: loadSettings() }, { candidates }, [weigher]);
  t.strictSame(
    { hosts: accepted.map(({ name }) => name), scores: [...scores] },
    { hosts: ["h0", "h4"], scores: [0.5, 7] },
  );
  t.match(hostErrors, [
    { host: "h1", error: { message: /weigher "novaWeight" produced the total score NaN/ } },
    { host: "h2" },
    { host: "h3" },
  ]);
});

t.test("a host whose score becomes invalid after another host is removed is also reported", async (t) => {
  const candidates = ["h0", "h1", "h2"].map((name) => ({ name }));
  const weigher = {
    name: "novaWeight",
    prepare: (_request, _context, hosts) => (_candidate, index) =>
      index === 0 && hosts.candidates.length > 1 ? Number.NaN : 1,
  };
  const request = createVmRequest({}, { vm: "x", demand: toSize(1) });
  const { accepted, hostErrors } = scoreHosts(request, { settings: loadSettings() }, { candidates }, [weigher]);
  t.strictSame(accepted, [{ name: "h2" }]);
  t.strictSame(
    hostErrors.map(({ host }) => host),
    ["h0", "h1"],
  );
});

t.test("Cortex's options change the available capacity and limit the host count", async (t) => {
  const cluster = await TestCluster.create(
    [
      buildHost("h1", { vms: { 1: 2 } }),
      buildHost("h2"),
      buildCommittedSlot("c", "h1", 6, { allocations: { 1: 2 } }),
      buildFailoverSlot("f", "h1", 3, { 7: "h0" }),
    ],
    { reconcile: false },
  );
  for (const [options, hint, expectedMaxVmSize] of [
    [{}, undefined, 11],
    [{ lock_reservations: true }, undefined, 7],
    [{ lock_reservations: true }, "evacuate", 10],
    [{ ignored_reservation_types: ["FailoverReservation", "Unheard"] }, undefined, 14],
    [{ assume_empty_hosts: true }, "capacity_probe", 7],
    [{ assume_empty_hosts: true }, undefined, 13],
    [{}, "reserve_for_committed_resource", 7],
    [{}, "reserve_for_failover", 7],
    [{}, "reuse_failover_reservation", 10],
  ]) {
    t.equal(
      cluster.getMaxVmSize("h1", {
        vm: 7,
        project: OWNER_PROJECT,
        hints: { _nova_check_type: hint },
        bodyPatch: { options },
      }),
      expectedMaxVmSize,
      JSON.stringify([options, hint]),
    );
  }
  t.strictSame(
    [1, 0].map(
      (max_candidates) => cluster.getMatchingHosts(["h1", "h2"], { bodyPatch: { options: { max_candidates } } }).length,
    ),
    [1, 2],
  );
});
