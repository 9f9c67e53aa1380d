import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { waitUntil } from "../support/process.js";

export const WAIT_TIMEOUT_SECONDS = 120;
/** Nova's services share one thread, and faster polling would take most of its time. */
const POLL_INTERVAL_MS = 300;

const pollNova = (condition) => waitUntil(() => sleep(POLL_INTERVAL_MS).then(condition), WAIT_TIMEOUT_SECONDS);

/** Manages servers through Nova's API. Each action waits until Nova has finished it, and resolves to the server. */
export function createServerClient({ compute }) {
  /** The administrator's view of the server, with the aliases `host` and `task`. */
  async function getServer(id) {
    const { server } = await compute("GET", `/servers/${id}`);
    return { ...server, host: server["OS-EXT-SRV-ATTR:host"], task: server["OS-EXT-STS:task_state"] };
  }

  /** Nova sets the task state before it responds to an action, so a server without one has finished the action. */
  function waitUntilIdle(id, isDone = () => true) {
    return pollNova(async () => {
      const server = await getServer(id);
      return server.status !== "BUILD" && !server.task && isDone(server) && server;
    });
  }

  /** Resolves to Nova's response, without waiting for the build. `fields` are added to the request's `server`. */
  function createServer({ flavor, user = "other", zone = "az-a", hints, ...fields }) {
    const server = { name: "server", flavorRef: flavor, imageRef: randomUUID(), networks: "none" };
    const body = { server: { ...server, availability_zone: zone, ...fields }, "os:scheduler_hints": hints };
    return compute("POST", "/servers", body, { user });
  }

  async function runAction({ id }, action, isDone) {
    await compute("POST", `/servers/${id}/action`, action);
    return waitUntilIdle(id, isDone);
  }

  async function updateService(host, fields) {
    const { services } = await compute("GET", `/os-services?binary=nova-compute&host=${host}`);
    await compute("PUT", `/os-services/${services[0].id}`, fields);
  }

  return {
    getServer,
    waitUntilIdle,
    createServer,
    /** The flavor's ID is its name. */
    async createFlavor(name, cpu, mib, extraSpecs) {
      await compute("POST", "/flavors", { flavor: { id: name, name, vcpus: cpu, ram: mib, disk: 1 } });
      if (extraSpecs) await compute("POST", `/flavors/${name}/os-extra_specs`, { extra_specs: extraSpecs });
    },
    async createServerGroup(policy) {
      const body = { server_group: { name: policy, policy } };
      return (await compute("POST", "/os-server-groups", body, { user: "other" })).server_group.id;
    },
    /** If Nova finds no host, the server has the status ERROR. */
    bootServer: async (options) => waitUntilIdle((await createServer(options)).server.id),
    /** Boots `count` servers with one request. `count` must not exceed the page size, which is 7 by default. */
    async bootBatch(count, options) {
      const { reservation_id } = await createServer({ ...options, min_count: count, return_reservation_id: true });
      const { servers } = await pollNova(async () => {
        const page = await compute("GET", `/servers?all_tenants=1&reservation_id=${reservation_id}`);
        return page.servers.length === count && page;
      });
      return Array.fromAsync(servers, ({ id }) => waitUntilIdle(id));
    },
    async deleteServer({ id }) {
      await compute("DELETE", `/servers/${id}`);
      const isNotFound = (error) => error.status === 404;
      await pollNova(() => getServer(id).then(() => false, isNotFound));
    },
    shelveServer: (server) => runAction(server, { shelve: null }, ({ status, host }) => status !== "SHELVED" && !host),
    unshelveServer: (server) => runAction(server, { unshelve: null }),
    resizeServer: (server, flavor) => runAction(server, { resize: { flavorRef: flavor } }),
    migrateServer: (server, host = null) => runAction(server, { migrate: { host } }),
    // confirmResize is the only action that sets no task state.
    confirmResize: (server) => runAction(server, { confirmResize: null }, ({ status }) => status !== "VERIFY_RESIZE"),
    revertResize: (server) => runAction(server, { revertResize: null }),
    liveMigrateServer: (server, host = null) =>
      runAction(server, { "os-migrateLive": { host, block_migration: "auto" } }),
    /** Uses a new image ID, because Nova calls its scheduler for a rebuild only if the image changes. */
    rebuildServer: (server) => runAction(server, { rebuild: { imageRef: randomUUID() } }),
    // Nova clears an evacuation's task state shortly before it sets the new host.
    evacuateServer: (server) =>
      runAction(server, { evacuate: {} }, ({ host, status }) => host !== server.host || status === "ERROR"),
    /** Nova does not allow this to be undone once a server has been evacuated from `host`. */
    forceServiceDown: (host) => updateService(host, { forced_down: true }),
    disableService: (host, reason) => updateService(host, { status: "disabled", disabled_reason: reason }),
    enableService: (host) => updateService(host, { status: "enabled" }),
  };
}
