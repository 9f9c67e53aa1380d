import t from "tap";
import { buildApp } from "#berth/http/app.ts";
import { bookCommitment, buildPoolSpec, buildSpec, getStates } from "../support/commitments.js";
import { buildHost, OWNER_PROJECT } from "../support/manifests.js";
import { checkResponseSchema } from "../support/response-schemas.js";
import { FakeOpenStack, TestCluster } from "../support/test-cluster.js";

/** Sends a request while the cluster's clock advances. */
async function sendWrite(cluster, method, url, body) {
  const payload = body === undefined ? undefined : JSON.stringify(body);
  const headers = { "content-type": "application/json" };
  const response = await cluster.clock.advanceUntilSettled(cluster.app.inject({ method, url, payload, headers }));
  checkResponseSchema(method, url, response.statusCode, response.json());
  return { status: response.statusCode, ...response.json() };
}

async function createCluster(options) {
  const cluster = await TestCluster.create([buildHost("a")], options);
  const access = { getTokens: options?.tokens && (() => options.tokens), allowsAnyHostName: true, isLoopback: true };
  cluster.app = await buildApp(cluster.replica, { access, servesPages: false });
  cluster.get = (url, headers) => cluster.clock.advanceUntilSettled(cluster.app.inject({ url, headers }));
  return cluster;
}

t.test("a write with an unknown parameter or field gets 400, and changes nothing", async (t) => {
  const cluster = await createCluster();
  await bookCommitment(cluster, buildSpec(4));
  const applyBody = { commitments: [{ name: "acme", spec: buildSpec(1) }] };
  for (const [method, url, body, error] of [
    ["PUT", "/commitments/acme?dry=true", { count: 1 }, /"dry" is not a known query parameter/],
    ["PUT", "/commitments/acme?dryRun=false&dry_run=true", { count: 1 }, /dryRun is given twice/],
    ["PUT", "/commitments/acme?dryRun=yes", { count: 1 }, /dryRun must be true or false/],
    ["PUT", "/commitments/acme", { count: 1, dryRun: true }, /dryRun is not a known field/],
    ["PUT", "/commitments/acme", { end: "9999-12-31T23:59-01:00" }, /year 10000/],
    ["DELETE", "/commitments/acme", { dryRun: true }, /"dryRun" is not a known field: DELETE takes no body/],
    ["DELETE", "/commitments/acme?dryRun=true", undefined, /dryRun is not a known field/],
    ["POST", "/apply?dry=1", applyBody, /not a known query parameter/],
    ["POST", "/apply", { ...applyBody, dryRun: true }, /dryRun is not a known field/],
    ["POST", "/apply", { commitments: [...applyBody.commitments, ...applyBody.commitments] }, /acme is defined twice/],
    [
      "POST",
      "/apply",
      { commitments: [...applyBody.commitments, { name: "b", spec: buildSpec(1, { zone: "x" }) }] },
      /^Commitment b: zone "x"/,
    ],
  ])
    t.match(await sendWrite(cluster, method, url, body), { status: 400, error }, `${method} ${url}`);
  t.strictSame(getStates(cluster), { acme: "active 4" });
  t.match(await sendWrite(cluster, "DELETE", "/commitments/acme"), { status: 200, dropped: 4 });
});

t.test("a dry run of /apply predicts the outcome, with each commitment on what the earlier ones leave", async (t) => {
  const cluster = await createCluster();
  await bookCommitment(cluster, buildSpec(4, { maxPerHost: 4 }), "shrunk");
  const specs = {
    shrunk: buildSpec(1),
    fits: buildSpec(2),
    "too-late": buildSpec(2),
    old: buildSpec(9, { end: "2020-01-01" }),
  };
  const body = { commitments: Object.entries(specs).map(([name, spec]) => ({ name, spec })) };
  const expected = [
    {
      action: "changed",
      state: "active",
      booked: 1,
      changes: [
        { field: "count", from: "4", to: "1" },
        { field: "maxPerHost", from: "4" },
      ],
    },
    { action: "created", state: "active", booked: 2 },
    { action: "created", state: "pending", booked: 0, reason: /room for 1 of the 2 slots/ },
    { action: "created", state: "ended", booked: 0 },
  ];
  t.match(await sendWrite(cluster, "POST", "/apply?dryRun=true", body), { dryRun: true, commitments: expected });
  t.strictSame(getStates(cluster), { shrunk: "active 4" });
  t.match(await sendWrite(cluster, "POST", "/apply", body), { dryRun: false, commitments: expected });
  const { reservationVersions } = cluster;
  const { commitments } = await sendWrite(cluster, "POST", "/apply", body);
  t.strictSame(
    commitments.map(({ action }) => action),
    Array(4).fill("unchanged"),
  );
  t.equal(cluster.reservationVersions, reservationVersions);
  t.match((await cluster.get("/status")).json().problems, [
    { kind: "commitment", message: /too-late is not booked as written/ },
  ]);
});

