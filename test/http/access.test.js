import t from "tap";
import { createServedCluster } from "../support/app.js";
import { buildNovaBody } from "../support/bodies.js";
import { buildCommittedSlot, buildHost } from "../support/manifests.js";

const MANIFESTS = [buildHost("h1"), buildHost("h2", { vms: { 7: 1 } }), buildCommittedSlot("acme", "h1", 14)];

t.test("a token is accepted as a Bearer token or as the Basic password", async (t) => {
  const { sendRequest } = await createServedCluster(MANIFESTS, { tokens: ["old", "n:ew"] });
  const getStatus = async (authorization) => (await sendRequest("/hosts", undefined, { authorization })).status;
  for (const validHeader of ["Bearer old", "bearer n:ew", `Basic ${btoa("nova:n:ew")}`, `Basic ${btoa(":old")}`])
    t.equal(await getStatus(validHeader), 200, validHeader);
  for (const invalidHeader of ["Bearer", "Bearer ol", "old", `Basic ${btoa("old")}`, `Basic ${btoa("old:")}`])
    t.equal(await getStatus(invalidHeader), 401, invalidHeader);
});

t.test("if a token is configured, every path requires it except the probes and /metrics", async (t) => {
  const { app } = await createServedCluster(MANIFESTS, { tokens: ["secret"], servesPages: true });
  const getStatus = async (method, url, headers) =>
    (await app.inject({ method, url, headers, payload: method === "POST" ? "{}" : undefined })).statusCode;
  for (const { method = "GET", url, ...expected } of [
    { url: "/", withoutToken: 401, withToken: 200 },
    { url: "/docs", withoutToken: 401, withToken: 200 },
    { url: "/docs/json", withoutToken: 401, withToken: 200 },
    { url: "/docs/static/swagger-ui.css", withoutToken: 401, withToken: 200 },
    { url: "/openapi.json", withoutToken: 401, withToken: 200 },
    { url: "/decisions", withoutToken: 401, withToken: 200 },
    { url: "/healthz/../hosts", withoutToken: 401, withToken: 200 },
    { url: "/unknown", withoutToken: 401, withToken: 404 },
    { url: "/docs/unknown", withoutToken: 401, withToken: 404 },
    { url: "/docs/static/unknown", withoutToken: 401, withToken: 404 },
    { url: "/metrics/unknown", withoutToken: 401, withToken: 404 },
    { method: "POST", url: "/unknown", withoutToken: 401, withToken: 404 },
    { method: "POST", url: "/healthz", withoutToken: 401, withToken: 404 },
    { url: "/healthz", withoutToken: 200, withToken: 200 },
    { url: "/readyz", withoutToken: 200, withToken: 200 },
    { url: "/metrics", withoutToken: 200, withToken: 200 },
  ]) {
    const actual = {
      withoutToken: await getStatus(method, url),
      withToken: await getStatus(method, url, { authorization: "Bearer secret" }),
    };
    t.strictSame(actual, expected, `${method} ${url}`);
  }
});

t.test("a cross-origin or DNS-rebound browser request creates no hold", async (t) => {
  const rebindingHeaders = { origin: "http://evil.example:8080", host: "evil.example:8080" };
  const authorization = "Bearer t";
  for (const [options, headers, expectedStatus] of [
    [{}, { origin: "http://evil.example" }, 403],
    [{}, { origin: "null" }, 403],
    [{}, rebindingHeaders, 403],
    [{ allowsAnyHostName: true }, rebindingHeaders, 403],
    [{ tokens: ["t"] }, { authorization, "sec-fetch-site": "same-site" }, 403],
    [{ tokens: ["t"] }, { authorization, origin: "https://berth.example", "sec-fetch-site": "same-origin" }, 200],
    [{}, { origin: "http://127.0.0.1:8080", host: "127.0.0.1:8080" }, 200],
    [{}, { host: "berth.internal" }, 200],
  ]) {
    const cluster = await createServedCluster(MANIFESTS, options);
    const { status } = await cluster.sendRequest("/scheduler", buildNovaBody(["h2"]), headers);
    t.strictSame(
      { status, holdCount: cluster.heldHosts.length },
      { status: expectedStatus, holdCount: expectedStatus === 200 ? 1 : 0 },
      JSON.stringify(headers),
    );
  }
});
