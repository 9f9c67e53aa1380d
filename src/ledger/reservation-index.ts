import { type CommittedSlot, getVmIds, type Hold, type Reservation, type Slot } from "../domain/reservation.ts";
import { ForkableMap } from "../util/collections/forkable-map.ts";
import { CountingMultimap, Multimap } from "../util/collections/multimap.ts";

const NO_VMS: ReadonlySet<string> = new Set();

const getSlotVmIds = (reservation: Reservation | undefined): ReadonlySet<string> =>
  reservation && reservation.type !== "hold" ? getVmIds(reservation) : NO_VMS;

/** All reservations, with every secondary index except the one by host. */
export class ReservationIndex {
  private readonly reservationsByName: ForkableMap<Reservation>;
  private readonly slotsByVm: Multimap;
  private readonly slotsByStaleVm: Multimap;
  private readonly holdsByVm: Multimap;
  private readonly holdsByGroup: CountingMultimap;
  private readonly holdsByBatch: CountingMultimap;
  private readonly holdsBySlot: CountingMultimap;
  private readonly slotsByCommitment: CountingMultimap;
  private readonly commitmentsByProject: CountingMultimap;
  private readonly hostsByProject: CountingMultimap;
  private readonly resourceGroupsByProject: CountingMultimap;

  /** Forks `parent`, if there is one. */
  protected constructor(parent?: ReservationIndex) {
    this.reservationsByName = parent?.reservationsByName.fork() ?? new ForkableMap();
    this.slotsByVm = parent?.slotsByVm.fork() ?? new Multimap();
    this.slotsByStaleVm = parent?.slotsByStaleVm.fork() ?? new Multimap();
    this.holdsByVm = parent?.holdsByVm.fork() ?? new Multimap();
    this.holdsByGroup = parent?.holdsByGroup.fork() ?? new CountingMultimap();
    this.holdsByBatch = parent?.holdsByBatch.fork() ?? new CountingMultimap();
    this.holdsBySlot = parent?.holdsBySlot.fork() ?? new CountingMultimap();
    this.slotsByCommitment = parent?.slotsByCommitment.fork() ?? new CountingMultimap();
    this.commitmentsByProject = parent?.commitmentsByProject.fork() ?? new CountingMultimap();
    this.hostsByProject = parent?.hostsByProject.fork() ?? new CountingMultimap();
    this.resourceGroupsByProject = parent?.resourceGroupsByProject.fork() ?? new CountingMultimap();
  }

  getReservation(name: string | undefined): Reservation | undefined {
    return name === undefined ? undefined : this.reservationsByName.get(name);
  }

  getReservations(): Reservation[] {
    return this.reservationsByName.values();
  }

  /** Returns the slots that reference `vm`. */
  getSlotsByVm(vm: string): Slot[] {
    return this.getReservationsByName(this.slotsByVm.get(vm));
  }

  /** Returns the stale hosts that the VM's slots have recorded in `staleHostsByVm`. */
  getRecordedStaleHosts(vm: string): string[] {
    if (this.slotsByStaleVm.size === 0) return [];
    return this.getReservationsByName<Slot>(this.slotsByStaleVm.get(vm)).flatMap(
      (slot) => slot.staleHostsByVm.get(vm) ?? [],
    );
  }

  getHoldsByVm(vm: string): Hold[] {
    return this.getReservationsByName(this.holdsByVm.get(vm));
  }

  /** Runs in time proportional to the smaller of `vms.size` and the number of VMs with a hold. */
  getHoldsByVms(vms: ReadonlySet<string>): Hold[] {
    const heldVms = this.holdsByVm.size < vms.size ? this.holdsByVm.keys().filter((vm) => vms.has(vm)) : [...vms];
    return heldVms.flatMap((vm) => this.getHoldsByVm(vm));
  }

  getHoldsByGroup(id: string | undefined): Hold[] {
    return this.getReservationsByName([...this.holdsByGroup.get(id).keys()]);
  }

  getHoldsByBatch(id: string | undefined): Hold[] {
    return this.getReservationsByName([...this.holdsByBatch.get(id).keys()]);
  }

