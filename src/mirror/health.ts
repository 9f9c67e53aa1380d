import type { Logger } from "pino";
import { Gauge, type Registry } from "prom-client";
import { getErrorMessage } from "../util/errors.ts";
import { createRateLimiter } from "../util/rate-limit.ts";
import { MINUTE, SECOND } from "../util/time.ts";
import { MIRROR_STATES, type MirrorResult } from "./leader-session.ts";

/** A host is often behind for a pass or two, as after a leader change, so it is logged only after this time. */
const BEHIND_GRACE_PERIOD_MS = 20 * SECOND;
const LOG_INTERVAL_MS = MINUTE;
const MAX_LOGGED_HOSTS = 5;

const LOG_MESSAGES = {
  behind: "mirrored hosts are behind",
  unfit: "hosts cannot be mirrored",
};

/** Reports the mirror's health in the log and in two gauges. All timestamps are on the monotonic clock. */
export class MirrorHealth {
  /** `leaderSince` and `fetchedAt` are undefined while this replica is not the leader. */
  private leaderSince: number | undefined;
  private fetchedAt: number | undefined;
  /** By host, since when its state has been "behind" or "unfit". */
  private unhealthySince = new Map<string, number>();
  private readonly mayLog = createRateLimiter(LOG_INTERVAL_MS);
  private readonly hostsGauge: Gauge<"state">;
  private readonly log: Logger;

  constructor(registry: Registry, log: Logger) {
    this.log = log;
    const ageGauge: Gauge = new Gauge({
      name: "berth_mirror_age_seconds",
      help: "Age of the oldest reading of OpenStack behind the mirrored Hypervisors; 0 on a replica that does not lead.",
      registers: [registry],
      collect: () => ageGauge.set(this.fetchedAt === undefined ? 0 : (performance.now() - this.fetchedAt) / SECOND),
    });
    this.hostsGauge = new Gauge({
      name: "berth_mirror_hosts",
      help: "KVM hosts by what the leader's last pass made of them.",
      labelNames: ["state"],
      registers: [registry],
    });
  }

  setLeader(isLeader: boolean): void {
    this.leaderSince = isLeader ? (this.leaderSince ?? performance.now()) : undefined;
    this.fetchedAt = isLeader ? (this.fetchedAt ?? this.leaderSince) : undefined;
    if (!isLeader) this.hostsGauge.reset();
  }

  recordFailure(error: unknown): void {
    const cause = getErrorMessage(error);
    // Messages that differ only in a UUID share one rate limit.
    this.logWarning(cause.replace(/[0-9a-f-]{32,}/g, ""), { cause }, "mirroring hosts failed");
  }

  /** `fetchedAt` is the fetch time of the oldest OpenStack data that the pass used. */
  recordPass(resultsByHost: ReadonlyMap<string, MirrorResult>, fetchedAt: number): void {
    const now = performance.now();
    this.fetchedAt = this.leaderSince && Math.max(this.leaderSince, fetchedAt);
    const counts = { current: 0, behind: 0, unfit: 0, foreign: 0 };
    const examples = { behind: [] as string[], unfit: [] as string[] };
    const unhealthySince = new Map<string, number>();
    for (const [host, { state, reason }] of resultsByHost) {
      counts[state]++;
      if (state !== "behind" && state !== "unfit") continue;
      const since = this.unhealthySince.get(host) ?? now;
      unhealthySince.set(host, since);
      const shouldLog = state === "unfit" || now - since >= BEHIND_GRACE_PERIOD_MS;
      if (shouldLog && examples[state].length < MAX_LOGGED_HOSTS) examples[state].push(`${host}: ${reason}`);
    }
    this.unhealthySince = unhealthySince;
    for (const state of MIRROR_STATES) this.hostsGauge.set({ state }, counts[state]);
    for (const state of ["behind", "unfit"] as const)
      if (examples[state].length > 0)
        this.logWarning(state, { hosts: counts[state], examples: examples[state] }, LOG_MESSAGES[state]);
  }

  private logWarning(rateLimitKey: string, fields: object, message: string): void {
    if (this.mayLog(rateLimitKey)) this.log.warn(fields, message);
  }
}
