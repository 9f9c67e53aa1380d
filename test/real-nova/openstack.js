// Debian's unmodified Nova, Placement and Keystone on loopback, with SQLite, one cell and no message broker. Only the
// hypervisor driver, Glance and Neutron are stubs. The users are admin, owner and other.
import { randomUUID } from "node:crypto";
import { existsSync, mkdtempSync, writeFileSync } from "node:fs";
import { userInfo } from "node:os";
import { delimiter, join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { findUnusedPort, SCRATCH_DIRECTORY, startProcess, waitUntil } from "../support/process.js";
import { createClients } from "./clients.js";
import { getDatabaseUrl, writeConfigFiles } from "./config-files.js";
import { startGlanceNeutronStub } from "./glance-neutron-stub.js";

const PYTHON = "/usr/bin/python3";
const SCRIPT_DIRECTORY = join(import.meta.dirname, "python");
const PLUGIN_DIRECTORY = join(import.meta.dirname, "../../deploy/nova");
const START_TIMEOUT_SECONDS = 240;

/** Options for a tap test that needs OpenStack. Without the packages, it is skipped with a warning, or fails in CI. */
export function requireOpenStack() {
  const missingProjects = ["nova", "placement", "keystone"].filter(
    (name) => !existsSync(`/usr/lib/python3/dist-packages/${name}/__init__.py`),
  );
  if (missingProjects.length === 0) return {};
  const reason = `missing Debian packages: ${missingProjects.map((name) => `python3-${name}`).join(" ")}`;
  if (process.env.CI) throw new Error(reason);
  console.error(`SKIPPING TESTS: ${reason}`);
  return { skip: reason };
}

const createExitError = ({ child, code, stderr }) =>
  new Error(`${child.spawnargs[1]} exited with ${code}: ${stderr.slice(-3000)}`);

/** Like `waitUntil`, but throws as soon as `program` has exited. */
async function waitWhileRunning(program, condition) {
  await waitUntil(() => program.code !== undefined || condition(), START_TIMEOUT_SECONDS);
  if (program.code !== undefined) throw createExitError(program);
}

async function startKeystone({ startScript, runManageCommands, urls, password, clients: { identity, getProjectId } }) {
  const { uid, gid } = userInfo();
  await runManageCommands("keystone", [
    ["db_sync"],
    ["fernet_setup", `--keystone-user=${uid}`, `--keystone-group=${gid}`],
    [
      "bootstrap",
      `--bootstrap-password=${password}`,
      `--bootstrap-public-url=${urls.identity}`,
      "--bootstrap-region-id=one",
    ],
  ]);
  await waitWhileRunning(startScript("serve_api.py", "keystone", new URL(urls.identity).port), () =>
    getProjectId("admin"),
  );
  for (const type of ["compute", "placement", "image", "network"]) {
    const { service } = await identity("POST", "/services", { service: { type, name: type } });
    const endpoint = { service_id: service.id, interface: "public", url: urls[type], region_id: "one" };
    await identity("POST", "/endpoints", { endpoint });
  }
  const [memberRole] = (await identity("GET", "/roles?name=member")).roles;
  for (const name of ["owner", "other"]) {
    const { project } = await identity("POST", "/projects", { project: { name, domain_id: "default" } });
    const { user } = await identity("POST", "/users", { user: { name, password, domain_id: "default" } });
    await identity("PUT", `/projects/${project.id}/users/${user.id}/roles/${memberRole.id}`);
  }
}

const startPlacement = ({ startScript, urls }) =>
  waitWhileRunning(startScript("serve_api.py", "placement", new URL(urls.placement).port), () => fetch(urls.placement));

const createCells = ({ runManageCommands, directory }) =>
  runManageCommands("nova", [
    ["api_db", "sync"],
    ["cell_v2", "map_cell0", `--database_connection=${getDatabaseUrl(directory, "cell0")}`],
    ["cell_v2", "create_cell", `--database_connection=${getDatabaseUrl(directory, "cell1")}`, "--transport-url=fake:/"],
    ["db", "sync"],
  ]);

async function createZones(compute, hosts) {
  for (const zone of new Set(Object.values(hosts).map((host) => host.zone))) {
    const { aggregate } = await compute("POST", "/os-aggregates", {
      aggregate: { name: zone, availability_zone: zone },
    });
    for (const host of Object.keys(hosts).filter((name) => hosts[name].zone === zone))
      await compute("POST", `/os-aggregates/${aggregate.id}/action`, { add_host: { host } });
  }
}

async function startNova({ startScript, directory }, novaConf) {
  const extraConfFile = join(directory, "added.conf");
  writeFileSync(extraConfFile, novaConf);
  const nova = startScript("serve_nova.py", join(directory, "nova.conf"), extraConfFile);
  async function waitForScheduler() {
    await waitWhileRunning(nova, () => nova.stdout.endsWith("\n"));
    const statusLine = nova.stdout.trim();
    nova.stdout = "";
    if (statusLine !== "ready") throw new Error(`Nova's scheduler cannot start: ${statusLine}`);
  }
  await waitForScheduler();
  return {
    /** The log of all Nova services, without the color codes that oslo.log adds. */
    getLog: () => stripVTControlCharacters(nova.stderr),
    /** Replaces `novaConf`, and restarts only the scheduler. After an error, call it again before booting a server. */
    configureScheduler(newNovaConf) {
      writeFileSync(extraConfFile, newNovaConf);
      nova.child.stdin.write("\n");
      return waitForScheduler();
    },
  };
}

/**
 * Starts OpenStack. Its processes are killed when this one exits.
 *
 * `hosts` maps each name to `{zone, cpu, mib}`, with these optional fields: `ratio`, the CPU allocation ratio; `type`,
 * the hypervisor type; `pinned`, whether it has PCPU instead of VCPU; and `reserved`, the reserved amounts by resource
 * class, by default 2 cores and 8 GiB.
 * `novaConf` is appended to nova.conf; `buildPluginConf` returns the lines that enable the plugin. Nova imports the
 * plugin from `pluginDirectory`. `extraEnv` is added to the environment of all services.
 */
export async function startOpenStack({ hosts, novaConf = "", pluginDirectory = PLUGIN_DIRECTORY, extraEnv }) {
  const directory = mkdtempSync(join(SCRATCH_DIRECTORY, "openstack-"));
  const stub = await startGlanceNeutronStub();
  const urls = {
    identity: `http://127.0.0.1:${await findUnusedPort()}/v3`,
    placement: `http://127.0.0.1:${await findUnusedPort()}`,
    compute: `http://127.0.0.1:${await findUnusedPort()}/v2.1`,
    image: `${stub.url}/image`,
    network: `${stub.url}/network`,
  };
  const password = randomUUID();
  writeConfigFiles(directory, { urls, password, pasteFile: join(SCRIPT_DIRECTORY, "api-paste.ini") });

  const env = {
    PYTHONPATH: [SCRIPT_DIRECTORY, pluginDirectory].join(delimiter),
    PYTHONWARNINGS: "ignore",
    PYTHONDONTWRITEBYTECODE: "1",
    no_proxy: "127.0.0.1",
    OS_KEYSTONE_CONFIG_DIR: directory,
    OS_PLACEMENT_CONFIG_DIR: directory,
    COMPUTE_HOSTS: JSON.stringify(hosts),
    ...extraEnv,
  };
  const services = [stub];
  const stop = () => Promise.all(services.map((service) => service.stop()));
  function startScript(script, ...args) {
    services.push(startProcess(PYTHON, [join(SCRIPT_DIRECTORY, script), ...args], { env }));
    return services.at(-1);
  }
  async function runManageCommands(project, commands) {
    const program = await startScript(
      "manage.py",
      project,
      join(directory, `${project}.conf`),
      JSON.stringify(commands),
    ).exited;
    if (program.code !== 0) throw createExitError(program);
  }

  const clients = createClients(urls, password);
  const context = { directory, urls, password, clients, startScript, runManageCommands };
  try {
    await Promise.all([startKeystone(context), startPlacement(context), createCells(context)]);
    const nova = await startNova(context, novaConf);
    await createZones(clients.compute, hosts);
    return { ...clients, ...nova, directory, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
