import { readFileSync } from "node:fs";
import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import t from "tap";
import { Value } from "typebox/value";
import { GIB } from "#berth/domain/resources.ts";
import { generateOpenApiDocument, OPENAPI_FILE } from "../../scripts/generate-openapi.js";
import { createServedCluster } from "../support/app.js";
import { buildNovaBody } from "../support/bodies.js";
import { buildCommittedSlot, buildFailoverSlot, buildHost, OWNER_PROJECT, toUuid } from "../support/manifests.js";
import { FakeOpenStack } from "../support/test-cluster.js";

const MANIFESTS = [buildHost("h1"), buildHost("h2", { vms: { 7: 1 } }), buildCommittedSlot("acme", "h1", 14)];
const PLAIN_TEXT_HEADERS = { accept: "text/plain" };
const DRY_RUN_URL = "/scheduler?dryRun=true";

t.test("/scheduler/explain accepts both body forms, names invalid fields, and creates no hold", async (t) => {
  const cluster = await createServedCluster([...MANIFESTS, buildHost("far", { zone: "az-b" })], {
    openstack: new FakeOpenStack(),
  });
  const requestExplanation = (body, headers) => cluster.sendRequest("/scheduler/explain", body, headers);
  t.match((await requestExplanation({ ...buildNovaBody([]), hosts: undefined })).json, {
    intent: "create",
    offered: 3,
    hosts: [
      { host: "h2", parts: { memoryBalance: 1.875 } },
      { host: "h1", rejectedBy: "capacity", reason: /blocked by acme/ },
      { host: "far", rejectedBy: "zone" },
    ],
  });
  t.match((await requestExplanation({ cpu: 4, memory: "16Gi", project: OWNER_PROJECT })).json, {
    resourceGroup: "2101",
    hosts: [{ host: "h1", slot: "acme" }],
  });
  t.match(
    (await requestExplanation({ cpu: "4", memory: "16Gi", traits: "A, !B", hosts: ["h2"] }, PLAIN_TEXT_HEADERS)).text,
    /^h2 +traits +lacks the trait A$/m,
  );
  t.match(
    (await requestExplanation({ cpu: 1, memory: "1Gi", vm: toUuid(7), intent: "evacuate", hosts: ["h2"] })).json.hosts,
    [{ reason: /ignore_hosts/ }],
  );
  for (const [body, error] of [
    [{}, /cpu is missing/],
    [{ cpu: 4, memory: 16 }, /unit is probably missing/],
    [{ cpu: 4, memory: "16 gallons" }, /memory must be .* such as 16Gi.* not "16 gallons"/],
    [{ cpu: 4, ram: "16Gi" }, /ram is not a known field/],
    [{ cpu: 4, memory: "1Gi", intent: "move" }, /intent must be one of create/],
    [{ cpu: 4, memory: "1Gi", zone: "az-c" }, /there are az-a, az-b/],
    [{ flavor: "nope" }, /Nova has no flavor /],
    [{ spec: {} }, /nova_object.data is missing/],
  ]) {
    t.match(await requestExplanation(body), { status: 400, json: { error } });
  }
  t.strictSame(cluster.heldHosts, []);
});

t.test("decisions between the time slices of a long explanation do not change it", async (t) => {
  const names = Array.from({ length: 5000 }, (_, index) => `h${index}`);
  const cluster = await createServedCluster(
    names.map((name, index) => buildHost(name, { extraAllocation: index % 17 })),
  );
  const requestExplanation = async () =>
    (await cluster.sendRequest("/scheduler/explain", { cpu: 8, memory: "1Gi" })).text;
  const expectedText = await requestExplanation();
  let actualText;
  const pendingRequest = requestExplanation().then((text) => (actualText = text));
  let decisionCount = 0;
  for (; actualText === undefined; await yieldToEventLoop())
    if (cluster.getMatchingHosts(names.toReversed(), { size: 1 }).length > 0) decisionCount++;
  await pendingRequest;
  t.ok(decisionCount > 1, "decisions were interleaved with the explanation");
  t.ok(actualText === expectedText, "the explanation is identical");
});

