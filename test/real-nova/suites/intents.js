import { NOVA_DATA_KEY, NovaBody } from "#berth/nova/body-schema.ts";
import { startStaticBerth } from "../berth.js";
import { buildPluginConf } from "../plugin-conf.js";
import { startRecorder } from "../recorder.js";

/** The paths of the fields in `value` that `schema` does not define. */
function findUnknownFields(value, schema, path = "") {
  if (!schema) return [path];
  if (!schema.properties || !value) return [];
  return Object.keys(value).flatMap((key) => findUnknownFields(value[key], schema.properties[key], `${path}/${key}`));
}

/** Runs every operation that calls the scheduler, with a recorder as a proxy between the plugin and a real Berth. */
export async function testIntents(t, fixture) {
  const { openstack, servers, token, tokenFile } = fixture;
  const berth = await startStaticBerth(t, fixture);
  const recorder = await startRecorder();
  t.teardown(recorder.stop);
  recorder.getResponse = async (request) => {
    request.response = await berth.sendRequest(request.path, request.rawBody, { authorization: request.authorization });
    return request.response;
  };
  await openstack.configureScheduler(buildPluginConf({ url: recorder.url, token_file: tokenFile }));

  /** Asserts that `runOperation` sends one request with `intent` and `source`, and that Nova uses the first host. */
  async function assertIntent(message, runOperation, intent, source) {
    const firstIndex = recorder.requests.length;
    const server = await runOperation();
    t.strictSame(
      recorder.requests.slice(firstIndex).map(({ body, response }) => ({
        status: response.status,
        intent: body.intent,
        source: body.source,
        firstHost: response.json.hosts?.[0],
      })),
      [{ status: 200, intent, source, firstHost: server.host }],
      message,
    );
    t.match((await berth.getDecisions(server))[0], { intent, why: "the body names its intent" });
    t.match(server.status, /^(ACTIVE|VERIFY_RESIZE)$/);
    return server;
  }

  // Nova stores a server's hints, so the tenant's false `_nova_check_type` is also in the RequestSpec of each move.
  const hints = { _nova_check_type: "evacuate", group: await servers.createServerGroup("anti-affinity") };
  let server = await assertIntent("create", () => servers.bootServer({ flavor: "small", hints }), "create");
  t.match(recorder.requests[0].body.spec[NOVA_DATA_KEY], {
    instance_uuid: server.id,
    project_id: await openstack.getProjectId("other"),
    availability_zone: "az-a",
    flavor: {
      [NOVA_DATA_KEY]: { name: "small", vcpus: 1, memory_mb: 1024, extra_specs: { "quota:hw_version": "2101" } },
    },
    instance_group: { [NOVA_DATA_KEY]: { uuid: hints.group, policy: "anti-affinity", members: [server.id] } },
    request_level_params: { [NOVA_DATA_KEY]: { root_forbidden: ["COMPUTE_STATUS_DISABLED"] } },
  });
  server = await assertIntent("rebuild", () => servers.rebuildServer(server), "rebuild");
  server = await assertIntent("live migration", () => servers.liveMigrateServer(server), "live_migration", server.host);
  server = await assertIntent("resize", () => servers.resizeServer(server, "large"), "resize", server.host);
  t.equal(recorder.requests.at(-1).body.spec[NOVA_DATA_KEY].flavor[NOVA_DATA_KEY].name, "large");
  await servers.confirmResize(server);
  const targetHost = server.host === "node1" ? "node2" : "node1";
  server = await assertIntent("cold migration", () => servers.migrateServer(server, targetHost), "resize", server.host);
  await servers.shelveServer(await servers.revertResize(server));
  await servers.deleteServer(await assertIntent("unshelve", () => servers.unshelveServer(server), "unshelve"));

  // This hint makes Nova skip Placement and most filters, even for a new server.
  const falseRebuild = { flavor: "small", hints: { _nova_check_type: "rebuild" } };
  await assertIntent("create with a false rebuild hint", () => servers.bootServer(falseRebuild), "create");

  const evacuee = await servers.bootServer({ flavor: "small", zone: "az-b" });
  await servers.forceServiceDown(evacuee.host);
  await assertIntent("evacuate", () => servers.evacuateServer(evacuee), "evacuate", evacuee.host);

  await t.test("a batch sends one request for each VM, and one more for alternates", async (t) => {
    const firstIndex = recorder.requests.length;
    const batch = await servers.bootBatch(3, { flavor: "small" });
    const requests = recorder.requests.slice(firstIndex);
    const specs = requests.map(({ body }) => body.spec[NOVA_DATA_KEY]);
    t.strictSame(
      requests.map(({ body: { intent, for_alternates } }) => ({ intent, for_alternates })),
      [false, false, false, true].map((isLast) => ({ intent: "create", for_alternates: isLast })),
    );
    t.strictSame(
      specs.map(({ id, num_instances }) => ({ id, num_instances })),
      Array(4).fill({ id: specs[0].id, num_instances: 3 }),
    );
    t.type(specs[0].id, "number");
    t.equal(specs[3].instance_uuid, specs[2].instance_uuid);
    t.strictSame(
      Object.fromEntries(batch.map(({ id, host }) => [id, host])),
      Object.fromEntries(
        [0, 1, 2].map((index) => [specs[index].instance_uuid, requests[index].response.json.hosts[0]]),
      ),
    );
  });

  await t.test("the bodies contain no secret, and no field that Berth does not read", async (t) => {
    t.strictSame(
      recorder.requests.flatMap(({ body }) => findUnknownFields(body, NovaBody)),
      [],
    );
    const sentText = recorder.requests.map(({ path, rawBody }) => path + rawBody).join();
    // In production, the cell's database URL and transport URL contain passwords.
    for (const secret of ["sqlite:", "fake:/", openstack.getAuthEnv("admin").OS_PASSWORD, token, "_nova_check_type"])
      t.notOk(sentText.includes(secret), `no request contains ${secret}`);
  });
}
