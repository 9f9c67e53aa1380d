import { once } from "node:events";
import { createServer } from "node:http";
import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import t from "tap";
import { createKubeClient } from "#berth/store/kubernetes/client.ts";
import { writeScratchFile } from "../../support/process.js";

t.test("a watch whose response ends in the middle of an event rejects, and raises no uncaught error", async (t) => {
  const server = createServer((_, response) => response.end('{"type":"ADDED","object":{}}\n{"type":"MODI'));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.teardown(() => server.close().closeAllConnections());
  const kubeconfig = writeScratchFile({
    "current-context": "test",
    contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
    clusters: [
      {
        name: "test",
        cluster: { server: `http://127.0.0.1:${server.address().port}`, "insecure-skip-tls-verify": true },
      },
    ],
    users: [{ name: "test", user: { token: "test" } }],
  });
  const { client } = createKubeClient({ kubeconfig });
  const eventTypes = [];
  await t.rejects(
    client.watch("/watch", {}, new AbortController().signal, (type) => eventTypes.push(type)),
    SyntaxError,
  );
  await yieldToEventLoop();
  t.strictSame(eventTypes, ["ADDED"]);
});
