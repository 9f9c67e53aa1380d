import type { HostAttributes } from "../domain/host-attributes.ts";
import type { VmRequest } from "../domain/request.ts";
import type { Candidate } from "../ledger/candidate.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import type { Filter, FilterCheck } from "./plugin-types.ts";

/** A filter whose `prepare` returned a check for the request. */
export interface PreparedFilter {
  readonly filter: string;
  readonly check: FilterCheck;
  readonly duplicatesNovaFilter: boolean | undefined;
  /** Its index in `FilterChain.filters`. */
  readonly index: number;
}

function isApplicable({ name, alsoAppliesTo, duplicatesNovaFilter }: Filter, request: VmRequest): boolean {
  const { intent, forceHosts, isFromNova, skippedFilters } = request;
  if ((duplicatesNovaFilter && isFromNova) || skippedFilters.includes(name)) return false;
  if (intent === "rebuild") return alsoAppliesTo === "rebuild";
  return intent === "create" && forceHosts.length > 0 ? alsoAppliesTo === "forced create" : true;
}

/** The subset of `filters` that applies to one request, in the same order. */
export class FilterChain {
  readonly filters: PreparedFilter[] = [];
  private readonly attributeFilters: PreparedFilter[] = [];
  private readonly hostFilters: PreparedFilter[] = [];
  private readonly rejectionsByAttributes = new Map<HostAttributes, PreparedFilter | null>();

  constructor(request: VmRequest, context: SchedulingContext, filters: readonly Filter[]) {
    for (const filter of filters) {
      const check = isApplicable(filter, request) ? filter.prepare(request, context) : undefined;
      if (!check) continue;
      const prepared = {
        filter: filter.name,
        check,
        duplicatesNovaFilter: filter.duplicatesNovaFilter,
        index: this.filters.length,
      };
      this.filters.push(prepared);
      (filter.dependsOnlyOnAttributes ? this.attributeFilters : this.hostFilters).push(prepared);
    }
  }

  /** The first filter that rejects the host, or null if it passes all. `check.explain` gives the reason. */
  findRejectingFilter(candidate: Candidate): PreparedFilter | null {
    let attributeRejection =
      this.attributeFilters.length > 0 ? this.rejectionsByAttributes.get(candidate.attributes) : null;
    if (attributeRejection === undefined) {
      attributeRejection = this.attributeFilters.find(({ check }) => !check.passes(candidate)) ?? null;
      this.rejectionsByAttributes.set(candidate.attributes, attributeRejection);
    }
    for (const prepared of this.hostFilters) {
      if (attributeRejection && attributeRejection.index < prepared.index) break;
      if (!prepared.check.passes(candidate)) return prepared;
    }
    return attributeRejection;
  }
}
