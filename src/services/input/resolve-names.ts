import type { HostSelection } from "../../api/request-schemas.ts";
import type { Ledger } from "../../ledger/ledger.ts";
import { forEachInTask, type Task } from "../../util/async/cooperative-tasks.ts";
import { ClientError } from "../../util/errors.ts";
import { getLabel, parseSelector } from "../../util/label-selector.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import { compareNatural, formatList, quoteValue } from "../../util/text-format.ts";

const MAX_HOST_NAME_LENGTH = 253;

export function selectHostsByLabel(selector: string, ledger: Ledger): string[] {
  const matchesSelector = parseSelector(selector);
  const hostNames = ledger.getHosts().flatMap(({ name, labels }) => (matchesSelector(labels) ? name : []));
  if (hostNames.length > 0) return hostNames.sort(compareNatural);
  const existingLabels = new Set(
    ledger.getHosts().flatMap(({ labels }) => Object.entries(labels).map((label) => label.join("="))),
  );
  throw new ClientError(
    `the selector matches no Hypervisor: ${quoteValue(selector)}${formatSuggestion(selector, existingLabels)}`,
  );
}

/** Returns the union of `hosts` and the hosts that match `selector`, or undefined if neither is set. */
export function resolveHostSelection({ hosts = [], selector }: HostSelection, ledger: Ledger): string[] | undefined {
  const namedHosts = hosts.map((name) => name.trim().toLowerCase());
  const unknownHosts = namedHosts
    .filter((name) => !ledger.getHost(name))
    .map((name) => name.slice(0, MAX_HOST_NAME_LENGTH));
  if (unknownHosts[0] !== undefined)
    throw new ClientError(
      `hosts: there is no Hypervisor ${formatList(unknownHosts)}${formatSuggestion(unknownHosts[0], ledger.getHostNames())}`,
    );
  const hostNames = new Set([...namedHosts, ...(selector === undefined ? [] : selectHostsByLabel(selector, ledger))]);
  return hostNames.size > 0 ? [...hostNames] : undefined;
}

/** Groups `hosts` by their value of `label`, for example by rack. Hosts without the label are omitted. */
export function groupHostsByLabel(hosts: readonly string[], label: string, ledger: Ledger): string[][] {
  const hostsByValue = new Map<string, string[]>();
  for (const name of hosts) {
    const value = getLabel(ledger.getHost(name)?.labels ?? {}, label);
    if (value !== undefined) hostsByValue.getOrInsert(value, []).push(name);
  }
  if (hostsByValue.size > 0)
    return [...hostsByValue].sort(([a], [b]) => compareNatural(a, b)).map(([, names]) => names.sort(compareNatural));
  const labelKeys = new Set(hosts.flatMap((name) => Object.keys(ledger.getHost(name)?.labels ?? {})));
  throw new ClientError(
    `no selected Hypervisor has the label ${quoteValue(label)}${formatSuggestion(label, labelKeys)}`,
  );
}

/**
 * Resolves a VM ID or a unique prefix of one, ignoring case, among the ledger's VMs and `extraVmIds`. Returns undefined
 * if no VM matches.
 */
export function* resolveVmId(
  input: string,
  ledger: Ledger,
  extraVmIds: Iterable<string> = [],
): Task<string | undefined> {
  const isInLedger = (id: string): boolean =>
    ledger.getReportingHosts(id).length + ledger.getSlotsByVm(id).length + ledger.getHoldsByVm(id).length > 0;
  const prefix = input.trim().toLowerCase();
  const exactMatch = [input, prefix].find(isInLedger);
  if (exactMatch !== undefined || prefix === "") return exactMatch;
  const matchingIds = new Set<string>();
  for (const ids of [extraVmIds, ledger.getVmIds()])
    yield* forEachInTask(ids, (id) => id.toLowerCase().startsWith(prefix) && matchingIds.add(id));
  const matches = [...matchingIds];
  const fullMatch = matches.find((id) => id.toLowerCase() === prefix);
  if (fullMatch !== undefined || matches.length < 2) return fullMatch ?? matches[0];
  throw new ClientError(
    `VM ID prefix ${quoteValue(prefix)} is ambiguous: ${matches.length} VMs match it (${formatList(matches.sort(), 3)}); use a longer prefix`,
  );
}
