import { buildApp } from "#berth/http/app.ts";
import { checkResponseSchema } from "./response-schemas.js";
import { TestCluster } from "./test-cluster.js";

/** A `TestCluster` with Berth's HTTP routes. `sendRequest` injects a GET, or with `body` a POST, without a socket. */
export async function createServedCluster(
  manifests,
  { tokens, allowsAnyHostName = false, servesPages = false, ...options } = {},
) {
  const cluster = await TestCluster.create(manifests, options);
  // Deferred tasks run on the real event loop, so that a request completes without the test advancing the clock.
  cluster.clock.defer = (task) => void setImmediate(task);
  cluster.app = await buildApp(cluster.replica, {
    access: { getTokens: tokens && (() => tokens), allowsAnyHostName },
    servesPages,
  });
  cluster.sendRequest = async (url, body, headers) => {
    const payload = typeof body === "object" && !Buffer.isBuffer(body) ? JSON.stringify(body) : body;
    const method = body === undefined ? "GET" : "POST";
    const response = await cluster.app.inject({ method, url, payload, headers });
    const json = response.headers["content-type"]?.includes("json") ? response.json() : undefined;
    if (json) checkResponseSchema(method, url, response.statusCode, json);
    return { status: response.statusCode, text: response.body, json };
  };
  return cluster;
}