t.test("the ledger routes report hosts, reservations and capacity", async (t) => {
  const { sendRequest } = await createServedCluster([
    ...MANIFESTS,
    buildCommittedSlot("lost", "gone", 1),
    buildFailoverSlot("f", "h1", 1, { 7: "h2" }),
  ]);
  t.match((await sendRequest("/hosts/h1")).json, {
    free: { cpu: 1, memory: 4 * GIB },
    blockedBy: { committed: { cpu: 14 } },
    blocks: [{ name: "acme", why: /project owner/ }, { name: "f" }],
  });
  t.match((await sendRequest("/hosts/h2")).json.vms, [{ id: toUuid(7), slots: ["f"] }]);
  t.match((await sendRequest("/hosts")).json.hosts, [
    { name: "gone", trouble: "has no Hypervisor" },
    { name: "h1" },
    { name: "h2" },
  ]);
  t.equal((await sendRequest("/hosts/nope")).status, 404);
  t.strictSame(
    (await sendRequest(`/reservations?project=${OWNER_PROJECT}&host=h1`)).json.reservations.map(({ name }) => name),
    ["acme"],
  );
  t.strictSame((await sendRequest(`/capacity?cpu=2&memory=8Gi&project=${OWNER_PROJECT}`)).json.zones, [
    { zone: "az-a", hosts: 2, stranger: 7, project: 14 },
  ]);
  t.match((await sendRequest("/drill", { hosts: ["h9"] })).json, { error: /no Hypervisor h9/ });
  t.match((await sendRequest("/failover")).json, { idle: /names no flavor/ });
});

t.test("/search lists exact matches first, and reports truncation", async (t) => {
  const hosts = ["gpu-kvm1", ...Array.from({ length: 20 }, (_, index) => `kvm${20 - index}`)].map((name) =>
    buildHost(name),
  );
  const { sendRequest } = await createServedCluster([
    ...hosts,
    buildHost("h2", { vms: { 7: 1 } }),
    buildCommittedSlot("kvm1-slot", "h2", 1),
  ]);
  const searchNames = async (text) => (await sendRequest(`/search?${new URLSearchParams({ q: text })}`)).json;
  const { matches, hasMore } = await searchNames(" KVM1 ");
  t.strictSame(
    { matchCount: matches.length, exactMatchCount: matches.filter(({ exact }) => exact).length, hasMore },
    { matchCount: 11, exactMatchCount: 1, hasMore: true },
  );
  t.strictSame(
    [0, 1, 10].map((index) => matches[index].name),
    ["kvm1", "kvm10", "kvm1-slot"],
  );
  t.strictSame((await searchNames(toUuid(7))).matches, [{ kind: "vm", name: toUuid(7), exact: true, about: "on h2" }]);
  t.match((await searchNames(OWNER_PROJECT)).matches, [{ kind: "project", about: "with slots" }]);
  t.match(await searchNames(" "), { error: /q is empty/ });
});

t.test("/decisions reports the state at decision time, and filters it", async (t) => {
  const cluster = await createServedCluster(MANIFESTS);
  await cluster.sendRequest("/scheduler", buildNovaBody(["h1"], { vm: 1 }));
  await cluster.sendRequest("/scheduler", buildNovaBody(["h1", "h2"], { vm: 2, project: OWNER_PROJECT }));
  await cluster.sendRequest(
    "/scheduler",
    buildNovaBody(["h2"], { vm: 3, bodyPatch: { options: { skip_history: true } } }),
  );
  await cluster.deleteObject("acme");
  t.match((await cluster.sendRequest(`/decisions/${toUuid(1)}`)).json.decisions, [
    { outcome: "refused", hosts: [{ host: "h1", reason: /blocked by acme/ }] },
  ]);
  t.match(
    (await cluster.sendRequest(`/decisions/${toUuid(2)}`, undefined, PLAIN_TEXT_HEADERS)).text,
    /Hold: +hold-.*h1 .* acme +committedSlot 100/s,
  );
  const getDecidedVms = async (query) =>
    (await cluster.sendRequest(`/decisions?${query}`)).json.decisions.map(({ vm }) => Number(vm.slice(-1)));
  for (const [query, expectedVms] of [
    ["", [2, 1]],
    ["limit=1", [2]],
    [`project=${OWNER_PROJECT}`, [2]],
    ["outcome=refused", [1]],
    ["host=h2", [2]],
    ["intent=resize", []],
  ])
    t.strictSame(await getDecidedVms(query), expectedVms, `/decisions?${query}`);
  t.equal((await cluster.sendRequest(`/decisions/${toUuid(3)}`)).status, 404);
});

