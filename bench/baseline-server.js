// The baseline for the scheduling benchmarks: a default Fastify server that parses the body and echoes the host names.
import fastify from "fastify";

const app = fastify({ bodyLimit: 2 ** 24 });
app.get("/readyz", async () => "ok");
app.post("/scheduler", async ({ body }) => ({ hosts: body.hosts.map(({ host }) => host) }));
await app.listen({ host: "127.0.0.1", port: Number(process.argv.at(-1).split(":")[1]) });
