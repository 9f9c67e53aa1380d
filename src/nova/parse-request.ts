import {
  createVmRequest,
  DEFAULT_SCHEDULING_OPTIONS,
  type ExtraSpecs,
  type HostCandidates,
  PIPELINES,
  type Pipeline,
  type SchedulingOptions,
  type ServerGroup,
  type VmRequest,
} from "../domain/request.ts";
import { createResources, ZERO_RESOURCES } from "../domain/resources.ts";
import { parseReservationType } from "../manifests/parse-reservation.ts";
import { ClientError } from "../util/errors.ts";
import { NOVA_DATA_KEY, type NovaBody, type NovaExplainBody, type NovaSpec } from "./body-schema.ts";
import { getCheckType, getSchedulerHint, inferIntent } from "./intent.ts";

const TENANT_AGNOSTIC_HINTS = ["reserve_for_failover", "capacity_probe", "reuse_failover_reservation"];

function parseOptions(rawOptions: NovaBody["options"], hint = ""): SchedulingOptions {
  if (!rawOptions) return DEFAULT_SCHEDULING_OPTIONS;
  const isTenantAgnostic = TENANT_AGNOSTIC_HINTS.includes(hint);
  const usesCredit = !isTenantAgnostic && hint !== "reserve_for_committed_resource";
  const ignoredTypes = (rawOptions.ignored_reservation_types ?? []).flatMap((name) => parseReservationType(name) ?? []);
  if (hint === "reuse_failover_reservation") ignoredTypes.push("failover");
  return {
    committedCredit: usesCredit && !rawOptions.lock_reservations,
    failoverCredit: usesCredit,
    tenantFilter: !isTenantAgnostic,
    ignoredTypes: [...new Set(ignoredTypes)],
    emptyHosts: rawOptions.assume_empty_hosts ?? false,
    maxHosts: rawOptions.max_candidates || Infinity,
  };
}

export function parsePipeline(name: string | null | undefined): Pipeline | undefined {
  const pipeline = PIPELINES.find((pipelineName) => pipelineName === name);
  if (pipeline || !name) return pipeline;
  // Echo `name` only if it has the form of a pipeline name, because other values in a body may be secrets.
  const printableName = /^[\w.-]{1,80}$/.test(name) ? ` ${name}` : "";
  throw new ClientError(`pipeline${printableName} is unknown; use ${PIPELINES.join(" or ")}`);
}

export function parseExtraSpecs(rawSpecs: Record<string, unknown> | null | undefined): ExtraSpecs {
  const specs: Record<string, string> = {};
  for (const key in rawSpecs) if (typeof rawSpecs[key] !== "object") specs[key] = String(rawSpecs[key]);
  return specs;
}

/** Nova's API and its scheduling requests use the same field names for a group's policy and limit. */
export function parseGroupRules(
  group: { policy?: string | null; policies?: string[] | null },
  rules: Record<string, unknown> | null | undefined,
): Pick<ServerGroup, "policy" | "maxPerHost"> {
  const limit = Number(parseExtraSpecs(rules).max_server_per_host);
  return { policy: group.policy || (group.policies?.[0] ?? ""), maxPerHost: Math.max(limit || 1, 1) };
}

const normalizeHostNames = (names: readonly string[] | null | undefined): string[] =>
  names?.map((name) => name.toLowerCase()) ?? [];

function parseServerGroup({ instance_group }: NovaSpec): ServerGroup | undefined {
  const group = instance_group?.[NOVA_DATA_KEY];
  if (!group) return undefined;
  return {
    id: group.uuid || undefined,
    members: group.members ?? [],
    hosts: normalizeHostNames(group.hosts),
    ...parseGroupRules(group, group._rules),
  };
}

/**
 * The VMs of a batch share one spec. A spec that Nova has not stored has no `id`; fall back to the UUID of the batch's
 * first VM, which `pci_requests` may have.
 */
function parseBatchId({ pci_requests, id }: NovaSpec): string | undefined {
  return typeof id === "number" && id > 0 ? String(id) : pci_requests?.[NOVA_DATA_KEY].instance_uuid || undefined;
}

const toStringArray = (value: unknown): string[] => [value].flat().filter((item) => typeof item === "string");

/** Extracts the fields of `body` that a decision needs. Cortex's controllers send "" for unset fields. */
export function parseRequest(body: NovaExplainBody, isVmReported: (vm: string) => boolean): VmRequest {
  const spec = body.spec[NOVA_DATA_KEY];
  if (!spec.instance_uuid && !body.options)
    throw new ClientError(`spec.${NOVA_DATA_KEY}.instance_uuid must not be empty`);
  const flavor = spec.flavor[NOVA_DATA_KEY];
  const image = spec.image?.[NOVA_DATA_KEY].properties?.[NOVA_DATA_KEY] ?? {};
  const destination = spec.requested_destination?.[NOVA_DATA_KEY];
  const params = spec.request_level_params?.[NOVA_DATA_KEY];
  const [intent, intentReason] = inferIntent(body, isVmReported(spec.instance_uuid));
  const explicitSource = body.source || undefined;
  const sourceHostsByIntent: Partial<Record<typeof intent, string>> = {
    evacuate: explicitSource ?? spec.ignore_hosts?.[0],
    live_migration: explicitSource ?? getSchedulerHint(spec, "source_host") ?? spec.ignore_hosts?.[0],
    resize: explicitSource ?? getSchedulerHint(spec, "source_host"),
  };
  const batch = { id: parseBatchId(spec), isForAlternates: body.for_alternates ?? undefined };
  return createVmRequest(parseExtraSpecs(flavor.extra_specs), {
    vm: spec.instance_uuid,
    intent,
    intentReason,
    // If `hosts` is omitted, as in an explanation, Nova has filtered nothing.
    isFromNova: !body.options && body.hosts !== undefined,
    demand: intent === "rebuild" ? ZERO_RESOURCES : createResources(flavor.vcpus, flavor.memory_mb),
    flavor: flavor.name || undefined,
    project: spec.project_id || undefined,
    user: spec.user_id || undefined,
    domain: getSchedulerHint(spec, "domain_name"),
    zone: spec.availability_zone || undefined,
    imageType: toStringArray(image.img_hv_type ?? image.hypervisor_type)[0] || undefined,
    imageTraits: toStringArray(image.traits_required),
    requiredTraits: params?.root_required ?? [],
    forbiddenTraits: params?.root_forbidden ?? [],
    sourceHost: sourceHostsByIntent[intent]?.toLowerCase(),
    ignoreHosts: normalizeHostNames(spec.ignore_hosts),
    forceHosts: normalizeHostNames(spec.force_hosts),
    destination: destination?.host?.toLowerCase() || undefined,
    aggregates: destination?.aggregates?.filter(Boolean).map((anyOf) => anyOf.split(",").map((id) => id.trim())),
    forbiddenAggregates: destination?.forbidden_aggregates ?? [],
    group: parseServerGroup(spec),
    // Later moves of a server still carry the `num_instances` of its batch.
    batch: intent === "create" && (spec.num_instances ?? 1) > 1 ? batch : undefined,
    pipeline: parsePipeline(body.pipeline),
    options: parseOptions(body.options, getCheckType(spec)),
  });
}

export const parseHostCandidates = ({ hosts, weights }: Pick<NovaBody, "hosts" | "weights">): HostCandidates => ({
  hosts: hosts.map(({ host }) => host),
  weights: weights ?? undefined,
});
