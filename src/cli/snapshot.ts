import pino from "pino";
import { createMemoryBackend } from "../app/backends/memory.ts";
import { Replica } from "../app/replica.ts";
import { loadConfig } from "../config/load.ts";
import { buildApp } from "../http/app.ts";
import { readStateFiles, SNAPSHOT_LIMITATIONS } from "../store/memory/state-files.ts";
import { systemClock } from "../util/async/clock.ts";
import type { Transport } from "./transport.ts";

/** Serves the routes in process on a snapshot. The replica is not the leader, so no controller modifies it. */
export async function createSnapshotTransport(statePath: string, configPath: string | undefined): Promise<Transport> {
  const replica = new Replica({
    backend: createMemoryBackend(readStateFiles(statePath), systemClock, false),
    settings: loadConfig(configPath),
    clock: systemClock,
    log: pino({ enabled: false }),
  });
  const app = await buildApp(replica, {
    access: { getTokens: undefined, allowsAnyHostName: true },
    servesPages: false,
  });
  await replica.start(() => ({ url: "", certificate: undefined }));
  process.stderr.write(`Note: ${SNAPSHOT_LIMITATIONS}\n`);
  return async (method, url, body) => {
    const response = await app.inject({ method, url, body });
    return { status: response.statusCode, text: response.body };
  };
}
