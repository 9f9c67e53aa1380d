// Requests every JSON response that openapi/openapi.json documents from the demo, and checks it against its schema.
import t from "tap";
import openApi from "../../openapi/openapi.json" with { type: "json" };
import { buildNovaBody, loadCapture } from "../support/bodies.js";
import { toUuid } from "../support/manifests.js";
import { startBerth, waitUntil, writeScratchFile } from "../support/process.js";
import { checkResponseSchema } from "../support/response-schemas.js";

const [USER_TOKEN, ADMIN_TOKEN] = ["user-token", "admin-token"];
const TOKEN_FLAGS = ["--token-file", writeScratchFile(USER_TOKEN), "--admin-token-file", writeScratchFile(ADMIN_TOKEN)];
/** These need a full queue or an unsynced cache. Their schema is that of every other error. */
const EXEMPT_STATUSES = ["429", "503"];

/** `status` is a key of the operation's `responses`, such as "200" or "4XX". */
const DOCUMENTED_RESPONSES = Object.entries(openApi.paths).flatMap(([pathTemplate, operations]) =>
  Object.entries(operations).flatMap(([method, { responses }]) =>
    Object.entries(responses)
      .filter(([, { content }]) => content?.["application/json"]?.schema)
      .map(([status]) => ({ method: method.toUpperCase(), pathTemplate, status })),
  ),
);

const PLACED_VMS = [toUuid(1), toUuid(2)];
const REFUSED_VM = toUuid(3);
const VM_ON_FAILED_HOST = "44444444-4444-4444-8444-444444444444";
const DEMO_HOSTS = ["node001", "node003", "node041", "node042"];
const SMALL_VM_QUERY = { flavor: "g_c4_m16", project: "acme", zone: "az-a" };
const COMMITMENT = { project: "globex", flavor: "g_c4_m16", zone: "az-b", count: 4, end: "2099-01-01" };
const POOL = { project: "globex", flavors: ["g_*"], zone: "az-b", total: { cpu: 64, memory: "256Gi" }, maxPerHost: 2 };
const APPLY_BODY = { commitments: [{ name: "pool", spec: POOL }] };

/**
 * The requests, in order. `expected` is a subset of the response: it ensures that the lists have items and that the
 * optional fields are present, so that their schemas are checked too.
 */
const CASES = [
  { route: "GET /openapi.json", expected: { openapi: "3.1.0" } },
  ...["/scheduler", "/scheduler/nova/external"].flatMap((path, index) => [
    {
      route: `POST ${path}`,
      body: buildNovaBody(DEMO_HOSTS, { vm: PLACED_VMS[index], project: "acme" }),
      expected: { hosts: ["node041"] },
    },
    { route: `POST ${path}`, body: buildNovaBody(DEMO_HOSTS, { vm: REFUSED_VM, size: 500 }) },
    { route: `POST ${path}`, body: {}, status: 400 },
    { route: `POST ${path}`, body: { padding: " ".repeat(16 * 2 ** 20) }, status: 413 },
    { route: `POST ${path}`, body: loadCapture("ironic_shared_host"), status: 422 },
  ]),
  {
    route: "POST /scheduler/explain",
    body: SMALL_VM_QUERY,
    expected: { hosts: [{ slot: String, parts: Object }], funnel: [{ filter: String }] },
  },
  { route: "POST /scheduler/explain", body: buildNovaBody(DEMO_HOSTS), expected: { offered: 4 } },
  { route: "POST /capacity", body: SMALL_VM_QUERY, expected: { zones: [{ project: Number }] } },
  { route: "GET /capacity?flavor=g_c4_m16&project=unknown", expected: { notes: [String] } },
  { route: "GET /capacity", expected: { zones: [{ stranded: Object }] } },
  { route: "GET /hosts", expected: { hosts: [{ blocks: [{ why: String }] }] } },
  { route: "GET /hosts/node043", expected: { trouble: String, vms: [{ flavor: String }] } },
  { route: "GET /reservations", expected: { reservations: [{ name: String }] } },
  { route: "GET /decisions?outcome=placed", expected: { decisions: [{ holds: [String] }] } },
  {
    route: `GET /decisions/${REFUSED_VM}`,
    expected: { decisions: [{ request: Object, hosts: [{ reason: String }] }] },
  },
  { route: "POST /drill", body: { hosts: ["node009"] }, expected: { placed: [{ vm: String }] } },
  { route: "POST /drill", body: { selector: "rack" }, expected: { stranded: [{ reason: String }] } },
  { route: "POST /drill/each", body: { by: "rack" }, expected: { drills: [{ verdict: String }] } },
  { route: "GET /failover", expected: { zones: [{ least: Object }] } },
  { route: "PUT /commitments/globex?dryRun=true", body: COMMITMENT, expected: { dryRun: true } },
  { route: "PUT /commitments/globex", body: COMMITMENT, token: USER_TOKEN, status: 403 },
  { route: "PUT /commitments/globex", body: { ...COMMITMENT, count: 9999 }, status: 409, expected: { fit: Number } },
  { route: "PUT /commitments/globex", body: COMMITMENT, expected: { added: [{ slots: Number }], end: String } },
  { route: "POST /apply", body: APPLY_BODY, token: USER_TOKEN, status: 403 },
  { route: "POST /apply?dryRun=true", body: APPLY_BODY, token: USER_TOKEN, expected: { dryRun: true } },
  { route: "POST /apply", body: APPLY_BODY, expected: { commitments: [{ total: Object, changes: [{ to: String }] }] } },
  { route: "GET /commitments", expected: { commitments: [{ booked: Number }] } },
  { route: "DELETE /commitments/globex", token: USER_TOKEN, status: 403 },
  { route: "DELETE /commitments/globex", expected: { dropped: 4 } },
  { route: "POST /drain", body: { hosts: ["node003"] }, expected: { migrations: [{ vm: String }] } },
  { route: "POST /drain", body: { selector: "rack=r1" }, expected: { blocked: [{ reason: String }], atOnce: Array } },
  {
    route: "POST /make-room",
    body: { flavor: "m_c128_m1000", zone: "az-a" },
    expected: { migrations: [{ vm: String }] },
  },
  { route: "POST /make-room", body: { cpu: 4, memory: "64TiB" }, expected: { host: null, reason: String } },
  { route: "GET /status", expected: { ok: false, problems: [{ kind: String }] } },
  { route: `GET /vms/${VM_ON_FAILED_HOST}`, expected: { host: "node043", size: Object } },
  { route: `GET /vms/${PLACED_VMS[0]}`, expected: { decisions: [{ outcome: "placed" }] } },
  { route: "GET /search?q=acme", expected: { matches: [{ about: String }] } },
  ...DOCUMENTED_RESPONSES.filter(({ status }) => status === "4XX").map(({ method, pathTemplate }) => ({
    route: `${method} ${pathTemplate.replace(/\{\w+}/, "x")}`,
    token: "invalid-token",
    status: 401,
  })),
];

