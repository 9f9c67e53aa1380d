// The HTTP connection pool and the authentication headers for one set of kubeconfig credentials.
import { isIP } from "node:net";
import { checkServerIdentity, type PeerCertificate } from "node:tls";
import { HttpMethod, KubeConfig, RequestContext } from "@kubernetes/client-node";
import type { Dispatcher } from "undici";

export interface Connection {
  readonly serverUrl: string;
  readonly dispatcher: Dispatcher;
  readonly headers: Readonly<Record<string, string>>;
  /** On the monotonic clock. */
  readonly createdAt: number;
}

type DispatcherOptions = ReturnType<KubeConfig["createDispatcherOptions"]>;

/**
 * HTTP/2 would put both watches, the Lease and all hold writes on one TCP connection, so that one stalled connection
 * stops them all.
 */
const HTTP_1_ONLY = { allowH2: false };

/** kubectl verifies the certificate against a `tls-server-name` that is an IP address. Node.js rejects that as SNI. */
function getServerNameOptions(servername: string | undefined): object {
  if (!servername || !isIP(servername)) return {};
  return {
    servername: undefined,
    checkServerIdentity: (_: string, certificate: PeerCertificate) => checkServerIdentity(servername, certificate),
  };
}

/** A KubeConfig whose dispatchers use Berth's TLS options, and never undici's global dispatcher. */
export class ConnectionConfig extends KubeConfig {
  override createDispatcherOptions(...args: Parameters<KubeConfig["createDispatcherOptions"]>): DispatcherOptions {
    const options = super.createDispatcherOptions(...args);
    const overrides = { ...HTTP_1_ONLY, ...getServerNameOptions(args[0]?.tlsServerName) };
    if (options.type === "none") return { type: "agent", connect: { ...overrides, keepAlive: true } };
    if (options.type === "agent") return { ...options, connect: { ...options.connect, ...overrides } };
    return { ...options, requestTls: { ...options.requestTls, ...overrides } };
  }

  /** Runs the credential plugin, if there is one. The library would create a new connection pool for each request. */
  async createConnection(): Promise<Connection> {
    const serverUrl = this.getCurrentCluster()?.server ?? "";
    const template = new RequestContext(serverUrl, HttpMethod.GET);
    await this.applySecurityAuthentication(template);
    return {
      serverUrl,
      dispatcher: template.getDispatcher() as Dispatcher,
      // Compressing a list costs the API server and Berth more than sending it does.
      headers: { ...template.getHeaders(), "User-Agent": "berth", "Accept-Encoding": "identity" },
      createdAt: performance.now(),
    };
  }
}
