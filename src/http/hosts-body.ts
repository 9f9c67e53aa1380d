import { type TProperties, Type } from "typebox";
import { HOST_SELECTION_FIELDS, type HostSelection } from "../api/request-schemas.ts";
import type { Ledger } from "../ledger/ledger.ts";
import { ZONE_LABEL } from "../manifests/manifest-keys.ts";
import { resolveHostSelection } from "../services/input/resolve-names.ts";
import { ClientError } from "../util/errors.ts";

export const createHostsBodySchema = (extraFields: TProperties = {}) =>
  Type.Object(
    { ...HOST_SELECTION_FIELDS, ...extraFields },
    { additionalProperties: false, examples: [{ selector: ZONE_LABEL }] },
  );

export function resolveRequiredHosts(selection: HostSelection, ledger: Ledger): string[] {
  const hosts = resolveHostSelection(selection, ledger);
  if (!hosts) throw new ClientError("hosts is missing or empty; specify at least one host, or a selector");
  return hosts;
}
