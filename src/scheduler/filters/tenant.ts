import type { Settings } from "../../config/settings.ts";
import type { HostAttributes } from "../../domain/host-attributes.ts";
import { EXTERNAL_TRAIT } from "../../domain/request.ts";
import type { Filter } from "../plugin-types.ts";

const isExternalDomain = (domain: string | undefined, { domains }: Settings): boolean =>
  domains.externalPrefixes.some((prefix) => domain?.startsWith(prefix));

export const tenantFilter: Filter = {
  name: "tenant",
  dependsOnlyOnAttributes: true,
  prepare({ project = "", domain, options, isFromNova }, { settings }) {
    if (!options.tenantFilter) return undefined;
    const isExternalRequest = isExternalDomain(domain, settings);
    const getTenants = (attributes: HostAttributes): ReadonlySet<string> =>
      isFromNova ? attributes.hypervisorTenants : attributes.allTenants;
    const allowsProject = (projects: ReadonlySet<string>): boolean => projects.size === 0 || projects.has(project);
    return {
      passes: ({ attributes }) =>
        allowsProject(attributes.allowedProjects) &&
        allowsProject(getTenants(attributes)) &&
        (!isExternalRequest || attributes.traits.has(EXTERNAL_TRAIT)),
      explain({ attributes }) {
        const requester = project ? `project ${project}` : "a request without a project";
        if (!allowsProject(attributes.allowedProjects)) return `allowedProjects does not admit ${requester}`;
        if (!allowsProject(getTenants(attributes)))
          return `its aggregates' filter_tenant_id does not admit ${requester}`;
        return `domain ${domain} needs the trait ${EXTERNAL_TRAIT}`;
      },
    };
  },
};

/** A VM with an unknown domain is treated as internal, as in `tenantFilter`. */
export const externalHostsFilter: Filter = {
  name: "external-hosts",
  dependsOnlyOnAttributes: true,
  duplicatesNovaFilter: true,
  prepare: ({ domain, options, requiredTraits }, { settings }) =>
    !options.tenantFilter || isExternalDomain(domain, settings) || requiredTraits.includes(EXTERNAL_TRAIT)
      ? undefined
      : {
          passes: ({ attributes }) =>
            !attributes.traits.has(EXTERNAL_TRAIT) && !attributes.placementTraits.has(EXTERNAL_TRAIT),
          explain: () => `kept for external customers by the trait ${EXTERNAL_TRAIT}`,
        },
};
