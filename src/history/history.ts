import { LRUCache } from "lru-cache";
import type { DecisionList, DecisionRecord, HostVerdict } from "../api/schemas.ts";
import type { Candidate } from "../ledger/candidate.ts";
import { MAX_RECORDED_NAMES, serializeRequest } from "../nova/serialize-request.ts";
import type { Decision } from "../scheduler/decision.ts";
import { selectTopIndexes } from "../scheduler/rank.ts";
import { listRejections } from "../scheduler/rejections.ts";
import { mapInTask, type Task } from "../util/async/cooperative-tasks.ts";
import { buildAcceptedVerdict, buildUnmanagedVerdict, summarizeDecision } from "./explanation.ts";

const MAX_RECORDED_VERDICTS = 3;
/** The estimated memory of an entry, in addition to its JSON. */
const ENTRY_OVERHEAD_BYTES = 300;
/** Dry runs have a separate cache with this fraction of the memory, so that a load test cannot evict real decisions. */
const DRY_RUN_FRACTION = 1 / 8;

/** A record whose JSON is longer is stored without its `request`. */
const MAX_RECORD_LENGTH = 32 * 1024;

export const MAX_REFUSALS = 1000;
/** A decision's ID is its time in milliseconds times this, plus an offset that distinguishes simultaneous decisions. */
const IDS_PER_MILLISECOND = 1000;

/** A record as JSON, which has a known size and retains no other objects, with the fields that queries filter by. */
export interface HistoryEntry extends Pick<DecisionRecord, "id" | "vm" | "project" | "intent" | "outcome"> {
  readonly hosts: readonly string[];
  readonly json: string;
}

type HistoryFilter = Partial<
  Pick<DecisionRecord, "vm" | "project" | "intent" | "outcome"> & { host: string; since: number; id: number }
>;

function getOutcome({ accepted, unmanagedHosts }: Decision): DecisionRecord["outcome"] {
  if (accepted.length > 0) return "placed";
  return unmanagedHosts.length > 0 ? "foreign" : "refused";
}

function getTopVerdicts(decision: Decision, heldHosts: readonly Candidate[]): HostVerdict[] {
  if (decision.accepted.length > 0)
    return [
      ...new Set([
        ...heldHosts.map((candidate) => decision.accepted.indexOf(candidate)),
        ...selectTopIndexes(decision.scores, MAX_RECORDED_VERDICTS),
      ]),
    ]
      .slice(0, MAX_RECORDED_VERDICTS)
      .map((index) => buildAcceptedVerdict(index, decision));
  return decision.unmanagedHosts.length > 0
    ? decision.unmanagedHosts.slice(0, MAX_RECORDED_VERDICTS).map(buildUnmanagedVerdict)
    : [...listRejections(decision, MAX_RECORDED_VERDICTS)];
}

/**
 * Returns the hosts that Nova offered for a refused request, because Nova's own filters may have removed the suitable
 * ones. Returns undefined for any other request, and for more than `MAX_RECORDED_NAMES` hosts.
 */
function getRefusedHostNames({
  accepted,
  unmanagedHosts,
  filterResults,
  droppedHosts,
}: Decision): string[] | undefined {
  const hostCount = filterResults.reduce((total, { rejected }) => total + rejected.length, droppedHosts.length);
  if (accepted.length + unmanagedHosts.length > 0 || hostCount > MAX_RECORDED_NAMES) return undefined;
  return [
    ...filterResults.flatMap(({ rejected }) => rejected.map(({ name }) => name)),
    ...droppedHosts.map(({ name }) => name),
  ];
}

export function createHistoryEntry(record: DecisionRecord, json = JSON.stringify(record)): HistoryEntry {
  const { id, vm, project, intent, outcome } = record;
  return { id, vm, project, intent, outcome, hosts: record.hosts.map(({ host }) => host), json };
}

