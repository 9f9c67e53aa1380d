import { createSpecMatcher } from "../match-spec.ts";
import type { Filter } from "../plugin-types.ts";

export const capabilitiesFilter: Filter = {
  name: "capabilities",
  dependsOnlyOnAttributes: true,
  prepare({ hypervisorType, cpuArch }) {
    if (hypervisorType === undefined && cpuArch === undefined) return undefined;
    const [matchesType, matchesArch] = [createSpecMatcher(hypervisorType), createSpecMatcher(cpuArch)];
    return {
      passes: ({ attributes }) => matchesType(attributes.hypervisorType) && matchesArch(attributes.cpuArch),
      explain: ({ attributes }) =>
        matchesType(attributes.hypervisorType)
          ? `the flavor needs CPU architecture ${cpuArch}; the host has ${attributes.cpuArch ?? "not reported one"}`
          : `the flavor needs hypervisor type ${hypervisorType}; the host has ${attributes.hypervisorType ?? "not reported one"}`,
    };
  },
};
