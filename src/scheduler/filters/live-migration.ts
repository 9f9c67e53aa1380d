import type { HostAttributes } from "../../domain/host-attributes.ts";
import { formatList } from "../../util/text-format.ts";
import type { Filter } from "../plugin-types.ts";

export const liveMigrationFilter: Filter = {
  name: "live-migration",
  dependsOnlyOnAttributes: true,
  prepare({ intent, sourceHost }, { ledger }) {
    const source = intent === "live_migration" ? ledger.getHost(sourceHost)?.attributes : undefined;
    if (!source) return undefined;
    const hasSameArch = ({ cpuArch }: HostAttributes): boolean =>
      source.cpuArch === undefined || source.cpuArch === "unknown" || cpuArch === source.cpuArch;
    const getMissingCapabilities = ({ capabilities }: HostAttributes): string[] =>
      [...source.capabilities].filter((capability) => !capabilities.has(capability));
    return {
      passes: ({ attributes }) => hasSameArch(attributes) && getMissingCapabilities(attributes).length === 0,
      explain: ({ attributes }) =>
        hasSameArch(attributes)
          ? `lacks what the source ${sourceHost} has: ${formatList(getMissingCapabilities(attributes))}`
          : `the source ${sourceHost} is ${source.cpuArch}; the host is ${attributes.cpuArch ?? "unknown"}`,
    };
  },
};