const SHADOW_MODE_CASES = [
  { route: "GET /comparison", expected: { examples: [{ kind: String }] } },
  { route: "GET /status", expected: { shadow: true } },
  { route: "POST /scheduler", body: buildNovaBody(DEMO_HOSTS), expected: { hosts: DEMO_HOSTS } },
];

async function startDemo(t, flags) {
  const demo = await startBerth(["demo", ...TOKEN_FLAGS, ...flags]);
  t.teardown(() => demo.stop());
  // The demo prints its commands after it has created its commitment or, in shadow mode, its comparisons.
  await waitUntil(() => demo.stdout.includes("curl"));
  return demo;
}

function findDocumentedResponse(method, url, status) {
  const path = url.split("?")[0];
  const routeResponses = DOCUMENTED_RESPONSES.filter(
    (response) =>
      response.method === method && new RegExp(`^${response.pathTemplate.replace(/\{\w+}/, "[^/]+")}$`).test(path),
  );
  const findByStatus = (key) => routeResponses.find((response) => response.status === key);
  return findByStatus(String(status)) ?? findByStatus(`${Math.floor(status / 100)}XX`);
}

/** Sends the requests of `cases`, and returns the entries of `DOCUMENTED_RESPONSES` that they produced. */
async function checkResponses(t, demo, cases) {
  const checkedResponses = new Set();
  for (const { route, body, token = ADMIN_TOKEN, status = 200, expected = {} } of cases) {
    const [method, url] = route.split(" ");
    const headers = { authorization: `Bearer ${token}` };
    const response = await fetch(demo.url + url, { method, headers, body: JSON.stringify(body) });
    const json = await response.json();
    t.match({ status: response.status, json }, { status, json: expected }, `${route} responds with ${status}`);
    t.doesNotThrow(() => checkResponseSchema(method, url, response.status, json), "the response matches its schema");
    // `checkResponseSchema` accepts any response that has no schema.
    const documentedResponse = findDocumentedResponse(method, url, response.status);
    t.ok(documentedResponse, "the response is documented");
    checkedResponses.add(documentedResponse);
  }
  return checkedResponses;
}

t.test("every documented JSON response is produced, and matches its schema", async (t) => {
  const [demo, shadowDemo] = await Promise.all([startDemo(t, []), startDemo(t, ["--shadow"])]);
  const headers = { authorization: `Bearer ${USER_TOKEN}` };
  await waitUntil(async () => (await demo.sendRequest("/failover", undefined, headers)).json.zones[0]?.slots > 0);

  const checkedResponses = (await checkResponses(t, demo, CASES)).union(
    await checkResponses(t, shadowDemo, SHADOW_MODE_CASES),
  );
  t.strictSame(
    DOCUMENTED_RESPONSES.filter(
      (response) => !checkedResponses.has(response) && !EXEMPT_STATUSES.includes(response.status),
    ),
    [],
    "every documented response has an entry in CASES or SHADOW_MODE_CASES",
  );
});
