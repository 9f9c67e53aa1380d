import { isLabelValue } from "../domain/object-names.ts";
import type { Ledger } from "../ledger/ledger.ts";
import { getDestinationCell, type NovaBody } from "./body-schema.ts";

/** Records in `ledger` the cell membership that `body` reveals. Nova's API does not expose cells. */
export function recordCells(body: NovaBody, ledger: Ledger): void {
  for (const [cell, hosts] of Object.entries(body.cells ?? {})) {
    if (!isLabelValue(cell) || !Array.isArray(hosts)) continue;
    for (const rawName of hosts) {
      const name = String(rawName);
      if (ledger.getHostFacts(name).cell === cell) continue;
      const host = ledger.getHost(name.toLowerCase());
      if (host) ledger.updateHostFacts(host.name, { cell });
    }
  }
  const cell = getDestinationCell(body);
  const host = cell === undefined ? undefined : ledger.getHost(body.hosts[0]?.host.toLowerCase());
  if (cell && host && isLabelValue(cell)) ledger.recordCell(host.attributes.zone, cell);
}
