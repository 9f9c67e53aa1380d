import * as fc from "fast-check";
import pino from "pino";
import t from "tap";
import { NOVA_DATA_KEY, removeSecrets } from "#berth/nova/body-schema.ts";
import { parseRequest } from "#berth/nova/parse-request.ts";
import { createServedCluster } from "../support/app.js";
import { buildNovaBody, CAPTURE_NAMES, loadCapture } from "../support/bodies.js";
import { buildCommittedSlot, buildHost } from "../support/manifests.js";
import { assertProperty } from "../support/property.js";

const MANIFESTS = [buildHost("h1"), buildHost("h2", { vms: { 7: 1 } }), buildCommittedSlot("acme", "h1", 14)];
const DRY_RUN_URL = "/scheduler?dryRun=true";

t.test("the response to each captured Nova request has every suitable host", async (t) => {
  const status = { traits: ["HW_CPU_X86_AVX2", "CUSTOM_FAST_NIC", "COMPUTE_ACCELERATORS"] };
  const { sendRequest } = await createServedCluster(
    [1, 2, 3, 4].map((number) => buildHost(`node00${number}`, { size: 64, status })),
  );
  for (const name of CAPTURE_NAMES.filter((captureName) => !/^(vmware|ironic)/.test(captureName))) {
    const { json } = await sendRequest(DRY_RUN_URL, loadCapture(name));
    t.strictSame(
      { ...json, hosts: json.hosts.sort() },
      {
        hosts: loadCapture(name)
          .hosts.map(({ host }) => host)
          .sort(),
      },
      name,
    );
  }
  t.equal((await sendRequest(DRY_RUN_URL, loadCapture("ironic_shared_host"))).status, 422);
});

t.test("a body with Go's zero values, as Cortex's controllers send it, is accepted", async (t) => {
  const { sendRequest, store } = await createServedCluster(MANIFESTS);
  const emptyObject = { [NOVA_DATA_KEY]: {} };
  const flavor = { [NOVA_DATA_KEY]: { name: "", vcpus: 1, memory_mb: 1024, extra_specs: null } };
  const spec = {
    instance_uuid: "",
    project_id: "",
    availability_zone: "",
    flavor,
    image: { [NOVA_DATA_KEY]: { properties: { [NOVA_DATA_KEY]: null } } },
    instance_group: null,
    request_level_params: emptyObject,
    scheduler_hints: null,
  };
  t.strictSame(
    (
      await sendRequest("/scheduler/nova/external", {
        spec: { [NOVA_DATA_KEY]: spec },
        hosts: [{ host: "h2" }],
        weights: null,
        pipeline: "",
        options: {},
      })
    ).json,
    { hosts: ["h2"] },
  );
  t.equal(store.list("Reservation").size, 1, "no hold was created");
});

t.test("any content type, a byte-order mark, and every variant of dryRun are accepted", async (t) => {
  const cluster = await createServedCluster(MANIFESTS);
  const text = JSON.stringify(buildNovaBody(["h1", "h2"]));
  for (const type of ["application/x-www-form-urlencoded", "text/plain", "json", ""]) {
    t.strictSame(
      (await cluster.sendRequest(DRY_RUN_URL, `\ufeff${text}\r\n`, { "content-type": type })).json,
      { hosts: ["h2"] },
      type,
    );
  }
  for (const query of ["dryrun=1", "dry_run=True", "dryRun"]) await cluster.sendRequest(`/scheduler?${query}`, text);
  t.match((await cluster.sendRequest("/scheduler?dryRun=yes", text)).json, {
    error: 'dryRun must be true or false, not "yes"',
  });
  t.strictSame(cluster.heldHosts, []);
  await cluster.sendRequest("/scheduler/?dryRun=false", text);
  t.strictSame(cluster.heldHosts, ["h2"]);
});

t.test("a failed dry run is not counted as a bypass, with any variant of dryRun", async (t) => {
  const { sendRequest } = await createServedCluster(MANIFESTS);
  const getBypassCount = async () =>
    Number(/^berth_bypasses_total{cause="bad_request"} (.*)$/m.exec((await sendRequest("/metrics")).text)[1]);
  for (const query of ["dryRun=true", "dryRun=1", "dry_run=1", "DRY-RUN", "dryRun=yes"])
    await sendRequest(`/scheduler?${query}`, "{");
  t.equal(await getBypassCount(), 0);
  for (const query of ["dryRun=0", "note=dryRun=true"]) await sendRequest(`/scheduler?${query}`, "{");
  t.equal(await getBypassCount(), 2);
});

