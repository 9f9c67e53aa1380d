import { isDeepStrictEqual } from "node:util";
import type { Commitment, CommitmentSyncState } from "../domain/commitment.ts";
import { getChangedVms, type Host, isSameHost } from "../domain/host.ts";
import { applyHostFacts, type HostFacts } from "../domain/host-facts.ts";
import type { Slot } from "../domain/reservation.ts";
import { getHostNames, getVmIds, type Hold, hasEnded, type Reservation } from "../domain/reservation.ts";
import { type Resources, ZERO_RESOURCES } from "../domain/resources.ts";
import { ForkableMap } from "../util/collections/forkable-map.ts";
import { Multimap } from "../util/collections/multimap.ts";
import { EditableHostState, type HostState } from "./host-state.ts";
import { getUsableCapacity, type HostUsage } from "./host-usage.ts";
import {
  computeGroupPlacement,
  type GroupPlacement,
  groupHostsByZone,
  type HostsByZone,
  type RegionSummary,
  summarizeRegion,
} from "./region-summary.ts";
import { ReservationIndex } from "./reservation-index.ts";
import type { ReservationUsage, UsageOptions } from "./reservation-usage.ts";

export interface LedgerObserver {
  onHostChange?(name: string, before: Host | undefined, after: Host | undefined): void;
  onReservationChange(before: Reservation | undefined, after: Reservation | undefined): void;
  onCommitmentChange?(name: string): void;
}

const NO_FACTS: HostFacts = {};

/** The index of hosts, reservations and commitments. A change invalidates the affected hosts' usage, which is recomputed on read. */
export class Ledger extends ReservationIndex {
  readonly observers = new Set<LedgerObserver>();
  private readonly states: ForkableMap<EditableHostState>;
  /** Each `Host` in `states` is derived from its entries in `hypervisors` and `facts`. */
  private readonly hypervisors: ForkableMap<Host>;
  private readonly facts: ForkableMap<HostFacts>;
  private readonly commitments: ForkableMap<Commitment>;
  private currentCommitmentSyncState: CommitmentSyncState;
  /** The cells that Nova's requests have named, by zone. */
  private readonly cellsByZone: Multimap;
  private readonly hostsByVm: Multimap;
  private staleSince: number;
  private nextHostIndex: number;
  /** These three caches are filled lazily and replaced when a host changes. Forks share them until then. */
  private zoneCache: { value?: HostsByZone };
  private summaryCache: { value?: RegionSummary };
  private groupPlacementCache: WeakMap<readonly string[], GroupPlacement>;
  private readonly headroom: Resources;

  constructor(headroom: Resources = ZERO_RESOURCES, parent?: Ledger) {
    super(parent);
    this.headroom = headroom;
    this.states = parent?.states.fork() ?? new ForkableMap();
    this.hypervisors = parent?.hypervisors.fork() ?? new ForkableMap();
    this.facts = parent?.facts.fork() ?? new ForkableMap();
    this.commitments = parent?.commitments.fork() ?? new ForkableMap();
    this.currentCommitmentSyncState = parent?.currentCommitmentSyncState ?? "unlisted";
    this.cellsByZone = parent?.cellsByZone.fork() ?? new Multimap();
    this.hostsByVm = parent?.hostsByVm.fork() ?? new Multimap();
    this.staleSince = parent?.staleSince ?? Infinity;
    this.nextHostIndex = parent?.nextHostIndex ?? 0;
    this.zoneCache = parent?.zoneCache ?? {};
    this.summaryCache = parent?.summaryCache ?? {};
    this.groupPlacementCache = parent?.groupPlacementCache ?? new WeakMap();
  }

  /**
   * Returns an isolated copy, for simulations and for work that spans several time slices. Neither ledger sees the
   * other's later changes. A fork uses memory only for what changes in either, and needs no disposal.
   */
  fork(): Ledger {
    return new Ledger(this.headroom, this);
  }

  /** Adds or updates a Hypervisor, or removes it for `undefined`. An update without a relevant change has no effect. */
  setHost(name: string, hypervisor: Host | undefined): void {
    const before = this.getHypervisor(name);
    if (before && hypervisor ? isSameHost(before, hypervisor) : before === hypervisor) return;
    this.hypervisors.set(name, hypervisor);
    this.refreshHost(name);
  }

