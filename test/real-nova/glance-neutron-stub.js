// A minimal stub of Glance and Neutron, with which Nova can boot servers that have no networks or volumes.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

const buildImage = (id) => ({
  id,
  name: "image",
  status: "active",
  size: 1024,
  min_disk: 0,
  min_ram: 0,
  disk_format: "raw",
  container_format: "bare",
  visibility: "public",
  tags: [],
  owner: "nobody",
  checksum: "0",
  created_at: "2020-01-01T00:00:00Z",
  updated_at: "2020-01-01T00:00:00Z",
});

function getResponse(method, path, baseUrl) {
  const buildVersionResponse = (id, versionPath) => [
    200,
    { versions: [{ id, status: "CURRENT", links: [{ rel: "self", href: baseUrl + versionPath }] }] },
  ];
  if (path === "/image") return buildVersionResponse("v2.9", "/image/v2/");
  if (path === "/network") return buildVersionResponse("v2.0", "/network/v2.0/");
  if (path.includes("/schemas/")) {
    return [
      200,
      {
        name: "image",
        properties: Object.fromEntries(Object.keys(buildImage("")).map((key) => [key, {}])),
        additionalProperties: { type: "string" },
        links: [],
      },
    ];
  }
  if (path === "/image/v2/images") return method === "POST" ? [201, buildImage(randomUUID())] : [200, { images: [] }];
  const [, service, , collection, id] = path.split("/");
  if (service === "image") return method === "DELETE" ? [204] : [200, buildImage(id)];
  return service === "network" ? [200, { [collection.replaceAll("-", "_")]: [] }] : [404, {}];
}

export async function startGlanceNeutronStub() {
  const server = createServer(async (request, response) => {
    await request.toArray();
    const [status, body] = getResponse(request.method, request.url.split("?")[0].replace(/\/$/, ""), url);
    response.writeHead(status, { "content-type": "application/json" }).end(body && JSON.stringify(body));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  return { url, stop: () => server.close().closeAllConnections() };
}
