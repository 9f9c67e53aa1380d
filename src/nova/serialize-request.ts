// Converts a `VmRequest` back into Nova's body, so that a recorded decision can be replayed. Only parsed fields are
// written, so the result contains no secrets.
import { DEFAULT_SCHEDULING_OPTIONS, type VmRequest } from "../domain/request.ts";
import { CORE, MIB } from "../domain/resources.ts";
import { NOVA_DATA_KEY, type NovaExplainBody, type NovaSpec } from "./body-schema.ts";

/** A body with more host or group member names than this is too large to record with each decision. */
export const MAX_RECORDED_NAMES = 100;

const copyIfNonEmpty = (list: readonly string[]): string[] | undefined => (list.length > 0 ? [...list] : undefined);

/**
 * If `hosts` is undefined, a replay evaluates all hosts. Returns undefined if the request exceeds `MAX_RECORDED_NAMES`
 * or has Cortex's options.
 */
export function serializeRequest(
  request: VmRequest,
  hosts: readonly string[] | undefined,
): NovaExplainBody | undefined {
  const { demand, group, destination, aggregates, forbiddenAggregates, imageType, imageTraits, domain } = request;
  const { requiredTraits, forbiddenTraits, ignoreHosts, forceHosts } = request;
  const nameCount = (group?.members.length ?? 0) + ignoreHosts.length + forceHosts.length + requiredTraits.length;
  if (nameCount > MAX_RECORDED_NAMES || request.options !== DEFAULT_SCHEDULING_OPTIONS) return undefined;
  const spec: NovaSpec = {
    instance_uuid: request.vm,
    project_id: request.project,
    user_id: request.user,
    availability_zone: request.zone,
    flavor: {
      [NOVA_DATA_KEY]: {
        name: request.flavor,
        vcpus: demand.cpu / CORE,
        memory_mb: demand.memory / MIB,
        extra_specs: request.extraSpecs,
      },
    },
    scheduler_hints: domain === undefined ? undefined : { domain_name: [domain] },
    ignore_hosts: copyIfNonEmpty(ignoreHosts),
    force_hosts: copyIfNonEmpty(forceHosts),
  };
  if (imageType || imageTraits.length > 0)
    spec.image = {
      [NOVA_DATA_KEY]: { properties: { [NOVA_DATA_KEY]: { img_hv_type: imageType, traits_required: imageTraits } } },
    };
  if (requiredTraits.length + forbiddenTraits.length > 0)
    spec.request_level_params = {
      [NOVA_DATA_KEY]: { root_required: [...requiredTraits], root_forbidden: [...forbiddenTraits] },
    };
  if (destination || aggregates.length + forbiddenAggregates.length > 0)
    spec.requested_destination = {
      [NOVA_DATA_KEY]: {
        host: destination,
        aggregates: aggregates.map((anyOf) => anyOf.join()),
        forbidden_aggregates: [...forbiddenAggregates],
      },
    };
  if (group) {
    const { id: uuid, policy, members, hosts, maxPerHost } = group;
    const _rules = { max_server_per_host: maxPerHost };
    spec.instance_group = { [NOVA_DATA_KEY]: { uuid, policy, members: [...members], hosts: [...hosts], _rules } };
  }
  const { intent, sourceHost, pipeline } = request;
  return {
    spec: { [NOVA_DATA_KEY]: spec },
    hosts: hosts?.map((host) => ({ host })),
    intent,
    source: sourceHost,
    pipeline,
  };
}
