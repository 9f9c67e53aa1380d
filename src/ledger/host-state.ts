import type { Host } from "../domain/host.ts";
import { type Hold, isMove, isSameAttempt, mayStayInPlace, type Reservation } from "../domain/reservation.ts";
import { type Resources, ZERO_RESOURCES } from "../domain/resources.ts";
import { MINUTE } from "../util/time.ts";
import { type Candidate, createCandidate, toSmallInteger } from "./candidate.ts";
import { addHoldToUsage, computeHostUsage, type HostUsage } from "./host-usage.ts";
import type { HostContent, UsageOptions } from "./reservation-usage.ts";

/** The ledger's entry for a host name: its Hypervisor, if there is one, and the reservations that reference it. */
export interface HostState extends HostContent {
  /** A small integer that is unique among the ledger's Hypervisors, for indexing per-host arrays. */
  readonly index: number;
  /** Without `options`, the result is cached until the host or one of its reservations changes. */
  getUsage(now: number, options?: UsageOptions): HostUsage;
  /** Returns the candidate for a request without a slot or a hold on the host, or `undefined` without a Hypervisor. */
  getCandidate(now: number): Candidate | undefined;
}

/** The mutable `HostState`, for use by the ledger only. Each mutation invalidates the cached values that it affects. */
export class EditableHostState implements HostState {
  index = -1;
  private cachedCandidate: Candidate | undefined;
  /**
   * The range of whole minutes in which `cachedUsage` is valid. Unlike timestamps, these integers are stored unboxed.
   */
  private firstValidMinute = 1;
  private lastValidMinute = 0;
  private cachedUsage: HostUsage | undefined;
  host: Host | undefined;
  capacity: Resources = ZERO_RESOURCES;
  staleSince = Infinity;
  readonly name: string;
  readonly reservations: Map<string, Reservation>;
  readonly landedHolds: Set<string>;

  constructor(name: string, reservations = new Map<string, Reservation>(), landedHolds = new Set<string>()) {
    this.name = name;
    this.reservations = reservations;
    this.landedHolds = landedHolds;
  }

  clone(): EditableHostState {
    const { name, reservations, landedHolds } = this;
    const copies = { reservations: new Map(reservations), landedHolds: new Set(landedHolds) };
    return Object.assign(new EditableHostState(name), this, copies);
  }

  getUsage(now: number, options?: UsageOptions): HostUsage {
    if (options) return computeHostUsage(this, now, options);
    if (!this.isCacheValid(now)) this.setCachedUsage(computeHostUsage(this, now));
    return this.cachedUsage as HostUsage;
  }

  getCandidate(now: number): Candidate | undefined {
    if (!this.cachedCandidate || !this.isCacheValid(now)) {
      const usage = this.getUsage(now);
      this.cachedCandidate = this.host && createCandidate(this.host, usage);
    }
    return this.cachedCandidate;
  }

  setHost(host: Host | undefined, capacity: Resources): void {
    this.host = host;
    this.capacity = capacity;
    this.setCachedUsage(undefined);
  }

  setStale(staleSince: number): void {
    if (staleSince === this.staleSince) return;
    this.staleSince = staleSince;
    this.setCachedUsage(undefined);
  }

  /** Adds or updates a reservation that references this host, or removes it if `after` is `undefined`. */
  setReservation(name: string, after: Reservation | undefined): void {
    const before = this.reservations.get(name);
    const isSameHold = isSameAttempt(before, after);
    if (after) this.reservations.set(name, after);
    else this.reservations.delete(name);
    // A hold is set again when it is stored and when it gets its status. Neither update changes the usage.
    if (isSameHold && before?.end === after?.end) return;
    const baseUsage = before ? undefined : this.cachedUsage;
    if (!isSameHold) this.landedHolds.delete(name);
    if (after?.type === "hold") this.updateLandedState(after);
    this.setCachedUsage(baseUsage && after?.type === "hold" ? addHoldToUsage(baseUsage, after, this) : undefined);
  }

  /**
   * The hold of a new VM stays landed once the host has reported the VM, even if the VM is deleted before the hold. A
   * resize or rebuild lands only on a host that is not one of its `sourceHosts`.
   */
  updateLandedState(hold: Hold): void {
    const mayBeInPlace =
      mayStayInPlace(hold) && (hold.sourceHosts.length === 0 || hold.sourceHosts.includes(this.name));
    const isReported = hold.vm !== undefined && hold.targetHost === this.name && this.host?.vms.has(hold.vm);
    if (isReported && !mayBeInPlace) this.landedHolds.add(hold.name);
    else if (isMove(hold)) this.landedHolds.delete(hold.name);
  }

  private isCacheValid(now: number): boolean {
    const minute = Math.floor(now / MINUTE);
    if (minute >= this.firstValidMinute && minute <= this.lastValidMinute) return true;
    const usage = this.cachedUsage;
    return usage !== undefined && now >= usage.validFrom && now < usage.validUntil;
  }

  private setCachedUsage(usage: HostUsage | undefined): void {
    this.cachedUsage = usage;
    this.cachedCandidate = undefined;
    this.firstValidMinute = usage ? toSmallInteger(Math.ceil(usage.validFrom / MINUTE)) : 1;
    this.lastValidMinute = usage ? toSmallInteger(usage.validUntil / MINUTE) - 1 : 0;
  }
}