  /** The holds on a slot's host that draw on it. */
  getHoldsBySlot({ name, targetHost }: Slot): Hold[] {
    return this.getReservationsByName<Hold>([...this.holdsBySlot.get(name).keys()]).filter(
      (hold) => hold.targetHost === targetHost,
    );
  }

  getSlotsByCommitment(name: string): CommittedSlot[] {
    return this.getReservationsByName([...this.slotsByCommitment.get(name).keys()]);
  }

  /** Runs in constant time. */
  getFirstSlotOfCommitment(name: string): CommittedSlot | undefined {
    return this.getReservation(this.slotsByCommitment.get(name).keys().next().value) as CommittedSlot | undefined;
  }

  protected getCommitmentLabels(): string[] {
    return this.slotsByCommitment.keys();
  }

  getCommitmentNamesByProject(project: string | undefined): string[] {
    return [...this.commitmentsByProject.get(project).keys()];
  }

  /** The projects that have committed slots. */
  getProjects(): string[] {
    return this.resourceGroupsByProject.keys();
  }

  /** The target hosts of a project's committed slots, each with the number of slots. */
  getSlotHostsByProject(project: string | undefined): ReadonlyMap<string, number> {
    return this.hostsByProject.get(project);
  }

  /** The resource groups in which a project has committed slots. */
  getResourceGroupsByProject(project: string | undefined): string[] {
    return [...this.resourceGroupsByProject.get(project).keys()];
  }

  protected updateIndexes(name: string, before: Reservation | undefined, after: Reservation | undefined): void {
    this.reservationsByName.set(name, after);
    const [oldVms, newVms] = [getSlotVmIds(before), getSlotVmIds(after)];
    for (const vm of oldVms.difference(newVms)) this.slotsByVm.set(vm, name, false);
    for (const vm of newVms.difference(oldVms)) this.slotsByVm.set(vm, name, true);
    for (const [slot, isPresent] of [
      [before, false],
      [after, true],
    ] as const)
      if (slot && slot.type !== "hold")
        for (const vm of slot.staleHostsByVm.keys()) this.slotsByStaleVm.set(vm, name, isPresent);

    const [oldHold, hold] = [before, after].map((reservation) =>
      reservation?.type === "hold" ? reservation : undefined,
    );
    if (oldHold?.vm !== hold?.vm) {
      this.holdsByVm.set(oldHold?.vm, name, false);
      this.holdsByVm.set(hold?.vm, name, true);
    }
    moveIndexEntry(this.holdsByGroup, [oldHold?.serverGroup, name], [hold?.serverGroup, name]);
    moveIndexEntry(this.holdsByBatch, [oldHold?.batch, name], [hold?.batch, name]);
    moveIndexEntry(this.holdsBySlot, [oldHold?.slot, name], [hold?.slot, name]);

    const [oldSlot, slot] = [before, after].map((reservation) =>
      reservation?.type === "committed" ? reservation : undefined,
    );
    moveIndexEntry(this.slotsByCommitment, [oldSlot?.commitment, name], [slot?.commitment, name]);
    moveIndexEntry(
      this.commitmentsByProject,
      [oldSlot?.project, oldSlot?.commitment],
      [slot?.project, slot?.commitment],
    );
    moveIndexEntry(this.hostsByProject, [oldSlot?.project, oldSlot?.targetHost], [slot?.project, slot?.targetHost]);
    moveIndexEntry(
      this.resourceGroupsByProject,
      [oldSlot?.project, oldSlot?.resourceGroup],
      [slot?.project, slot?.resourceGroup],
    );
  }

  private getReservationsByName<R extends Reservation>(names: readonly string[]): R[] {
    return names.map((name) => this.reservationsByName.get(name) as R);
  }
}

type IndexEntry = readonly [key: string | undefined, value: string | undefined];

function moveIndexEntry(index: CountingMultimap, from: IndexEntry, to: IndexEntry): void {
  if (from[0] === to[0] && from[1] === to[1]) return;
  index.add(from[0], from[1], -1);
  index.add(to[0], to[1], 1);
}
