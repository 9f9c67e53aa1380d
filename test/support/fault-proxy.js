import { once } from "node:events";
import { readFileSync } from "node:fs";
import { Agent, createServer, request } from "node:https";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/** An HTTPS proxy for the API server, with the same certificate. `getFault` decides which requests fail or wait. */
export class FaultProxy {
  /**
   * Called with each request. It may return `status`, an HTTP status to respond with; `requestDelayMs`, the delay
   * before the request is forwarded; or `chunkDelayMs`, the delay of each chunk of the response.
   */
  getFault = () => undefined;

  static async start(controlPlane) {
    const proxy = new FaultProxy();
    const [cert, key] = [
      readFileSync(controlPlane.caFile),
      readFileSync(join(controlPlane.directory, "apiserver.key")),
    ];
    proxy.agent = new Agent({ keepAlive: true, ca: cert, timeout: 5000 });
    proxy.server = createServer({ cert, key, noDelay: true }, (incomingRequest, response) =>
      proxy.forwardRequest(incomingRequest, response, controlPlane.port).catch(() => response.destroy()),
    );
    await once(proxy.server.listen(0, "127.0.0.1"), "listening");
    return Object.assign(proxy, { port: proxy.server.address().port });
  }

  async forwardRequest(incomingRequest, response, port) {
    const body = await buffer(incomingRequest);
    const { status, requestDelayMs, chunkDelayMs } = this.getFault(incomingRequest) ?? {};
    if (status) return void response.writeHead(status, { "retry-after": "1" }).end("refused by the test");
    if (requestDelayMs) await sleep(requestDelayMs);
    const { method, url: path, headers } = incomingRequest;
    const upstreamRequest = request({ host: "127.0.0.1", port, method, path, headers, agent: this.agent });
    // Only a GET is aborted when its client disconnects. A write that has been sent still reaches the API server.
    if (method === "GET") response.on("close", () => response.writableEnded || upstreamRequest.destroy());
    const [upstreamResponse] = await once(upstreamRequest.on("error", () => {}).end(body), "response");
    response.writeHead(upstreamResponse.statusCode, upstreamResponse.headers).flushHeaders();
    const runAfterChunkDelay = (task) => (chunkDelayMs ? setTimeout(task, chunkDelayMs).unref() : task());
    for await (const chunk of upstreamResponse) runAfterChunkDelay(() => response.write(chunk));
    runAfterChunkDelay(() => response.end());
  }

  stop() {
    this.server.close().closeAllConnections();
    this.agent.destroy();
  }
}
