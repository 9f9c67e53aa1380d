import { ClientError } from "../util/errors.ts";
import { formatSuggestion } from "../util/suggest.ts";
import { compareNatural, formatList, quoteValue } from "../util/text-format.ts";
import type { Ledger } from "./ledger.ts";

export function validateZone(zone: string | undefined, ledger: Ledger): void {
  if (!zone || ledger.hasZone(zone)) return;
  const zones = ledger.getZoneNames().sort(compareNatural);
  throw new ClientError(
    `zone ${quoteValue(zone)} has no Hypervisor${formatSuggestion(zone, zones)}; there are ${formatList(zones, 20) || "no zones"}`,
  );
}
