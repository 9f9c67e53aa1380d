// Berth's OpenStack client with a ledger, connected to the fake OpenStack.
import pino from "pino";
import { Ledger } from "#berth/ledger/ledger.ts";
import { parseHypervisor } from "#berth/manifests/parse-hypervisor.ts";
import { readCredentials } from "#berth/openstack/client/credentials.ts";
import { OpenStack } from "#berth/openstack/openstack.ts";
import { buildHost } from "./manifests.js";
import { OpenStackServer } from "./openstack.js";

/** Starts `ServerClass`, and a client of it whose ledger has the Hypervisors in `hostManifests`. */
export async function startOpenStackClient(t, hostManifests = [], ServerClass = OpenStackServer) {
  const api = await ServerClass.start();
  const ledger = new Ledger();
  for (const manifest of hostManifests) ledger.setHost(manifest.metadata.name, parseHypervisor(manifest));
  let logOutput = "";
  /** For each request, whether it succeeded. */
  const requestResults = [];
  const openstack = new OpenStack({
    credentials: readCredentials(api.env),
    ledger,
    log: pino({}, { write: (line) => (logOutput += line) }),
    onRequest: (_, isOk) => requestResults.push(isOk),
  });
  t.teardown(() => {
    openstack.stop();
    api.stop();
  });

  /** Makes the Hypervisor "h" report exactly `vms`. */
  function setReportedVms(vms) {
    ledger.setHost("h", parseHypervisor(buildHost("h", { vms: Object.fromEntries(vms.map((vm) => [vm, 1])) })));
  }

  /** Calls a method of `Lookups`, waits for the fetch if it starts one, and returns the result. */
  async function lookUp(method, ...args) {
    const { promise, resolve } = Promise.withResolvers();
    if (openstack.createLookups(resolve)[method](...args).state === "waiting") await promise;
    return openstack.createLookups(() => {})[method](...args);
  }

  const getLimitsByHost = () =>
    Object.fromEntries(ledger.getHosts().flatMap(({ name, provider }) => (provider ? [[name, provider.limit]] : [])));

  return {
    api,
    ledger,
    openstack,
    requestResults,
    getLogOutput: () => logOutput,
    setReportedVms,
    lookUp,
    getLimitsByHost,
  };
}

/** Returns a function that advances `performance.now` by a number of milliseconds, until the test `t` ends. */
export function mockMonotonicClock(t) {
  const getRealTime = performance.now.bind(performance);
  let offsetMs = 0;
  performance.now = () => getRealTime() + offsetMs;
  t.teardown(() => delete performance.now);
  return (deltaMs) => {
    offsetMs += deltaMs;
  };
}
