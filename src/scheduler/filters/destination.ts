import type { Filter } from "../plugin-types.ts";

export const destinationFilter: Filter = {
  name: "destination",
  prepare({ ignoreHosts, destination }) {
    if (ignoreHosts.length === 0 && destination === undefined) return undefined;
    const ignoredHosts = new Set(ignoreHosts);
    return {
      passes: ({ name }) => !ignoredHosts.has(name) && (destination === undefined || name === destination),
      explain: ({ name }) =>
        ignoredHosts.has(name) ? "the request lists it in ignore_hosts" : `the request is for host ${destination}`,
    };
  },
};