/** Immutable records of recent decisions, bounded by `maxBytes`. */
export class History {
  private readonly decisions: LRUCache<number, HistoryEntry>;
  private readonly dryRuns: LRUCache<number, HistoryEntry>;
  /** Refusals are retained longer than other decisions, because they are often investigated a day later. */
  readonly refusals = new LRUCache<number, HistoryEntry>({ max: MAX_REFUSALS });
  /** Called for each refusal that is not a dry run. */
  onRefusal: ((entry: HistoryEntry) => void) | undefined;
  private lastId = 0;

  constructor(maxBytes: number) {
    const createCache = (fraction: number): LRUCache<number, HistoryEntry> =>
      new LRUCache({
        maxSize: Math.ceil(maxBytes * fraction) || 1,
        sizeCalculation: ({ json }) => Buffer.byteLength(json) + ENTRY_OVERHEAD_BYTES,
      });
    this.decisions = createCache(1 - DRY_RUN_FRACTION);
    this.dryRuns = createCache(DRY_RUN_FRACTION);
  }

  /** `heldHosts` are the hosts at the head of the response. */
  createRecord(
    decision: Decision,
    heldHosts: readonly Candidate[],
    now: number,
    effectFields: Pick<DecisionRecord, "dryRun" | "holds" | "slotNotOffered">,
  ): DecisionRecord {
    this.lastId = Math.max(this.lastId + 1, Math.floor((now + Math.random()) * IDS_PER_MILLISECOND));
    const header = {
      id: this.lastId,
      time: new Date(now).toISOString(),
      vm: decision.request.vm,
      outcome: getOutcome(decision),
    };
    const request = serializeRequest(decision.request, getRefusedHostNames(decision));
    return Object.assign(header, effectFields, summarizeDecision(decision, getTopVerdicts(decision, heldHosts)), {
      request,
    });
  }

  addRecord(record: DecisionRecord): void {
    const fullEntry = createHistoryEntry(record);
    const entry =
      fullEntry.json.length > MAX_RECORD_LENGTH ? createHistoryEntry({ ...record, request: undefined }) : fullEntry;
    (record.dryRun ? this.dryRuns : this.decisions).set(entry.id, entry);
    if (record.dryRun || record.outcome !== "refused") return;
    this.refusals.set(entry.id, entry);
    this.onRefusal?.(entry);
  }

  /** Returns the VM ID of every entry. The result may contain duplicates. */
  getVmIds(): string[] {
    return [this.decisions, this.dryRuns, this.refusals].flatMap((cache) => Array.from(cache.values(), ({ vm }) => vm));
  }

  getProjects(): string[] {
    return [this.decisions, this.refusals].flatMap((cache) =>
      [...cache.values()].flatMap(({ project }) => project ?? []),
    );
  }

  /** Sorts newest first. With a `vm` filter, dry runs come last, so that `limit` does not cut off the real decisions. */
  *findDecisions({ vm, project, intent, outcome, host, since, id }: HistoryFilter, limit: number): Task<DecisionList> {
    const matchesFilter = (entry: HistoryEntry): boolean =>
      (!vm || entry.vm === vm) &&
      (!project || entry.project === project) &&
      (!intent || entry.intent === intent) &&
      (!outcome || entry.outcome === outcome) &&
      (!host || entry.hosts.includes(host.toLowerCase())) &&
      (since === undefined || entry.id >= since * IDS_PER_MILLISECOND) &&
      (id === undefined || entry.id === id);
    const matchesById = new Map<number, HistoryEntry>();
    for (const cache of [this.decisions, this.dryRuns, this.refusals]) {
      // `refusals` includes entries loaded from the archive and is not ordered by time, so it is scanned completely.
      const maxCount = cache === this.refusals ? Infinity : matchesById.size + limit;
      for (const entry of cache.values())
        if (matchesFilter(entry) && matchesById.set(entry.id, entry).size >= maxCount) break;
      yield;
    }
    const getRank = (entry: HistoryEntry): number => Number(Boolean(vm) && this.dryRuns.has(entry.id));
    const entries = [...matchesById.values()].sort((a, b) => getRank(a) - getRank(b) || b.id - a.id).slice(0, limit);
    return { decisions: yield* mapInTask(entries, ({ json }) => JSON.parse(json) as DecisionRecord) };
  }
}
