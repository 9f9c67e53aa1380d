// A fake of the Keystone, Nova and Placement APIs that Berth reads, on loopback, with their pagination and errors.
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { OTHER_PROJECT } from "./manifests.js";

export const REGION = "test-region";

export class OpenStackServer {
  /** Servers by ID: `{flavor, vcpus, ram, project, host, status, task}`. */
  servers = new Map();
  groups = [];
  /** Inventories by provider name. */
  providers = {};
  /** By provider name, the used amount of each resource class. */
  used = {};
  /** The `auth` object of each login. */
  logins = [];
  requestUrls = [];
  token = "first";
  pageSize = 3;
  tokenLifetimeMs = 3_600_000;
  /** OpenStack's wall clock, which is unaffected when a test steps `Date.now`. */
  now = () => performance.timeOrigin + performance.now();
  /** May return `[status, body, headers]` to override the response to a request. */
  intercept = () => undefined;

  static async start() {
    const api = new this();
    api.server = createServer(async (request, response) => {
      const url = new URL(request.url, api.url);
      api.requestUrls.push(request.url);
      const [status, body, headers] =
        (await api.intercept(url)) ?? api.handleRequest(request, url, await text(request));
      response
        .writeHead(status, { "x-subject-token": api.token, date: new Date(api.now()).toUTCString(), ...headers })
        .end(JSON.stringify(body));
    });
    await once(api.server.listen(0, "127.0.0.1"), "listening");
    api.url = `http://127.0.0.1:${api.server.address().port}`;
    api.env = {
      OS_AUTH_URL: `${api.url}/identity/`,
      OS_USERNAME: "berth",
      OS_PASSWORD: "hunter2",
      OS_PROJECT_NAME: "service",
      OS_REGION_NAME: REGION,
    };
    return api;
  }

  stop() {
    this.server.close().closeAllConnections();
  }

  buildServerBody(id) {
    const {
      flavor = "g_x",
      vcpus = 4,
      ram = vcpus * 4096,
      project = OTHER_PROJECT,
      host = null,
      status = "ACTIVE",
      task = null,
    } = this.servers.get(id);
    const extra_specs = { "quota:hw_version": "2101" };
    return {
      id,
      status,
      tenant_id: project,
      flavor: { original_name: flavor, vcpus, ram, extra_specs },
      "OS-EXT-SRV-ATTR:host": host,
      "OS-EXT-STS:task_state": task,
    };
  }

  buildCatalog() {
    const buildEndpoint = (path, region_id, endpointInterface = "public") => ({
      interface: endpointInterface,
      region_id,
      url: `${this.url}/${path}/`,
    });
    return ["compute", "placement"].map((type) => ({
      type,
      endpoints: [
        buildEndpoint("wrong", "other-region"),
        buildEndpoint("wrong", REGION, "admin"),
        buildEndpoint(type, REGION),
      ],
    }));
  }

  handleRequest({ headers }, { pathname, searchParams }, requestBody) {
    const [, service, ...path] = pathname.split("/");
    if (pathname === "/identity/v3/auth/tokens") {
      this.logins.push(JSON.parse(requestBody).auth);
      const now = this.now();
      const [issued_at, expires_at] = [now, now + this.tokenLifetimeMs].map((time) => new Date(time).toISOString());
      return [201, { token: { issued_at, expires_at, catalog: this.buildCatalog() } }];
    }
    if (headers["x-auth-token"] !== this.token) return [401, {}];
    if (pathname === "/identity/v3/domains/d1") return [200, { domain: { name: "iaas-shop" } }];
    if (service === "placement") return this.handlePlacement(path);
    if (service !== "compute") return [404, {}];
    if (headers["openstack-api-version"] !== "compute 2.64") return [406, {}];
    return this.handleCompute(path, searchParams);
  }

  handlePlacement([collection, id, subresource]) {
    if (collection === "allocation_candidates") {
      const buildSummary = ([name, inventories]) => {
        const capacities = Object.entries(inventories).map(([resourceClass, { total, reserved, allocation_ratio }]) => [
          resourceClass,
          { capacity: Math.floor((total - reserved) * allocation_ratio), used: this.used[name]?.[resourceClass] ?? 0 },
        ]);
        return [name, { resources: Object.fromEntries(capacities), traits: this.getTraits(name) }];
      };
      const providersWithDisk = Object.entries(this.providers).filter(([, { DISK_GB }]) => DISK_GB);
      return [200, { provider_summaries: Object.fromEntries(providersWithDisk.map(buildSummary)) }];
    }
    if (!id) return [200, { resource_providers: Object.keys(this.providers).map((name) => ({ name, uuid: name })) }];
    if (!this.providers[id]) return [404, {}];
    return [200, subresource === "traits" ? { traits: this.getTraits(id) } : { inventories: this.providers[id] }];
  }

  getTraits() {
    return [];
  }

  /** Returns the IDs that GET /servers/detail lists, before pagination. */
  listServerIds() {
    return [...this.servers.keys()];
  }

  handleCompute([collection, id], searchParams) {
    if (collection === "os-server-groups")
      return [200, { server_groups: this.groups.slice(Number(searchParams.get("offset"))).slice(0, this.pageSize) }];
    if (collection === "os-services") return [200, { services: [] }];
    if (collection === "os-aggregates") return [200, { aggregates: [] }];
    if (collection === "flavors")
      return [200, { flavors: [{ name: "g_x", vcpus: 4, ram: 16384, extra_specs: { a: "b" } }] }];
    if (id !== "detail")
      return this.servers.has(id)
        ? [200, { server: this.buildServerBody(id) }]
        : [404, { itemNotFound: { code: 404 } }];
    const ids = this.listServerIds(searchParams);
    const page = ids.slice(ids.indexOf(searchParams.get("marker")) + 1).slice(0, this.pageSize);
    // Behind a proxy, Nova's links contain an address that its clients cannot reach.
    const links =
      page.length === this.pageSize ? [{ rel: "next", href: `${this.url}/wrong?marker=${page.at(-1)}` }] : undefined;
    return [200, { servers: page.map((serverId) => this.buildServerBody(serverId)), servers_links: links }];
  }
}
