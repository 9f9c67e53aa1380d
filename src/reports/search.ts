// Substring search over the names of hosts, VMs, reservations, projects and commitments.

import type { SearchReport } from "../api/job-schemas.ts";
import type { ServerCache } from "../domain/openstack-cache.ts";
import type { Reservation } from "../domain/reservation.ts";
import type { History } from "../history/history.ts";
import { locateVm } from "../ledger/locate-vm.ts";
import { getReservationState } from "../ledger/reservation-state.ts";
import type { SchedulingContext } from "../ledger/scheduling-context.ts";
import { forEachInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { ClientError } from "../util/errors.ts";
import { compareNatural } from "../util/text-format.ts";

type SearchMatch = SearchReport["matches"][number];

const MAX_MATCHES_PER_KIND = 10;

interface SearchSource {
  readonly kind: SearchMatch["kind"];
  readonly getNameLists: () => Iterable<string>[];
  readonly describeMatch: (name: string) => string;
}

function createSearchSources(
  { ledger, now }: SchedulingContext,
  history: History,
  servers: ServerCache | undefined,
): SearchSource[] {
  return [
    {
      kind: "host",
      getNameLists: () => [ledger.getHostStates().map(({ name }) => name)],
      describeMatch: (name) => `in ${ledger.getHost(name)?.attributes.zone ?? "no zone"}`,
    },
    {
      kind: "commitment",
      getNameLists: () => [ledger.getCommitmentNames()],
      describeMatch: (name) =>
        `of project ${ledger.getFirstSlotOfCommitment(name)?.project ?? ledger.getCommitment(name)?.spec?.project}`,
    },
    {
      kind: "project",
      getNameLists: () => [ledger.getProjects(), servers?.getProjects() ?? [], history.getProjects()],
      describeMatch: (name) => `with ${ledger.getResourceGroupsByProject(name).length > 0 ? "" : "no "}slots`,
    },
    {
      kind: "vm",
      getNameLists: () => [ledger.getVmIds(), history.getVmIds()],
      describeMatch: (name) => `on ${locateVm(ledger, name, servers?.getServer(name)?.host) ?? "no host"}`,
    },
    {
      kind: "reservation",
      getNameLists: () => [ledger.getReservations().map(({ name }) => name)],
      describeMatch: (name) => {
        const reservation = ledger.getReservation(name) as Reservation;
        return `${reservation.type}, ${getReservationState(reservation, ledger, now)}${reservation.targetHost ? `, on ${reservation.targetHost}` : ""}`;
      },
    },
  ];
}

/** Exact matches come first. Within each kind, prefix matches come before other substring matches. */
export function* searchNames(
  input: string,
  context: SchedulingContext,
  history: History,
  servers: ServerCache | undefined,
): Task<SearchReport> {
  const query = input.trim().toLowerCase();
  if (query === "") throw new ClientError("q is empty: specify a name or an ID, or a substring of one");
  const getMatchIndex = (name: string): number => name.toLowerCase().indexOf(query);
  const getRank = (name: string): number => (getMatchIndex(name) > 0 ? 2 : name.length > query.length ? 1 : 0);
  const compareMatches = (a: string, b: string): number => getRank(a) - getRank(b) || compareNatural(a, b);
  const matches: SearchMatch[] = [];
  let hasMore = false;
  for (const { kind, getNameLists, describeMatch } of createSearchSources(context, history, servers)) {
    // A single character matches nearly every VM, so keep only the top matches instead of sorting all of them.
    let topNames: string[] = [];
    for (const names of getNameLists())
      yield* forEachInTask(names, (name) => {
        if (getMatchIndex(name) < 0 || topNames.includes(name)) return;
        const lastName = topNames[MAX_MATCHES_PER_KIND - 1];
        hasMore ||= lastName !== undefined;
        if (lastName === undefined || compareMatches(name, lastName) < 0)
          topNames = [...topNames, name].sort(compareMatches).slice(0, MAX_MATCHES_PER_KIND);
      });
    matches.push(...topNames.map((name) => ({ kind, name, exact: getRank(name) === 0, about: describeMatch(name) })));
  }
  return { matches: matches.sort((a, b) => Number(b.exact) - Number(a.exact)), hasMore };
}
