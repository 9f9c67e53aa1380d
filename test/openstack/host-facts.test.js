// The host facts that the OpenStack client records in the ledger.
import t from "tap";
import { CORE } from "#berth/domain/resources.ts";
import { parseHypervisor } from "#berth/manifests/parse-hypervisor.ts";
import { parseReservation } from "#berth/manifests/parse-reservation.ts";
import { RESPONSE_PARSERS } from "#berth/openstack/client/response-parsers.ts";
import { ComputeOpenStackServer } from "../support/compute-cloud.js";
import { buildHold, buildHost, toUuid } from "../support/manifests.js";
import { startOpenStackClient } from "../support/openstack-client.js";

async function startWithOneHost(t, hostOptions) {
  const { api, openstack, ledger } = await startOpenStackClient(t, [], ComputeOpenStackServer);
  const node = api.addHost("H1");
  const setHypervisor = (options) =>
    ledger.setHost("h1", parseHypervisor(buildHost("h1", { status: { hypervisorId: node.id }, ...options })));
  setHypervisor(hostOptions);
  const getUnexplainedCores = () => ledger.getHost("h1").unexplainedUsage.cpu / CORE;
  /** Polls Placement once for each of `usedCoreCounts`, and returns the unexplained cores after each poll. */
  async function pollUsage(...usedCoreCounts) {
    const unexplainedCoreCounts = [];
    for (const usedCores of usedCoreCounts) {
      api.used[node.id] = { VCPU: usedCores };
      await openstack.providers.refresh(ledger.getHosts());
      unexplainedCoreCounts.push(getUnexplainedCores());
    }
    return unexplainedCoreCounts;
  }
  return { api, openstack, ledger, node, setHypervisor, pollUsage, getUnexplainedCores };
}

t.test("services set a host's outage, and aggregates its isolation traits", async (t) => {
  const { api, openstack, ledger, node } = await startWithOneHost(t);
  async function pollServices() {
    await openstack.services.refresh();
    const { outage, attributes } = ledger.getHost("h1");
    return { outageKind: outage?.kind, isolationTraits: attributes.isolationTraits };
  }
  api.aggregates = [{ uuid: "a", name: "a", hosts: ["H1"], metadata: { "trait:A": "required" } }];
  node.disabledReason = "firmware";
  t.strictSame(await pollServices(), { outageKind: "planned", isolationTraits: ["A"] });
  api.aggregates = [];
  node.disabledReason = "AUTO: libvirt";
  t.strictSame(await pollServices(), { outageKind: "down", isolationTraits: [] });
  node.isCellDown = true;
  t.strictSame(await pollServices(), { outageKind: "down", isolationTraits: [] }, "an omitted service keeps its state");
  Object.assign(node, { isCellDown: false, disabledReason: undefined });
  t.strictSame(await pollServices(), { outageKind: undefined, isolationTraits: [] });
});

t.test("an invalid inventory imposes no limit on its host", async (t) => {
  for (const invalidFields of [
    { allocation_ratio: undefined },
    { total: -1 },
    { total: "8" },
    { reserved: 99 },
    { max_unit: 0 },
  ]) {
    const { api, ledger, node, pollUsage } = await startWithOneHost(t);
    Object.assign(api.providers[node.id].VCPU, invalidFields);
    await pollUsage(0);
    t.strictSame(
      { freeCpu: ledger.getHostUsage("h1", 0).free.cpu, maxUnit: ledger.getHost("h1").provider.maxUnits.VCPU },
      { freeCpu: 16 * CORE, maxUnit: Infinity },
      JSON.stringify(invalidFields),
    );
  }
});

t.test("nested providers are merged into their root provider's summary", async (t) => {
  const provider_summaries = {
    root: { resources: { VCPU: { capacity: 8, used: 2 } }, traits: ["A"], root_provider_uuid: "root" },
    small: { resources: { VGPU: { capacity: 1, used: 0 } }, traits: ["B"], root_provider_uuid: "root" },
    large: { resources: { VGPU: { capacity: 4, used: 0 } }, traits: [], root_provider_uuid: "root" },
  };
  t.match(Object.fromEntries(RESPONSE_PARSERS.summaries(JSON.stringify({ provider_summaries }))), {
    root: { used: { VCPU: 2 }, capabilities: { traits: ["A"], nestedTraits: ["B"], nestedClasses: { VGPU: 4 } } },
    small: undefined,
  });
});

t.test("unexplained usage counts once two consecutive polls show it", async (t) => {
  const { ledger, pollUsage } = await startWithOneHost(t, { vms: { 1: 4 } });
  t.strictSame(await pollUsage(4, 7, 9, 9, 4), [0, 0, 3, 5, 0]);
  ledger.setReservation("f", parseReservation(buildHold("f", "h1", 2, 2)));
  t.strictSame(await pollUsage(7, 7), [0, 1], "a hold explains its VM's allocation");
});

t.test("an in-place resize blocks its old size from the end of its hold until it is confirmed", async (t) => {
  const { api, openstack, ledger, setHypervisor, pollUsage, getUnexplainedCores } = await startWithOneHost(t, {
    vms: { 1: 4 },
  });
  api.setServer(1, { host: "h1", vcpus: 4 });
  await openstack.servers.refresh();
  ledger.setReservation("f", parseReservation(buildHold("f", "h1", 6, 1, { intent: "resize", sourceHosts: ["h1"] })));
  t.strictSame(await pollUsage(10, 10), [0, 0]);
  api.setServer(1, { vcpus: 6, status: "VERIFY_RESIZE" });
  await openstack.servers.refresh();
  setHypervisor({ vms: { 1: 6 } });
  ledger.setReservation("f", undefined);
  t.equal(getUnexplainedCores(), 4, "the old size is blocked without a poll");
  t.strictSame(await pollUsage(10, 10), [4, 4], "later polls do not count it twice");
  api.setServer(1, { status: "ACTIVE" });
  await openstack.servers.refresh();
  t.strictSame(
    { status: openstack.servers.getServer(toUuid(1)).status, unexplainedCores: getUnexplainedCores() },
    { status: "ACTIVE", unexplainedCores: 0 },
  );
});
