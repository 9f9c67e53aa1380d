import { createResources } from "#berth/domain/resources.ts";
import { buildCommittedSlot } from "../../support/manifests.js";
import { startStaticBerth } from "../berth.js";
import { buildPluginConf } from "../plugin-conf.js";

/** With the manual's nova.conf and a real Berth, Nova enforces a committed slot. */
export async function testFirstSteps(t, fixture) {
  const { openstack, servers, hosts, tokenFile } = fixture;
  const bootServer = (options) => servers.bootServer({ flavor: "small", ...options });
  t.equal((await bootServer()).host, "node4", "without the plugin, Nova prefers node4");

  const hostCapacity = createResources(hosts.node4.cpu, hosts.node4.mib);
  const slot = buildCommittedSlot("contract", "node4", hostCapacity, {
    project: await openstack.getProjectId("owner"),
  });
  const berth = await startStaticBerth(t, fixture, [slot]);
  await openstack.configureScheduler(buildPluginConf({ url: berth.url, token_file: tokenFile }));

  const otherServer = await bootServer();
  t.match(otherServer, { status: "ACTIVE", host: /^node[123]$/ }, "another project does not get the reserved host");
  t.match(await berth.getDecisions(otherServer), [{ outcome: "placed", hosts: [{ host: otherServer.host }] }]);

  const ownerServer = await bootServer({ user: "owner" });
  t.match(ownerServer, { status: "ACTIVE", host: "node4" }, "the owner gets the reserved host");
  t.match(await berth.getDecisions(ownerServer), [{ hosts: [{ slot: "contract" }] }]);

  const targetedServer = await bootServer({ user: "admin", host: "node4" });
  t.match(
    targetedServer,
    { status: "ERROR", fault: { message: "No valid host" } },
    "a request for the host is refused",
  );
  t.match(await berth.getDecisions(targetedServer), [{ outcome: "refused" }]);

  const forcedServer = await bootServer({ user: "admin", zone: "az-a:node4" });
  t.equal(forcedServer.host, "node4", "an administrator who forces the host bypasses Berth, as documented");
}
