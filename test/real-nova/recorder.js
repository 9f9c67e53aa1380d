// A stub for Berth's HTTP server. It records each request of the plugin, and sends the response that the test defines.
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

/**
 * Set `recorder.getResponse` to a function from a recorded request to `{status, headers, json}`, or to "disconnect".
 * With `tls`, which is `{key, cert}`, the server uses HTTPS.
 */
export async function startRecorder(tls) {
  const recorder = { requests: [], getResponse: () => "disconnect" };
  async function handleRequest(incoming, outgoing) {
    const rawBody = await text(incoming);
    const { authorization } = incoming.headers;
    const request = { path: incoming.url, authorization, rawBody, body: JSON.parse(rawBody) };
    recorder.requests.push(request);
    const response = await recorder.getResponse(request);
    if (response === "disconnect") incoming.socket.destroy();
    else outgoing.writeHead(response.status ?? 200, response.headers).end(JSON.stringify(response.json));
  }
  const server = tls ? https.createServer(tls, handleRequest) : http.createServer(handleRequest);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(recorder, {
    url: `${tls ? "https" : "http"}://127.0.0.1:${server.address().port}`,
    stop: () => server.close().closeAllConnections(),
  });
}