  /** Merges `update` into the host's facts. Omitted fields keep their values. */
  updateHostFacts(name: string, update: HostFacts): void {
    const currentFacts = this.getHostFacts(name);
    if (Object.entries(update).every(([key, fact]) => isDeepStrictEqual(currentFacts[key as keyof HostFacts], fact)))
      return;
    this.facts.set(name, { ...currentFacts, ...update });
    if (this.getHypervisor(name)) this.refreshHost(name);
  }

  /** Records a cell that a Nova request has named. Two cells per zone are enough for `hasSeveralCells`. */
  recordCell(zone: string | undefined, cell: string): void {
    if (this.cellsByZone.get(zone ?? "").length < 2) this.cellsByZone.set(zone ?? "", cell, true);
  }

  /** Adds or updates a reservation, or removes it if `after` is `undefined`. */
  setReservation(name: string, after: Reservation | undefined): void {
    const before = this.getReservation(name);
    if (before === after) return;
    this.updateIndexes(name, before, after);
    const hostNames = after ? getHostNames(after) : [];
    for (const host of hostNames) this.getEditableState(host).setReservation(name, after);
    for (const host of before ? getHostNames(before) : []) {
      if (hostNames.includes(host)) continue;
      const state = this.getEditableState(host);
      state.setReservation(name, undefined);
      this.deleteStateIfEmpty(state);
    }
    for (const observer of this.observers) observer.onReservationChange(before, after);
  }

  /** Adds or updates a Commitment, or removes it for `undefined`. Only its slots affect the usage of hosts. */
  setCommitment(name: string, commitment: Commitment | undefined): void {
    this.commitments.set(name, commitment);
    for (const observer of this.observers) observer.onCommitmentChange?.(name);
  }

  get commitmentSyncState(): CommitmentSyncState {
    return this.currentCommitmentSyncState;
  }

  setCommitmentSyncState(state: CommitmentSyncState): void {
    this.currentCommitmentSyncState = state;
    if (state !== "synced") return;
    for (const observer of this.observers)
      for (const name of this.getCommitmentNames()) observer.onCommitmentChange?.(name);
  }

  /** The names of all Commitments, and those in the slots' labels. Either can exist without the other. */
  getCommitmentNames(): string[] {
    return [...new Set([...this.commitments.values().map(({ name }) => name), ...this.getCommitmentLabels()])];
  }

  getCommitment(name: string): Commitment | undefined {
    return this.commitments.get(name);
  }

  /** Suspends hold expiry from `since` until a call with `undefined`, because a stale cache may miss a landed VM. */
  setStale(since: number | undefined): void {
    this.staleSince = since ?? Infinity;
    for (const reservation of this.getReservations())
      if (reservation.type === "hold") for (const host of getHostNames(reservation)) this.getEditableState(host);
  }

  get isStale(): boolean {
    return this.staleSince < Infinity;
  }

  /** One more than the highest `HostState.index`. */
  get hostIndexCount(): number {
    return this.nextHostIndex;
  }

  getHostState(name: string): HostState | undefined {
    return this.states.get(name);
  }

  getSlotsOnHost(name: string): Slot[] {
    const reservations = this.states.get(name)?.reservations.values();
    return reservations?.filter((reservation) => reservation.type !== "hold").toArray() ?? [];
  }

  /** Includes the hosts that have reservations but no Hypervisor. */
  getHostStates(): HostState[] {
    return this.states.values();
  }

  getHost(name: string | undefined): Host | undefined {
    return name === undefined ? undefined : this.states.get(name)?.host;
  }

  /** Returns the host without its `HostFacts`. */
  getHypervisor(name: string): Host | undefined {
    return this.hypervisors.get(name);
  }

  getHostFacts(name: string): HostFacts {
    return this.facts.get(name) ?? NO_FACTS;
  }

  get summary(): RegionSummary {
    this.summaryCache.value ??= summarizeRegion(this.getHostStates());
    return this.summaryCache.value;
  }

  hasSeveralCells(zone: string | undefined): boolean {
    return new Set([...this.cellsByZone.get(zone ?? ""), ...(this.summary.zones.get(zone)?.cells ?? [])]).size > 1;
  }

