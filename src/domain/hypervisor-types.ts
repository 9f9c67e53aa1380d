/**
 * Maps each lowercase spelling of a KVM hypervisor type in libvirt, Glance or Nova's API to that in Nova's scheduler.
 */
const KVM_TYPES_BY_SPELLING = new Map([
  ["kvm", "QEMU"],
  ["qemu", "QEMU"],
  ["ch", "CH"],
]);

export const KVM_TYPES: readonly string[] = [...new Set(KVM_TYPES_BY_SPELLING.values())];

/** Returns Nova's spelling of a KVM hypervisor type, or undefined for any other type. */
export const toKvmType = (type: string | undefined): string | undefined =>
  KVM_TYPES_BY_SPELLING.get(type?.toLowerCase() ?? "");
