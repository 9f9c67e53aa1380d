import t from "tap";
import { readStateFiles } from "#berth/store/memory/state-files.ts";
import { buildNovaBody } from "../../support/bodies.js";
import { buildCommitment, buildSpec } from "../../support/commitments.js";
import {
  COMMITMENTS_PATH,
  ControlPlane,
  HYPERVISORS_PATH,
  RESERVATIONS_PATH,
  requireControlPlane,
} from "../../support/control-plane.js";
import { buildHost, OWNER_PROJECT, RESOURCE_GROUP, toUuid } from "../../support/manifests.js";
import { startBerth, waitUntil } from "../../support/process.js";

const STORED_SLOTS = readStateFiles(`${import.meta.dirname}/../../fixtures/interrupted-commitments-0.2.yaml`);

t.test("with two replicas on a real API server", requireControlPlane(), async (t) => {
  const controlPlane = await ControlPlane.start({ crds: false });
  t.teardown(() => controlPlane.stop());
  await controlPlane.installCrds(["hypervisors.yaml", "reservations.yaml"]);
  await controlPlane.create(
    buildHost("amended-host"),
    ...STORED_SLOTS.filter(({ metadata }) => metadata.name.startsWith("amended")),
  );
  await controlPlane.create(buildHost("a", { size: 400 }), buildHost("b", { size: 400 }));
  async function startReplica() {
    const berth = await startBerth(["serve", "--kubeconfig", controlPlane.writeKubeconfig()]);
    t.teardown(() => berth.stop());
    return berth;
  }
  const buildRequestBody = (count) =>
    JSON.stringify({
      project: OWNER_PROJECT,
      zone: "az-a",
      count,
      cpu: 1,
      memory: "4Gi",
      resourceGroup: RESOURCE_GROUP,
    });
  const bookCommitment = ({ url }, name, count) =>
    fetch(`${url}/commitments/${name}`, { method: "PUT", body: buildRequestBody(count) });
  const countSlots = async () => (await controlPlane.list(RESERVATIONS_PATH)).length;
  const leader = await startReplica();
  let follower = await startReplica();

  const getCommitment = (name) => controlPlane.sendRequest("GET", `${COMMITMENTS_PATH}/${name}`);
  const waitForState = (name, state) => waitUntil(async () => (await getCommitment(name)).status?.state === state);

  await t.test(
    "without the Commitment CRD it schedules and keeps every slot, and with it, it migrates them",
    async (t) => {
      const installCommand = /kubectl apply -f deploy\/crds\/commitments.yaml/;
      t.strictSame(
        (await follower.sendRequest("/scheduler?dryRun=true", buildNovaBody(["a", "amended-host"]))).json.hosts,
        ["a"],
      );
      t.match(await (await bookCommitment(follower, "one", 1)).json(), { error: installCommand });
      t.match((await follower.sendRequest("/status")).json.problems, [{ kind: "commitment", message: installCommand }]);
      t.match((await follower.sendRequest("/commitments")).json.commitments, [{ name: "amended", booked: 4 }]);
      await controlPlane.installCrds(["commitments.yaml"]);
      await waitForState("amended", "active");
      t.match(await getCommitment("amended"), {
        spec: { count: 3, end: "2030-01-02T00:00:00Z" },
        status: { booked: 3 },
      });
      await controlPlane.sendRequest("DELETE", `${COMMITMENTS_PATH}/amended`);
      await waitUntil(async () => (await countSlots()) === 0);
      await controlPlane.sendRequest("DELETE", `${HYPERVISORS_PATH}/amended-host`);
    },
  );

  await t.test(
    "a Commitment that is written directly is booked, and a PUT keeps the fields that it omits",
    async (t) => {
      await controlPlane.create(
        buildCommitment("direct", buildSpec(2, { cpu: "0.5", end: "2099-01-01", maxPerHost: 1 })),
      );
      await waitForState("direct", "active");
      await fetch(`${follower.url}/commitments/direct`, { method: "PUT", body: '{"count":3,"maxPerHost":null}' });
      const { spec, status } = await getCommitment("direct");
      t.strictSame(spec, buildSpec(3, { cpu: "0.5", end: "2099-01-01" }));
      t.match(status, { booked: 3, observedGeneration: 2, admittedGeneration: 2, project: { id: OWNER_PROJECT } });
      await fetch(`${follower.url}/commitments/direct`, { method: "DELETE" });
    },
  );

  await t.test(
    "a follower forwards PUT and DELETE to the leader, and adds its own problems to the leader's status",
    async (t) => {
      t.match(await (await bookCommitment(follower, "one", 801)).json(), { fit: 800 });
      t.match(await (await bookCommitment(follower, "one", 20)).json(), { booked: 20, backed: 20 });
      const { status } = await fetch(`${follower.url}/commitments/one`, { method: "DELETE" });
      t.strictSame({ status, slotCount: await countSlots() }, { status: 200, slotCount: 0 });
      await follower.sendRequest("/scheduler", "{");
      t.match(
        (await follower.sendRequest("/status", undefined, { accept: "text/plain" })).text,
        /bypassed +On the replica that was asked/,
      );
    },
  );

  await t.test("the next leader completes a booking if the leader is killed while it writes", async (t) => {
    bookCommitment(leader, "two", 800).catch(() => {});
    await waitUntil(async () => (await countSlots()) > 0);
    await leader.stop("SIGKILL");
    t.ok((await countSlots()) < 800, "the booking was interrupted");
    await waitUntil(async () => (await getCommitment("two")).status?.state === "active", 120);
    t.equal(await countSlots(), 800);
    t.match((await follower.sendRequest("/commitments")).json.commitments, [{ backed: 800 }]);
  });

  await t.test("the last 1,000 refusals survive a restart of all replicas", async (t) => {
    for (let vm = 1; vm <= 1010; vm++)
      await follower.sendRequest("/scheduler", buildNovaBody(["a", "b"], { vm, size: 999 }));
    await follower.stop("SIGTERM");
    follower = await startReplica();
    const waitForRefusals = (query) =>
      waitUntil(async () => {
        const { decisions } = (await follower.sendRequest(`/decisions?outcome=refused&${query}`)).json;
        return decisions.length > 0 && decisions;
      });
    const allRefusals = await waitForRefusals("limit=1000&since=1h");
    t.strictSame(
      { count: allRefusals.length, newestVm: allRefusals[0].vm, oldestVm: allRefusals.at(-1).vm },
      { count: 1000, newestVm: toUuid(1010), oldestVm: toUuid(11) },
    );
    t.match(await waitForRefusals(`id=${allRefusals[5].id}`), { length: 1, 0: { vm: toUuid(1005) } });
    t.strictSame((await follower.sendRequest("/decisions?since=2099-01-01")).json.decisions, []);
  });
});
