import t from "tap";
import { computeOccupancy } from "#berth/mirror/occupancy.ts";
import { toSize } from "../support/manifests.js";

/**
 * Computes the occupancy of host "h" with one VM. All sizes are in cores: `size` is the VM's flavor, `allocation` and
 * `hold` are on "h", and `listed` is the stored allocation of a Hypervisor that already lists the VM.
 */
function computeVmOccupancy(
  { host = "h", status = "ACTIVE", hasTask = false, size = 2, allocation, hold, listed },
  { hasUnknownVms = false } = {},
) {
  const server = { id: "vm", host: host ?? undefined, status, hasTask, flavor: { size: toSize(size) } };
  const presence = { server, allocation: toSize(allocation), hold: hold && { size: toSize(hold) } };
  const stored = { vms: new Map(listed ? [["vm", true]] : []), allocated: toSize(listed ?? 0) };
  const { vms, allocated } = computeOccupancy("h", [presence], stored, hasUnknownVms);
  return { state: vms.has("vm") ? (vms.get("vm") ? "active" : "inactive") : "unlisted", cores: allocated.cpu / 1000 };
}

const RESIZE = { status: "RESIZE", hasTask: true };
const UNSHELVE = { status: "SHELVED_OFFLOADED", hasTask: true };
const UNLISTED = { state: "unlisted", cores: 0 };

// biome-ignore format: one case per line
const CASES = [
  ["a running VM", {}, { state: "active", cores: 2 }],
  ["a stopped VM", { status: "SHUTOFF" }, { state: "inactive", cores: 2 }],
  ["a deleted VM", { status: "DELETED", listed: 2 }, UNLISTED],
  ["a soft-deleted VM", { status: "SOFT_DELETED", listed: 2 }, { state: "inactive", cores: 2 }],
  ["a build that a hold covers", { status: "BUILD", hasTask: true, hold: 2 }, UNLISTED],
  ["a build without a hold", { status: "BUILD", hasTask: true }, { state: "inactive", cores: 2 }],
  ["a completed build", { hold: 2 }, { state: "active", cores: 2 }],
  ["a shelved VM on its host", { status: "SHELVED", listed: 2 }, { state: "inactive", cores: 2 }],
  ["an offloaded VM", { status: "SHELVED_OFFLOADED", host: null, listed: 2 }, UNLISTED],
  ["an unshelving VM stays listed, since its hold may count as landed", { ...UNSHELVE, host: null, allocation: 0, listed: 2 }, { state: "inactive", cores: 2 }],
  ["the target of a migration that a hold covers", { status: "MIGRATING", hasTask: true, host: "other", allocation: 2, hold: 2 }, UNLISTED],
  ["the target of a forced migration", { status: "MIGRATING", hasTask: true, host: "other", allocation: 2 }, { state: "inactive", cores: 2 }],
  ["the source of a completed evacuation", { host: "other", listed: 2 }, UNLISTED],
  ["the target of a resize, while Nova reports the old flavor", { ...RESIZE, allocation: 8, hold: 8 }, { state: "active", cores: 8 }],
  ["the target of a resize, with an unknown allocation", { ...RESIZE, hold: 8 }, UNLISTED],
  ["the source of an unconfirmed resize", { status: "VERIFY_RESIZE", host: "other", size: 8, allocation: 2, listed: 2 }, { state: "inactive", cores: 2 }],
  ["the source of an unconfirmed downsize, with an unknown allocation", { status: "VERIFY_RESIZE", host: "other", size: 1, listed: 2 }, { state: "inactive", cores: 2 }],
  ["an in-place resize whose hold blocks the new size", { ...RESIZE, allocation: 10, hold: 8, listed: 2 }, { state: "active", cores: 2 }],
  ["an unconfirmed in-place resize", { status: "VERIFY_RESIZE", size: 8, allocation: 10, hold: 8, listed: 2 }, { state: "active", cores: 10 }],
];

t.test("computeOccupancy determines whether a VM is listed, and its usage", async (t) => {
  for (const [name, vm, expected] of CASES) t.strictSame(computeVmOccupancy(vm), expected, name);
});

t.test("the occupancy of a host that may have unknown VMs never decreases", async (t) => {
  const options = { hasUnknownVms: true };
  t.strictSame(computeVmOccupancy({ status: "DELETED", listed: 6 }, options), { state: "active", cores: 6 });
  t.strictSame(computeVmOccupancy({}, options), { state: "active", cores: 2 });
});