  /** Returns the hosts in `zone`, or all hosts. */
  getHosts(zone?: string): Host[] {
    return this.getHostNames(zone).map((name) => this.getHost(name) as Host);
  }

  /** Returns the names of the Hypervisors in `zone`, or of all Hypervisors. */
  getHostNames(zone?: string): readonly string[] {
    this.zoneCache.value ??= groupHostsByZone(this.getHostStates());
    return this.zoneCache.value.get(zone) ?? [];
  }

  /** Whether `zone` has a Hypervisor. For `undefined`, whether any Hypervisor exists. */
  hasZone(zone: string | undefined): boolean {
    return this.getHostNames(zone).length > 0;
  }

  /** Returns the hosts whose Hypervisors report `vm`. */
  getReportingHosts(vm: string): readonly string[] {
    return this.hostsByVm.get(vm);
  }

  /**
   * Yields every VM that a host, slot or hold references, with duplicates. Use a fork to iterate across time slices.
   */
  *getVmIds(): Generator<string> {
    for (const { host } of this.getHostStates()) yield* host?.vms.keys() ?? [];
    for (const reservation of this.getReservations())
      yield* reservation.type !== "hold" ? getVmIds(reservation) : reservation.vm ? [reservation.vm] : [];
  }

  getZoneNames(): string[] {
    return [...this.summary.zones.keys()].filter((zone) => zone !== undefined);
  }

  /** Returns the hosts that report `members`. The result is cached by array identity until a host's VMs change. */
  getGroupPlacement(members: readonly string[]): GroupPlacement {
    return this.groupPlacementCache.getOrInsertComputed(members, () =>
      computeGroupPlacement(members, (vm) => this.getReportingHosts(vm)),
    );
  }

  hasLanded({ name, targetHost = "" }: Hold): boolean {
    return this.states.get(targetHost)?.landedHolds.has(name) ?? false;
  }

  /** Whether `hold` has neither ended nor landed. */
  isWaiting(hold: Hold, now: number): boolean {
    return !hasEnded(hold, Math.min(now, this.staleSince)) && !this.hasLanded(hold);
  }

  /** An unknown host has zero capacity. */
  getHostUsage(name: string | undefined, now: number, options?: UsageOptions): HostUsage {
    return (this.states.get(name ?? "") ?? new EditableHostState(name ?? "")).getUsage(now, options);
  }

  /** Returns the usage of `reservation` on its target host. */
  getReservationUsage(reservation: Reservation, now: number): ReservationUsage | undefined {
    const { reservationUsages } = this.getHostUsage(getHostNames(reservation)[0], now);
    return reservationUsages.find((reservationUsage) => reservationUsage.reservation.name === reservation.name);
  }

  private refreshHost(name: string): void {
    const [before, hypervisor, facts] = [this.getHost(name), this.getHypervisor(name), this.facts.get(name)];
    const host = hypervisor && facts ? applyHostFacts(hypervisor, facts) : hypervisor;
    const state = this.getEditableState(name);
    state.setHost(host, host ? getUsableCapacity(host, this.headroom) : ZERO_RESOURCES);
    if (state.index < 0) state.index = this.nextHostIndex++;
    if (!before || !host || before.attributes.zone !== host.attributes.zone) this.zoneCache = {};
    if (before?.attributes !== host?.attributes || before?.service?.state !== host?.service?.state)
      this.summaryCache = {};
    const changedVms = getChangedVms(before, host);
    if (changedVms.length > 0) this.groupPlacementCache = new WeakMap();
    for (const vm of changedVms) {
      this.hostsByVm.set(vm, name, host?.vms.has(vm) ?? false);
      for (const hold of this.getHoldsByVm(vm)) if (hold.targetHost === name) state.updateLandedState(hold);
    }
    this.deleteStateIfEmpty(state);
    for (const observer of this.observers) observer.onHostChange?.(name, before, host);
  }

  /** Returns a host state that no fork shares, with its `staleSince` updated. */
  private getEditableState(name: string): EditableHostState {
    const state = this.states.getEditable(name, (shared) => shared?.clone() ?? new EditableHostState(name));
    state.setStale(this.staleSince);
    return state;
  }

  private deleteStateIfEmpty({ name, host, reservations }: HostState): void {
    if (!host && reservations.size === 0) this.states.set(name, undefined);
  }
}
