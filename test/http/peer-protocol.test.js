// During a rolling upgrade, replicas of two releases exchange this JSON. The literals in this file are the format of
// commit 3c223eb, and must not be updated when an internal field is renamed.
import fastify from "fastify";
import t from "tap";
import {
  parseAttempt,
  parseAttemptResult,
  serializeAttempt,
  serializeAttemptResult,
} from "#berth/http/peer-protocol.ts";
import { PeerClient } from "#berth/http/peers.ts";
import { createServedCluster } from "../support/app.js";
import { buildNovaBody } from "../support/bodies.js";
import { buildHost } from "../support/manifests.js";
import { silentLogger } from "../support/test-cluster.js";

const ATTEMPT_JSON = { callId: "0123abcd", timeout: 3500, leaveOut: ["a"], fromMemory: true };
const RESPONSE_JSON = { hosts: ["b", "c"], made: ["hold-new"], replaced: ["hold-old"], fromMemory: true };
const DECLINED_JSON = { unstoredHosts: ["a"] };

const ATTEMPT = { callId: "0123abcd", timeoutMs: 3500, excludedHosts: ["a"], isUnpersisted: true };
const RESPONSE = { hosts: ["b", "c"], createdHolds: ["hold-new"], replacedHolds: ["hold-old"], isUnpersisted: true };
const DECLINED = { unstoredHosts: ["a"] };

t.test("attempts and their results are serialized and parsed with stable field names", async (t) => {
  t.strictSame(serializeAttempt(ATTEMPT), ATTEMPT_JSON);
  t.strictSame(parseAttempt(ATTEMPT_JSON), ATTEMPT);
  t.strictSame(serializeAttemptResult(RESPONSE), RESPONSE_JSON);
  t.strictSame(parseAttemptResult(RESPONSE_JSON), RESPONSE);
  t.strictSame(serializeAttemptResult(DECLINED), DECLINED_JSON);
  t.strictSame(parseAttemptResult(DECLINED_JSON), DECLINED);
  t.match(
    parseAttemptResult({ hosts: ["h1"] }),
    { hosts: ["h1"], createdHolds: { length: 0 } },
    "the response to Nova",
  );
  t.throws(() => parseAttemptResult({}), /unstoredHosts/);
});

t.test("a replica serves a forwarded attempt in that format", async (t) => {
  const cluster = await createServedCluster([buildHost("a"), buildHost("b")]);
  async function sendAttempt(vm, overrides) {
    const payload = { ...buildNovaBody(["a", "b"], { vm }), attempt: { ...ATTEMPT_JSON, ...overrides } };
    const headers = { "x-berth-forwarded": "1" };
    return (await cluster.app.inject({ method: "POST", url: "/scheduler", headers, payload })).json();
  }
  const getHoldNames = () => cluster.getReservations("hold").map(({ name }) => name);

  const response = await sendAttempt(1, { fromMemory: false });
  t.strictSame(response, { hosts: ["b"], made: getHoldNames(), replaced: [], fromMemory: false });
  t.match(response.made, [/0123abcd/], "the hold's name contains callId");
  t.has(await sendAttempt(2, { leaveOut: ["b"] }), { hosts: ["a"], fromMemory: true });

  await cluster.advanceSeconds(1);
  cluster.replica.cache.onStale(0);
  t.strictSame(await sendAttempt(3, { fromMemory: false, timeout: 0 }), { unstoredHosts: [] });
});

t.test("a replica forwards an attempt in that format", async (t) => {
  const peerRequests = [];
  const peerServer = fastify().post("/scheduler", async ({ headers, body }) => {
    peerRequests.push({ forwardedHeader: headers["x-berth-forwarded"], attempt: body.attempt });
    return RESPONSE_JSON;
  });
  const peer = { url: await peerServer.listen({ host: "127.0.0.1", port: 0 }), certificate: undefined };
  const peerClient = new PeerClient({ leader: peer }, silentLogger);
  t.teardown(() => {
    peerClient.close();
    return peerServer.close();
  });
  const forwardingApp = fastify().post("/scheduler", ({ body }, reply) =>
    peerClient.createForwarder(reply, body)(peer, ATTEMPT, 60_000),
  );

  const response = await forwardingApp.inject({ method: "POST", url: "/scheduler", payload: buildNovaBody(["b"]) });
  t.strictSame(peerRequests, [{ forwardedHeader: "1", attempt: ATTEMPT_JSON }]);
  t.strictSame(response.json(), RESPONSE);
});
