import { createResources } from "#berth/domain/resources.ts";
import { buildHost, buildList } from "../support/manifests.js";
import { startBerth, writeScratchFile } from "../support/process.js";

const ADMIN_TOKEN = "admin";

/** Runs `berth serve` until the test `t` ends. `getDecisions` resolves to a server's decisions, newest first. */
export async function startBerthForTest(t, flags, { token, tokenFile }, env) {
  const tokenFlags = ["--token-file", tokenFile, "--admin-token-file", writeScratchFile(ADMIN_TOKEN)];
  const berth = await startBerth(["serve", ...flags, ...tokenFlags], { env });
  t.teardown(() => berth.stop());
  berth.fetchJson = async (path, body) =>
    (await berth.sendRequest(path, body, { authorization: `Bearer ${token}` })).json;
  berth.getDecisions = async ({ id }) => (await berth.fetchJson(`/decisions/${id}`)).decisions;
  berth.callAsAdmin = async (method, path, body) => {
    const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
    const response = await fetch(berth.url + path, { method, body: JSON.stringify(body), headers });
    return response.json();
  };
  return berth;
}

/** Starts a Berth with a static Hypervisor for each KVM host in `fixture.hosts`. They never list any VM. */
export function startStaticBerth(t, fixture, reservations = []) {
  const hypervisors = Object.entries(fixture.hosts)
    .filter(([, { type }]) => !type)
    .map(([name, { zone, cpu, mib }]) => buildHost(name, { zone, size: createResources(cpu, mib) }));
  const stateFile = writeScratchFile(buildList([...hypervisors, ...reservations]), "state.json");
  return startBerthForTest(t, ["--state", stateFile], fixture);
}
