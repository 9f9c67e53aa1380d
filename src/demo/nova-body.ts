import type { Flavor } from "../domain/flavors.ts";
import { CORE, MIB } from "../domain/resources.ts";
import { NOVA_DATA_KEY, type NovaBody } from "../nova/body-schema.ts";

/** Builds the minimal equivalent of Nova's request body for the intent `create`. */
export function buildCreateBody(
  vm: string,
  project: string,
  { name, size, extraSpecs }: Flavor,
  hosts: readonly string[],
): NovaBody {
  const flavor = {
    [NOVA_DATA_KEY]: { name, vcpus: size.cpu / CORE, memory_mb: size.memory / MIB, extra_specs: extraSpecs },
  };
  return {
    spec: { [NOVA_DATA_KEY]: { instance_uuid: vm, project_id: project, flavor } },
    hosts: hosts.map((host) => ({ host })),
  };
}
