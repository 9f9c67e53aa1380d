import { NOVA_DATA_KEY } from "#berth/nova/body-schema.ts";
import { waitUntil } from "../../support/process.js";
import { buildPluginConf } from "../plugin-conf.js";
import { startRecorder } from "../recorder.js";

const getOfferedHosts = ({ body }) => body.hosts.map(({ host }) => host);
const getVmId = ({ body }) => body.spec[NOVA_DATA_KEY].instance_uuid;

/** Tests how Nova applies stubbed responses, and which hosts, weights and cells the plugin sends. */
export async function testResponses(t, { openstack, servers, tokenFile }) {
  const recorder = await startRecorder();
  t.teardown(recorder.stop);
  const configurePlugin = (schedulerOptions) =>
    openstack.configureScheduler(buildPluginConf({ url: recorder.url, token_file: tokenFile }, schedulerOptions));
  function respondWithHosts(...hosts) {
    recorder.getResponse = () => ({ json: { hosts } });
  }
  t.beforeEach(() => {
    recorder.requests = [];
  });
  await configurePlugin({ ram_weight_multiplier: 1000 });

  await t.test("the request has Nova's weights and cells", async (t) => {
    respondWithHosts("node1");
    await servers.bootServer({ flavor: "small" });
    const [request] = recorder.requests;
    const { node1, node2, node3, node4 } = request.body.weights;
    t.strictSame(getOfferedHosts(request), ["node4", "node3", "node2", "node1"]);
    t.ok(node4 > node3 && node3 > node2 && node2 > node1);
    t.match(Object.keys(request.body.cells), [/^[0-9a-f-]{36}$/]);
    t.strictSame(Object.values(request.body.cells), [getOfferedHosts(request)]);
  });

  await t.test("the VM is refused if the response has no offered host", async (t) => {
    respondWithHosts("spare1", "nowhere");
    t.match(await servers.bootServer({ flavor: "small" }), { status: "ERROR", fault: { message: "No valid host" } });
  });

  await t.test("concurrent requests each keep the host order of their own response", async (t) => {
    const hostOrders = [
      ["node1", "node2", "node3"],
      ["node2", "node3", "node1"],
      ["node3", "node1", "node2"],
    ];
    recorder.getResponse = async (request) => {
      await waitUntil(() => recorder.requests.length >= hostOrders.length, 120);
      return { json: { hosts: hostOrders[recorder.requests.indexOf(request)] } };
    };
    await openstack.configureScheduler(buildPluginConf({ url: recorder.url, token_file: tokenFile, timeout: 120 }));
    const bootedServers = await Promise.all(hostOrders.map(() => servers.bootServer({ flavor: "small" })));
    t.strictSame(
      recorder.requests.map((request) => bootedServers.find(({ id }) => id === getVmId(request)).host),
      ["node1", "node2", "node3"],
    );
  });

  await t.test("bare metal is scheduled without a request", async (t) => {
    respondWithHosts();
    t.match(await servers.bootServer({ flavor: "small", zone: "az-metal" }), { status: "ACTIVE", host: "metal" });
    t.strictSame(recorder.requests, []);
  });

  await t.test(
    "Berth's order overrides Nova's weighers, which still determine the weights that are sent",
    async (t) => {
      await configurePlugin({ ram_weight_multiplier: -1e9 });
      respondWithHosts("node4", "node2", "node3", "node1");
      const server = await servers.bootServer({ flavor: "small", metadata: { fail_on: "node4,node2" } });
      t.match(server, { status: "ACTIVE", host: "node3" }, "failed builds are retried in Berth's order");
      t.strictSame(recorder.requests.map(getOfferedHosts), [["node1", "node2", "node3", "node4"]]);
    },
  );

  await t.test("Nova claims Berth's first host regardless of host_subset_size", async (t) => {
    await configurePlugin({ host_subset_size: 4, shuffle_best_same_weighed_hosts: true });
    respondWithHosts("node1", "node2", "node3", "node4");
    const batch = await servers.bootBatch(5, { flavor: "small" });
    t.strictSame(
      batch.map(({ host }) => host),
      Array(5).fill("node1"),
    );
    t.strictSame(
      recorder.requests.map((request) => getOfferedHosts(request).length),
      Array(6).fill(4),
      "each host is offered once",
    );
  });

  await t.test("a batch gets distinct alternates from its last request", async (t) => {
    recorder.getResponse = () => ({
      json: { hosts: recorder.requests.length < 3 ? ["node1", "node2", "node3"] : ["node2", "node3"] },
    });
    const batch = await servers.bootBatch(2, { flavor: "small", metadata: { fail_on: "node1,node2" } });
    t.strictSame(
      batch.map(({ status, host }) => ({ status, host })),
      Array(2).fill({ status: "ACTIVE", host: "node3" }),
    );
  });
}
