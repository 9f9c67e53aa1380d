// The configuration of Keystone, Placement and Nova, which keep all their state in one directory.
import { writeFileSync } from "node:fs";
import { join } from "node:path";

export const getDatabaseUrl = (directory, name) => `sqlite:///${directory}/${name}.db`;

/** Writes keystone.conf, placement.conf and nova.conf. `urls` maps each service type to its URL. */
export function writeConfigFiles(directory, { urls, password, pasteFile }) {
  const formatDatabaseOptions = (name) => `connection = ${getDatabaseUrl(directory, name)}
sqlite_synchronous = false`;
  const authOptions = `auth_type = password
auth_url = ${urls.identity}
username = admin
password = ${password}
project_name = admin
user_domain_id = default
project_domain_id = default`;
  const authTokenSection = `[keystone_authtoken]
www_authenticate_uri = ${urls.identity}
interface = public
${authOptions}`;

  const keystone = `[database]
${formatDatabaseOptions("keystone")}
[identity]
password_hash_rounds = 4
[fernet_tokens]
key_repository = ${directory}/fernet
[fernet_receipts]
key_repository = ${directory}/fernet
[credential]
key_repository = ${directory}/fernet`;

  const placement = `[placement_database]
${formatDatabaseOptions("placement")}
sync_on_startup = true
${authTokenSection}`;

  // max_limit is only 7, so that the tests exercise pagination.
  const nova = `[DEFAULT]
host = controller
my_ip = 127.0.0.1
state_path = ${directory}
use_stderr = true
transport_url = fake:/
osapi_compute_listen = 127.0.0.1
osapi_compute_listen_port = ${new URL(urls.compute).port}
compute_driver = fake.Driver
allow_resize_to_same_host = true
reserved_host_cpus = 2
reserved_host_memory_mb = 8192
initial_ram_allocation_ratio = 1.0
service_down_time = 120
report_interval = 20
[api]
max_limit = 7
[api_database]
${formatDatabaseOptions("api")}
[database]
${formatDatabaseOptions("cell1")}
[oslo_concurrency]
lock_path = ${directory}/lock
[wsgi]
api_paste_config = ${pasteFile}
[vnc]
enabled = false
[compute]
consecutive_build_service_disable_threshold = 0
live_migration_wait_for_vif_plug = false
[quota]
driver = nova.quota.NoopQuotaDriver
${authTokenSection}
[placement]
${authOptions}
[neutron]
${authOptions}`;

  for (const [name, text] of Object.entries({ keystone, placement, nova }))
    writeFileSync(join(directory, `${name}.conf`), `${text}\n`);
}
