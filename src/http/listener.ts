// Serves a replica over HTTP until the process receives SIGTERM or SIGINT.

import type { Server } from "node:https";
import type { AddressInfo } from "node:net";
import { setFlagsFromString } from "node:v8";
import type { Logger } from "pino";
import { collectDefaultMetrics } from "prom-client";
import type { Replica } from "../app/replica.ts";
import { waitWithTimeout } from "../util/async/clock.ts";
import { ClientError, getErrorMessage } from "../util/errors.ts";
import { SECOND } from "../util/time.ts";
import { getAdvertisedUrl, isLoopback, parseAddress } from "./address.ts";
import { buildApp } from "./app.ts";
import { getLeafCertificate, readKeyPair, readTokens } from "./secrets.ts";

export interface ListenFlags {
  readonly listen: string;
  readonly advertise?: string;
  readonly tokenFile?: string;
  readonly adminTokenFile?: string;
  /** `true` if `--shadow` was passed without a URL. */
  readonly shadow?: string | boolean;
  readonly auth: boolean;
  readonly tlsCert?: string;
  readonly tlsKey?: string;
  readonly logLevel: string;
}

const SECRET_RELOAD_INTERVAL_MS = 10 * SECOND;
const SHUTDOWN_TIMEOUT_MS = 10 * SECOND;
const IDLE_CONNECTION_CLOSE_INTERVAL_MS = 50;
/** Bounds the delay of the exit when standard output is not being read. */
const LOG_FLUSH_TIMEOUT_MS = SECOND / 2;

function stopOnSignal(stop: () => Promise<void>, log: Logger): void {
  let isStopping = false;
  for (const signal of ["SIGTERM", "SIGINT"]) {
    process.on(signal, () => {
      if (isStopping) return;
      isStopping = true;
      log.info({ signal }, "stopping");
      void stop().then(() => process.exit(0));
    });
  }
}

function parseUpstreamUrl(shadow: ListenFlags["shadow"]): URL | undefined {
  if (typeof shadow !== "string" || /^(true|yes|1)$/i.test(shadow)) return undefined;
  const url = URL.parse(shadow);
  if (url && /^https?:$/.test(url.protocol)) return url;
  throw new ClientError(
    "--shadow takes the other scheduler's whole URL, such as http://cortex:8080/scheduler/nova/external, or no value",
  );
}

/** Starts the HTTP server and then the replica. Resolves to the server's URL. */
export async function startServer(replica: Replica, flags: ListenFlags): Promise<string> {
  // By default, V8 lets the heap grow to four times the live size before a major garbage collection.
  setFlagsFromString("--heap-growing-percent=70");
  const { tokenFile, adminTokenFile, tlsCert, tlsKey, advertise } = flags;
  const { log } = replica;
  const address = parseAddress(flags.listen);
  if (!isLoopback(address.host) && !tokenFile && flags.auth) {
    throw new ClientError(`--listen ${flags.listen} is not a loopback address, so it needs --token-file or --no-auth`);
  }
  if (advertise && !(URL.canParse(advertise) && /^https?:\/\/[^@]+$/.test(advertise))) {
    throw new ClientError("--advertise must be an http or https URL without a password, such as http://10.0.0.5:8080");
  }
  let tokens = tokenFile ? readTokens(tokenFile) : [];
  let adminTokens = adminTokenFile ? readTokens(adminTokenFile, "--admin-token-file") : [];
  if (adminTokens.some((token) => tokens.includes(token)))
    throw new ClientError(
      "--admin-token-file and --token-file share a token, which would let Nova change commitments; use distinct tokens",
    );
  let tls = tlsCert || tlsKey ? readKeyPair(tlsCert, tlsKey) : undefined;
  const access = {
    getTokens: tokenFile ? () => tokens : undefined,
    getAdminTokens: adminTokenFile ? () => adminTokens : undefined,
    isLoopback: isLoopback(address.host),
    allowsAnyHostName: !flags.auth,
  };
  const app = await buildApp(replica, { access, tls, servesPages: true, upstreamUrl: parseUpstreamUrl(flags.shadow) });
  await app.listen(address).catch((error: NodeJS.ErrnoException) => {
    throw new ClientError(
      `--listen ${flags.listen}: ${error.code === "EADDRINUSE" ? "the port is in use; specify another port" : getErrorMessage(error)}`,
    );
  });

  const tryReload = (reload: () => void): void => {
    try {
      reload();
    } catch (error) {
      log.warn({ cause: getErrorMessage(error) }, "keeping what was read before");
    }
  };
  setInterval(() => {
    tryReload(() => {
      if (tokenFile) tokens = readTokens(tokenFile);
    });
    tryReload(() => {
      if (adminTokenFile) adminTokens = readTokens(adminTokenFile, "--admin-token-file");
    });
    tryReload(() => {
      const keyPair = tls && readKeyPair(tlsCert, tlsKey);
      if (keyPair && keyPair.cert !== tls?.cert) (app.server as Server).setSecureContext(keyPair);
      tls = keyPair;
    });
  }, SECRET_RELOAD_INTERVAL_MS).unref();

  stopOnSignal(async () => {
    // `close` ends only the connections that are idle when it is called. Others become idle after their response.
    setInterval(() => app.server.closeIdleConnections(), IDLE_CONNECTION_CLOSE_INTERVAL_MS);
    await waitWithTimeout(replica.clock, SHUTDOWN_TIMEOUT_MS, app.close());
    await replica.stop();
    await waitWithTimeout(replica.clock, LOG_FLUSH_TIMEOUT_MS, new Promise((resolve) => log.flush(resolve)));
  }, log);
  collectDefaultMetrics({ register: replica.metrics.registry, prefix: "berth_", eventLoopMonitoringPrecision: 100 });
  // These gauges have the `_total` suffix of a counter, and duplicate other metrics.
  for (const kind of ["handles", "requests", "resources"])
    replica.metrics.registry.removeSingleMetric(`berth_nodejs_active_${kind}_total`);
  const url = getAdvertisedUrl(
    { host: address.host, port: (app.server.address() as AddressInfo).port },
    tls !== undefined,
  );
  log.info({ url }, "listening");
  await replica.start(() => ({ url: advertise ?? url, certificate: tls && getLeafCertificate(tls) }));
  return url;
}