t.test("a decision record includes its request, unless the request is large", async (t) => {
  const cluster = await createServedCluster(MANIFESTS);
  await cluster.sendRequest("/scheduler", buildNovaBody(["h1"], { vm: 1 }));
  await cluster.sendRequest("/scheduler", buildNovaBody(["h1"], { vm: 2, extraSpecs: { note: "x".repeat(40_000) } }));
  const [largeRecord, smallRecord] = (await cluster.sendRequest("/decisions")).json.decisions;
  t.match((await cluster.sendRequest("/scheduler/explain", smallRecord.request)).json, {
    accepted: 0,
    hosts: smallRecord.hosts,
  });
  t.strictSame(
    { outcome: largeRecord.outcome, request: largeRecord.request },
    { outcome: "refused", request: undefined },
  );
});

t.test("the history is bounded in bytes, and dry runs evict only other dry runs", async (t) => {
  const cluster = await createServedCluster(MANIFESTS, { config: { history: { size: "1Mi" } } });
  await cluster.sendRequest("/scheduler", buildNovaBody(["h1"], { vm: 1 }));
  for (let index = 0; index < 2000; index++) await cluster.sendSchedulingRequest(["h1", "h2"], { vm: 2 }, "dry run");
  const { text, json } = await cluster.sendRequest("/decisions?limit=1000");
  t.ok(text.length < 2 ** 20 / 8 && json.decisions.length > 50);
  t.equal(json.decisions.at(-1).vm, toUuid(1));
});

t.test("user input is escaped in object names, tables and metrics", async (t) => {
  const unsafeText = 'x"\n\u001b[2J/../{a="b"}';
  const cluster = await createServedCluster([buildHost("h1", { zone: unsafeText })]);
  await cluster.sendRequest("/scheduler", buildNovaBody(["h1"], { vm: unsafeText, project: unsafeText, zone: null }));
  t.match(cluster.getReservations("hold")[0].name, /^hold-x-2j-a-b-h1-[-0-9a-z]+$/);
  for (const path of [
    "/hosts",
    "/hosts/h1",
    "/reservations",
    "/decisions",
    `/decisions/${encodeURIComponent(unsafeText)}`,
  ]) {
    const { text } = await cluster.sendRequest(path, undefined, PLAIN_TEXT_HEADERS);
    t.ok(text.includes("\\u000a\\u001b") && !text.includes("\u001b"), path);
  }
  t.match((await cluster.sendRequest("/metrics")).text, 'zone="x\\"\\n');
});

t.test("a gauge's series is removed when its objects are deleted", async (t) => {
  const cluster = await createServedCluster(MANIFESTS);
  const series = /^berth_reservations{type="committed",state="ready"} 1$/m;
  t.match((await cluster.sendRequest("/metrics")).text, series);
  await cluster.deleteObject("acme");
  t.notMatch((await cluster.sendRequest("/metrics")).text, /^berth_reservations{/m);
});

t.test("openapi/ is up to date, and every route has a valid example", async (t) => {
  const text = await generateOpenApiDocument();
  t.ok(readFileSync(OPENAPI_FILE, "utf8") === text, "run `npm run openapi` after changing a route");
  // The examples must work in any region, so this one uses none of their host or zone names.
  const { app, sendRequest } = await createServedCluster(
    [buildHost("kvm1", { zone: "north" }), buildHost("kvm2", { zone: "north" })],
    {
      servesPages: true,
    },
  );
  await sendRequest(DRY_RUN_URL, buildNovaBody(["kvm1"], { vm: 1, zone: "north" }));
  for (const [path, methods] of Object.entries(JSON.parse(text).paths)) {
    for (const [method, { requestBody, responses }] of Object.entries(methods)) {
      const [[type, { schema, example, examples }]] = Object.entries(responses[200].content);
      t.ok(example ?? examples ?? schema.examples, `${method} ${path} has an example`);
      // These need a flavor or shadow mode. openapi-responses.test.js calls them.
      if (["/commitments/{name}", "/apply", "/comparison"].includes(path)) continue;
      const requestContent = requestBody?.content["application/json"];
      const url = path
        .replace("{name}", "kvm1")
        .replace(/{vm}|{id}/, toUuid(1))
        .replace("/search", "/search?q=kvm");
      const payloads = requestContent?.examples
        ? Object.values(requestContent.examples).map(({ value }) => value)
        : [requestContent?.example];
      for (const payload of payloads) {
        const response = await app.inject({ method, url, payload });
        t.equal(response.statusCode, 200, `${method} ${path} responds with 200`);
        t.ok(!type.includes("json") || Value.Check(schema, response.json()), "the response matches its schema");
      }
    }
  }
});
