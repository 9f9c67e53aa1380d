import { formatList } from "../../util/text-format.ts";
import type { Filter } from "../plugin-types.ts";

/** The only part of the `destination` filter that also applies to a forced create. */
export const forcedHostsFilter: Filter = {
  name: "destination",
  alsoAppliesTo: "forced create",
  prepare({ forceHosts }) {
    if (forceHosts.length === 0) return undefined;
    const forcedHosts = new Set(forceHosts);
    return {
      passes: ({ name }) => forcedHosts.has(name),
      explain: () => `force_hosts names ${formatList(forceHosts)}`,
    };
  },
};