t.test("an invalid body gets 400, with the name of the field", async (t) => {
  const { sendRequest } = await createServedCluster(MANIFESTS);
  const buildBodyWithFlavor = (fields) =>
    buildNovaBody(["h1"], { specPatch: { flavor: fields && { [NOVA_DATA_KEY]: fields } } });
  for (const [body, error] of [
    ["", /body/],
    ['{"a":', /not JSON/],
    ["[]", /the body must be a JSON object/],
    [{ hosts: [] }, /^spec is missing/],
    [{ ...buildNovaBody([]), hosts: [{ host: 1 }] }, /^hosts\.0\.host must be a JSON string/],
    [buildBodyWithFlavor(null), /flavor is missing/],
    [buildBodyWithFlavor({ vcpus: "4" }), /vcpus must be a JSON integer/],
    [buildBodyWithFlavor({ memory_mb: -1 }), /memory_mb must be >= 0/],
    [buildNovaBody(["h1"], { specPatch: { instance_uuid: "" } }), /instance_uuid must not be empty/],
    [{ ...buildNovaBody([]), pipeline: "other" }, /pipeline other is unknown; use kvm-/],
    [{ ...buildNovaBody([]), pipeline: "rabbit://u:p@x" }, /^pipeline is unknown/],
  ]) {
    t.match(await sendRequest("/scheduler", body), { status: 400, json: { error } });
  }
  t.match((await sendRequest("/metrics")).text, /^berth_bypasses_total{cause="bad_request"} 11$/m);
});

t.test("no tenant-controlled value causes an error", async (t) => {
  const { sendRequest } = await createServedCluster(MANIFESTS);
  const keys = fc.constantFrom(
    "_nova_check_type",
    "source_host",
    "domain_name",
    "volume_sizes",
    "img_hv_type",
    "traits_required",
    "max_server_per_host",
    "__proto__",
    "toString",
  );
  const arbitraryDictionary = fc.dictionary(keys, fc.jsonValue({ maxDepth: 2 }));
  const property = fc.property(
    arbitraryDictionary,
    fc.string({ unit: "binary" }),
    fc.constantFrom("create", "evacuate", "resize"),
    async (values, text, capture) => {
      const body = buildNovaBody(["h1", "h2", "__proto__"], {
        capture,
        project: text,
        zone: text,
        group: { policy: "anti-affinity" },
        image: {},
      });
      const spec = body.spec[NOVA_DATA_KEY];
      [
        spec.scheduler_hints,
        spec.image[NOVA_DATA_KEY].properties[NOVA_DATA_KEY],
        spec.instance_group[NOVA_DATA_KEY]._rules,
      ] = [values, values, values];
      return (await sendRequest("/scheduler", body)).status === 200;
    },
  );
  await assertProperty(t, property, 300);
});

t.test("no password reaches a response, the log, the history, the store or the leader", async (t) => {
  let allOutput = "";
  const responseTexts = [];
  const cluster = await createServedCluster([buildHost("node002")], {
    log: pino({ level: "trace" }, { write: (line) => (allOutput += line) }),
  });
  const text = JSON.stringify(loadCapture("evacuate"));
  t.match(text, /PLACEHOLDER/);
  for (const body of [
    text,
    text.replace('"rabbit:', "rabbit:"),
    text.replace('"hosts":[', '"hosts":[7,'),
    text.slice(0, text.indexOf("@mq")),
  ]) {
    for (const path of ["/scheduler", "/scheduler/explain"])
      responseTexts.push((await cluster.sendRequest(path, body)).text);
  }
  responseTexts.push((await cluster.sendRequest("/decisions")).text);
  allOutput += JSON.stringify([
    responseTexts,
    ...cluster.store.list("Reservation"),
    removeSecrets(loadCapture("evacuate")),
  ]);
  t.match(allOutput, /"msg":"decided"/);
  t.notMatch(allOutput, /PLACEHOLD|rabbit|mysql/);
  for (const name of CAPTURE_NAMES)
    t.strictSame(
      parseRequest(removeSecrets(loadCapture(name)), () => false),
      parseRequest(loadCapture(name), () => false),
      name,
    );
});
