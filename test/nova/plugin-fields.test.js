// The top-level fields that Berth's plugin adds to Nova's body.
import t from "tap";
import { INTENTS } from "#berth/domain/request.ts";
import { NOVA_DATA_KEY, removeSecrets } from "#berth/nova/body-schema.ts";
import { parseRequest } from "#berth/nova/parse-request.ts";
import { createServedCluster } from "../support/app.js";
import { buildNovaBody, CAPTURE_NAMES, loadCapture } from "../support/bodies.js";
import { buildFailoverSlot, buildHost } from "../support/manifests.js";

const parseBody = (body, isVmReported = false) => parseRequest(body, () => isVmReported);

t.test("an explicit intent overrides the spec and the Hypervisors", async (t) => {
  for (const intent of INTENTS) {
    const requests = CAPTURE_NAMES.flatMap((name) =>
      [true, false].map((isVmReported) => parseBody({ ...loadCapture(name), intent }, isVmReported)),
    );
    t.strictSame([...new Set(requests.map((request) => request.intent))], [intent]);
    t.match(requests[0].intentReason, "the body names its intent");
  }
});

t.test("an unknown intent is not an error, and the intent is inferred from the spec", async (t) => {
  const cluster = await createServedCluster([buildHost("h1")]);
  for (const intent of ["teleport", "", null]) {
    const body = buildNovaBody(["h1"], { capture: "evacuate", bodyPatch: { intent } });
    t.strictSame((await cluster.sendRequest("/scheduler?dryRun=true", body)).json, { hosts: ["h1"] });
    t.equal((await cluster.sendRequest("/scheduler/explain", body)).json.intent, "evacuate");
  }
});

t.test("an explicit source overrides stale hints, and applies only to moves", async (t) => {
  const getSourceHost = (intent) =>
    parseBody({ ...loadCapture("evacuate_after_migrate"), intent, source: "explicit-source" }).sourceHost;
  for (const intent of ["evacuate", "live_migration", "resize"])
    t.equal(getSourceHost(intent), "explicit-source", intent);
  for (const intent of ["create", "rebuild", "unshelve"]) t.equal(getSourceHost(intent), undefined, intent);
});

t.test("a cold migration, which looks like an evacuation, cannot take a failover slot", async (t) => {
  const cluster = await createServedCluster([
    buildHost("h0", { vms: { 1: 16 } }),
    buildHost("h1"),
    buildFailoverSlot("spare", "h1", 16, { 1: "h0" }),
  ]);
  const getResponseHosts = async (intent) => {
    const body = buildNovaBody(["h1"], { capture: "evacuate", vm: 1, size: 16, bodyPatch: { intent, source: "h0" } });
    return (await cluster.sendRequest("/scheduler?dryRun=true", body)).json.hosts;
  };
  t.strictSame(await getResponseHosts("evacuate"), ["h1"]);
  t.strictSame(await getResponseHosts("resize"), []);
});

t.test("a batch without pci_requests is identified by the spec's ID", async (t) => {
  const batches = [1, 2, 3, 4].map((requestNumber) => {
    const body = loadCapture(`multi_create_call${requestNumber}`);
    delete body.spec[NOVA_DATA_KEY].pci_requests;
    return parseBody(body).batch;
  });
  t.strictSame(
    batches,
    Array(4).fill({ id: String(loadCapture("multi_create_call1").spec[NOVA_DATA_KEY].id), isForAlternates: undefined }),
  );
});

t.test("for_alternates sets isForAlternates, which stays undefined if the field is null or absent", async (t) => {
  const parseIsForAlternates = (for_alternates) =>
    parseBody({ ...loadCapture("multi_create_call4"), for_alternates }).batch.isForAlternates;
  t.strictSame([true, false, null, undefined].map(parseIsForAlternates), [true, false, undefined, undefined]);
});

t.test("removeSecrets keeps the plugin's fields for forwarding to another replica", async (t) => {
  const fields = { intent: "resize", source: "h0", cells: { one: ["h1"], two: ["h2"] }, for_alternates: false };
  const { intent, source, cells, for_alternates } = removeSecrets(
    buildNovaBody(["h1", "h2"], { capture: "evacuate", bodyPatch: fields }),
  );
  t.strictSame({ intent, source, cells, for_alternates }, fields);
});

t.test("the values of cells are not validated, to avoid a per-host cost", async (t) => {
  const cluster = await createServedCluster([buildHost("h1")]);
  for (const cells of [{ one: ["h1"] }, { one: [7] }, {}, null])
    t.strictSame(
      (await cluster.sendRequest("/scheduler?dryRun=true", buildNovaBody(["h1"], { bodyPatch: { cells } }))).json,
      {
        hosts: ["h1"],
      },
    );
});
