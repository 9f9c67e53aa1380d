import type { Filter } from "../plugin-types.ts";

export const cellFilter: Filter = {
  name: "cell",
  dependsOnlyOnAttributes: true,
  duplicatesNovaFilter: true,
  prepare(request, { ledger }) {
    const currentCell = request.cell ?? ledger.getHost(request.sourceHost)?.attributes.cell;
    if (currentCell === undefined) return undefined;
    return {
      passes: ({ attributes }) => attributes.cell === undefined || attributes.cell === currentCell,
      explain: ({ attributes }) => `the VM cannot leave cell ${currentCell}; the host is in ${attributes.cell}`,
    };
  },
};
