// Berth's plugin sends the operation that Nova is scheduling. SAP's fork does not, and its `_nova_check_type` hint can
// be missing, stale, or set by the tenant.
import { INTENTS, type Intent } from "../domain/request.ts";
import { NOVA_DATA_KEY, type NovaExplainBody, type NovaSpec } from "./body-schema.ts";

export function getSchedulerHint(spec: NovaSpec, name: string): string | undefined {
  const value = spec.scheduler_hints?.[name];
  const firstValue: unknown = Array.isArray(value) ? value[0] : value;
  return typeof firstValue === "string" ? firstValue : undefined;
}

export const getCheckType = (spec: NovaSpec): string | undefined => getSchedulerHint(spec, "_nova_check_type");

const INTENTS_BY_HINT = new Map<string | undefined, Intent>([
  ["rebuild", "rebuild"],
  ["live_migrate", "live_migration"],
  ["resize", "resize"],
  ["evacuate", "evacuate"],
]);

/** `isVmReported` is whether any Hypervisor reports the VM. */
export function inferIntent(body: NovaExplainBody, isVmReported: boolean): [intent: Intent, reason: string] {
  const explicitIntent = INTENTS.find((intent) => intent === body.intent);
  if (explicitIntent) return [explicitIntent, "the body names its intent"];
  const spec = body.spec[NOVA_DATA_KEY];
  const hint = getCheckType(spec);
  // Neither Nova nor a tenant can set `options`.
  const trustedIntent = body.options ? INTENTS_BY_HINT.get(hint) : undefined;
  if (trustedIntent) return [trustedIntent, "the body has options, so its hint is believed"];
  const ignoredHosts = spec.ignore_hosts;
  // A cross-cell move has `cell: null`, so test for the key and not for its value.
  if (!isVmReported && !("cell" in (spec.requested_destination?.[NOVA_DATA_KEY] ?? {}))) {
    return ["create", "the destination has no cell, and no host lists the VM"];
  }
  if (hint === "rebuild" && spec.force_hosts?.length) return ["rebuild", "the hint is rebuild, and force_hosts is set"];
  if (hint === "live_migrate" && ignoredHosts?.length && ignoredHosts[0] === getSchedulerHint(spec, "source_host")) {
    return ["live_migration", "the hint is live_migrate, and ignore_hosts starts with source_host"];
  }
  if ("volume_sizes" in (spec.scheduler_hints ?? {})) return ["resize", "it has a volume_sizes hint"];
  if (hint === "resize" && ignoredHosts?.length === 0)
    return ["resize", "the hint is resize, and ignore_hosts is empty"];
  if (hint === "evacuate") return ["evacuate", "the hint is evacuate"];
  if (ignoredHosts?.length) return ["evacuate", "it has ignore_hosts, and no sign of a migration"];
  return ["unshelve", "the VM exists, and nothing marks a move"];
}