t.test("a query may name a project", async (t) => {
  const openstack = new FakeOpenStack().addFlavors({ g_4: 4 });
  const id = "1".repeat(32);
  openstack.projects = [{ id, name: "shop", domainId: "d1" }];
  const cluster = await createCluster({ openstack });
  await bookCommitment(cluster, buildSpec(4, { project: id }));
  await cluster.scheduleVm(["a"], { project: id });
  const getJson = async (url) => (await cluster.get(url)).json();
  t.match(await getJson("/capacity?flavor=g_4&project=shop"), { zones: [{ stranger: 0, project: 3 }] });
  t.equal((await getJson("/reservations?type=committed&project=d1/shop")).reservations.length, 4);
  t.equal((await getJson("/decisions?project=shop")).decisions.length, 1);
  t.match(await getJson("/reservations?project=shoe"), { error: /the nearest is shop/ });
});

t.test(
  "a booking says if Keystone has not confirmed the project, or no host has enough of a pool for a flavor",
  async (t) => {
    const cluster = await createCluster({ openstack: new FakeOpenStack().addFlavors({ g_4: 4, g_64: 64 }) });
    t.match((await sendWrite(cluster, "PUT", "/commitments/pool", buildPoolSpec(8))).notes, [
      /Keystone has not confirmed project owner, so that text is taken as its ID/,
      /for a whole VM of g_64\.$/,
    ]);
  },
);

t.test("a capacity query counts a pool for each matching flavor, and says that a size does not", async (t) => {
  const openstack = new FakeOpenStack().addFlavors({ g_8: 8 }).addFlavors({ g_2: 2 }, { "quota:hw_version": "other" });
  const cluster = await createCluster({ openstack });
  await bookCommitment(cluster, buildPoolSpec(16));
  const getCapacity = async (query) => (await cluster.get(`/capacity?project=owner&${query}`)).json();
  const { zones, notes } = await getCapacity("flavor=g_2");
  t.strictSame({ count: zones[0].project, notes }, { count: 8, notes: [] });
  t.match((await getCapacity("cpu=2&memory=8Gi")).notes, [/has a pool, which counts only for a named flavor/]);
});

t.test("the gauges give each commitment's reserved and used amounts, only to a client with the token", async (t) => {
  const cluster = await createCluster({ tokens: ["secret"] });
  await bookCommitment(cluster, buildSpec(3, { end: "2031-01-01" }), "first");
  await bookCommitment(cluster, buildSpec(4, { start: "2031-01-01" }), "second");
  await cluster.scheduleVm(["a"], { vm: 1, size: 6, project: OWNER_PROJECT });
  await cluster.applyManifests(buildHost("a", { vms: { 1: 6 } }));
  const getSeries = async (authorization, pattern) =>
    (await cluster.get("/metrics", authorization && { authorization })).body
      .split("\n")
      .filter((line) => pattern.test(line));
  for (const authorization of ["Bearer secret", `Basic ${btoa("user:secret\nolder-secret\n")}`])
    t.strictSame(await getSeries(authorization, /^berth_commitment_.*"cpu"/), [
      'berth_commitment_reserved{commitment="first",resource="cpu"} 12',
      'berth_commitment_reserved{commitment="second",resource="cpu"} 4',
      'berth_commitment_used{commitment="first",resource="cpu"} 6',
      'berth_commitment_used{commitment="second",resource="cpu"} 0',
    ]);
  for (const authorization of [undefined, "Bearer wrong"])
    t.strictSame(await getSeries(authorization, /^berth_commitment.* [1-9]/), [
      'berth_commitments{state="scheduled"} 1',
      'berth_commitments{state="active"} 1',
    ]);
});
