// Flavor names and sizes as SAP publishes them for its cloud (github.com/sapcc/helm-charts, Apache-2.0).

import type { Flavor } from "../domain/flavors.ts";
import { HANA_TRAIT, HYPERVISOR_TYPE_SPEC, RESOURCE_GROUP_SPEC } from "../domain/request.ts";
import { createResources } from "../domain/resources.ts";

export function createFlavor(name: string, vcpus: number, memoryMib: number): Flavor {
  const isHana = name.startsWith("hana_");
  const extraSpecs = {
    [HYPERVISOR_TYPE_SPEC]: "QEMU",
    [RESOURCE_GROUP_SPEC]: isHana ? "2152" : "2101",
    [`trait:${HANA_TRAIT}`]: isHana ? "required" : "forbidden",
  };
  return { name, size: createResources(vcpus, memoryMib), extraSpecs };
}

export const GENERAL_FLAVORS: readonly Flavor[] = [
  createFlavor("g_c1_m2", 1, 2032),
  createFlavor("g_c2_m4", 2, 4080),
  createFlavor("g_c2_m8", 2, 8176),
  createFlavor("g_c4_m16", 4, 16368),
  createFlavor("g_c8_m32", 8, 32752),
  createFlavor("c_c16_m16", 16, 16368),
  createFlavor("m_c4_m32", 4, 32752),
  createFlavor("m_c8_m64", 8, 65520),
  createFlavor("g_c16_m64", 16, 65520),
  createFlavor("g_c32_m128", 32, 131056),
];

export const HANA_FLAVORS: readonly Flavor[] = [
  createFlavor("hana_c24_m365", 24, 373352),
  createFlavor("hana_c30_m480_v2", 30, 491520),
  createFlavor("hana_c48_m729", 48, 746720),
];

export const FLAVORS: readonly Flavor[] = [
  ...GENERAL_FLAVORS,
  createFlavor("m_c64_m512", 64, 524272),
  createFlavor("m_c128_m1000", 128, 1048560),
  ...HANA_FLAVORS,
];
