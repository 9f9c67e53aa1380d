import type { PlannedSlot } from "./planned-slot.ts";
import type { ProtectedVm } from "./protected-vms.ts";

/** The slots that count towards each VM's protection. A slot may list a VM without counting for it. */
export class Assignments {
  private readonly slotsByVm = new Map<ProtectedVm, readonly PlannedSlot[]>();
  /** The total number of (VM, slot) pairs. */
  count = 0;

  getSlots(vm: ProtectedVm): readonly PlannedSlot[] {
    return this.slotsByVm.get(vm) ?? [];
  }

  add(vm: ProtectedVm, slot: PlannedSlot): void {
    this.slotsByVm.set(vm, [...this.getSlots(vm), slot]);
    this.count++;
  }

  isComplete(vm: ProtectedVm): boolean {
    return this.getSlots(vm).length >= vm.failureCount;
  }

  /**
   * Whether a slot on `host` would add to the VM's protection. It must not share a host with the VM, or with another of
   * the VM's slots.
   */
  wouldAddProtection(vm: ProtectedVm, host: string): boolean {
    return !this.isComplete(vm) && host !== vm.host.name && !this.getSlots(vm).some((slot) => slot.host === host);
  }
}
