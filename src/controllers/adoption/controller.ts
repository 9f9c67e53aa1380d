import { getChangeSubject } from "../../cache/change.ts";
import type { OpenStackCache } from "../../domain/openstack-cache.ts";
import { getFoundValue, isIdle, type Server } from "../../domain/openstack-cache.ts";
import { DEFAULT_SCHEDULING_OPTIONS } from "../../domain/request.ts";
import { getSlotAllocations, type Slot } from "../../domain/reservation.ts";
import {
  compareResources,
  fitsWithin,
  isSameResources,
  minResources,
  type Resources,
  ZERO_RESOURCES,
} from "../../domain/resources.ts";
import { chooseSlot, getEligibleSlots } from "../../ledger/credit.ts";
import { forEachInTask, type Task } from "../../util/async/cooperative-tasks.ts";
import { SECOND } from "../../util/time.ts";
import type { Controller } from "../framework/controller.ts";
import { debounceCommitmentWrites, NO_KEYS } from "../framework/controller.ts";
import {
  EMPTY_PLAN,
  markIndependent,
  type Plan,
  planUpdate,
  type ReconcileContext,
  type ReservationWrite,
} from "../framework/plan.ts";
import { findCurrentSlot, isIdleOnHost } from "../slot/adoption-search.ts";
import { POLL_INTERVAL_MS } from "../slot/missing-vms.ts";
import { addVmToSlot, resizeVmInSlot, toSizedVmFlavor } from "../slot/slot-vms.ts";

/**
 * Adds the VMs that run on `hostName` and belong to no slot to committed slots of their projects. The plan has at most
 * one write per slot, and one adoption per project. The next step adopts the remaining VMs.
 */
function* planAdoption(hostName: string, context: ReconcileContext): Task<Plan> {
  const { ledger, servers, now } = context;
  if (!servers) return EMPTY_PLAN;
  const planVmAdoption = (server: Server): ReservationWrite[] => {
    const { id: vm, project, flavor } = server;
    const usage = ledger.getHostUsage(hostName, now);
    const vmFlavor = toSizedVmFlavor(flavor);
    const options = DEFAULT_SCHEDULING_OPTIONS;
    const slots = getEligibleSlots(usage, { ...vmFlavor, vm, intent: "create", project, options });
    const { reservation: slot, credit = ZERO_RESOURCES } = chooseSlot(usage, flavor.size, slots) ?? {};
    if (!slot || !fitsWithin(flavor.size, credit) || !isIdleOnHost(hostName, server, ledger)) return [];
    return planUpdate(slot, addVmToSlot(slot, vm, hostName, vmFlavor, now), {
      reason: "VMAdopted",
      message: `Adopted VM ${vm}.`,
    });
  };
  const hostServers = [...(ledger.getHost(hostName)?.vms.keys() ?? [])]
    .flatMap((vm) => servers.getServer(vm) ?? [])
    .sort((a, b) => compareResources(b.flavor.size, a.flavor.size));
  const writesBySlot = new Map<string, ReservationWrite>();
  // A slot that starts later adopts nothing until then, and its start causes no event.
  let requeueAt = ledger
    .getSlotsOnHost(hostName)
    .reduce((time, { start = 0 }) => (start > now ? Math.min(time, start) : time), Infinity);
  const adoptingProjects = new Set<string>();
  yield* forEachInTask(hostServers, (server) => {
    const currentSlot = findCurrentSlot(server.id, context);
    // A VM may use several slots, so each adoption changes the credit for the project's next VM.
    if (!currentSlot && adoptingProjects.has(server.project)) return;
    const plan: Plan = currentSlot
      ? planSizeCorrection(currentSlot, server, context)
      : { writes: planVmAdoption(server) };
    if (!currentSlot && plan.writes.length > 0) adoptingProjects.add(server.project);
    requeueAt = Math.min(requeueAt, plan.requeueAt ?? Infinity);
    for (const write of plan.writes) writesBySlot.getOrInsert(getChangeSubject(write).name, write);
  });
  return { writes: markIndependent([...writesBySlot.values()]), requeueAt, hasNextStep: true };
}

/** The delay before an allocation grows, so that the Hypervisor reports the VM's larger size first. */
const ALLOCATION_GROWTH_DELAY_MS = 10 * SECOND;

/** Aligns the VM's allocation with its flavor. Nova can revert a resize without sending a scheduling request. */
function planSizeCorrection(slot: Slot, server: Server, context: ReconcileContext): Plan {
  const { ledger, lookups, now } = context;
  const { id, flavor } = server;
  const size = slot.parseError ? undefined : getSlotAllocations(slot).get(id)?.size;
  if (!size || isSameResources(size, flavor.size) || server.hasTask) return EMPTY_PLAN;
  const planResize = (newSize: Resources): Plan => ({
    writes: planUpdate(
      slot,
      resizeVmInSlot(slot, id, () => newSize),
    ),
  });
  // An oversized allocation releases the difference to other projects. It therefore shrinks immediately, but grows only
  // after a new lookup has confirmed the flavor.
  if (!fitsWithin(size, flavor.size)) return planResize(minResources(size, flavor.size));
  if (!isIdle(server) || ledger.getHoldsByVm(id).length > 0) return EMPTY_PLAN;
  const dueAt = context.getFirstSeenTime(`size-mismatch/${id}`) + ALLOCATION_GROWTH_DELAY_MS;
  const latestServer =
    now < dueAt ? undefined : getFoundValue(lookups?.getServer(id, dueAt - ALLOCATION_GROWTH_DELAY_MS / 2));
  const isConfirmed = latestServer && isIdle(latestServer) && isSameResources(latestServer.flavor.size, flavor.size);
  return isConfirmed
    ? planResize(flavor.size)
    : { writes: [], requeueAt: now < dueAt ? dueAt : now + POLL_INTERVAL_MS };
}

/** Its keys are host names. It needs Nova's API for each VM's project and flavor. */
export const createAdoptionController = (openstack: OpenStackCache | undefined): Controller => ({
  name: "adoption",
  isEnabled: ({ reconcile }) => reconcile.manage.includes("slots") && openstack !== undefined,
  getDebounceMs: debounceCommitmentWrites,
  mapEvent(event, ledger) {
    if (event.type === "capacity") return [event.host];
    return event.type === "vm" || event.type === "server" ? ledger.getReportingHosts(event.id) : NO_KEYS;
  },
  reconcile: planAdoption,
});
