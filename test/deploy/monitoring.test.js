import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as yaml from "js-yaml";
import pino from "pino";
import { Registry } from "prom-client";
import t from "tap";
import { COMMITMENT_STATES } from "#berth/domain/commitment.ts";
import { RESERVATION_STATES } from "#berth/domain/reservation.ts";
import { MirrorHealth } from "#berth/mirror/health.ts";
import { startBerth, writeScratchFile } from "../support/process.js";
import { requirePrograms } from "../support/tools.js";
import { CHART_DIRECTORY, REPOSITORY_ROOT, runProgram } from "./helm.js";

const ALERTS_PATH = join(CHART_DIRECTORY, "files/alerts.yaml");
const rules = yaml.load(readFileSync(ALERTS_PATH, "utf8")).groups.flatMap((group) => group.rules);
const dashboard = JSON.parse(readFileSync(join(CHART_DIRECTORY, "files/dashboard.json"), "utf8"));
const queries = dashboard.panels.flatMap(({ targets }) => targets.map(({ expr }) => expr));
const alertsDocument = readFileSync(join(REPOSITORY_ROOT, "docs/alerts.md"), "utf8");

const getCaptures = (text, pattern) => [...text.matchAll(pattern)].map((match) => match[1]);

// Series use promtool's expanding notation, with one sample per minute. An array has one series per replica; a single
// series applies to both replicas.
const DURATION_MINUTES = 400;
const FORECAST_MINUTES = 26 * 60;
const buildConstantSeries = (value) => `${value}x${DURATION_MINUTES}`;
const RISING_SERIES = `0+1x${DURATION_MINUTES}`;
const buildStepSeries = (minute, before, after) => `${before}x${minute - 1} ${after}x${DURATION_MINUTES - minute}`;
const buildPulseSeries = (durationMinutes, value = 1) => `0x9 ${value}x${durationMinutes - 1} 0x${DURATION_MINUTES}`;
const buildEndingSeries = (minute, value) => `${value}x${minute - 1} stale`;
const HEALTHY_SERIES = {
  berth_leader: [buildConstantSeries(1), buildConstantSeries(0)],
  'berth_answers_total{outcome="placed"}': [RISING_SERIES, buildConstantSeries(0)],
};

/** Each case is the evaluation minute, the series that override `HEALTHY_SERIES`, and all alerts expected to fire. */
const ALERT_CASES = {
  "a healthy Berth": [DURATION_MINUTES, {}],
  "all replicas down": [15, { berth_leader: [buildEndingSeries(10, 1), buildEndingSeries(10, 0)] }, "BerthDown"],
  "never scraped": [5, { berth_leader: [] }, "BerthDown"],
  "one replica down": [45, { berth_leader: [buildConstantSeries(1), buildEndingSeries(10, 0)] }, "BerthNoSpareReplica"],
  "no leader": [15, { berth_leader: [buildStepSeries(10, 1, 0), buildConstantSeries(0)] }, "BerthNoLeader"],
  "a leader change": [11, { berth_leader: [buildStepSeries(10, 1, 0), buildStepSeries(12, 0, 1)] }],
  "no scheduling requests": [
    DURATION_MINUTES,
    { 'berth_answers_total{outcome="placed"}': buildConstantSeries(7) },
    "BerthNotCalled",
  ],
  "one wrong token": [
    12,
    { 'berth_bypasses_total{cause="unauthorized"}': [buildConstantSeries(0), buildStepSeries(10, 0, 1)] },
    'BerthBypassed{cause="unauthorized"}',
  ],
  "bare metal": [30, { 'berth_bypasses_total{cause="bare_metal"}': RISING_SERIES }],
  "one stale replica": [5, { berth_view_age_seconds: [buildConstantSeries(0), "0+60x10"] }, "BerthViewStale"],
  "a short outage": [11, { berth_view_age_seconds: buildPulseSeries(2, 70) }],
  "an unreachable leader": [
    30,
    { 'berth_forwards_total{result="failed"}': [buildConstantSeries(0), RISING_SERIES] },
    "BerthForwardsFailing",
  ],
  "a leader that crashed": [30, { 'berth_forwards_total{result="failed"}': buildStepSeries(10, 0, 5) }],
  "an unpersisted response": [
    12,
    { berth_answers_from_memory_total: [buildConstantSeries(0), buildStepSeries(10, 0, 1)] },
    "BerthAnswersFromMemory",
  ],
  "a stale mirror": [10, { berth_mirror_age_seconds: ["0+60x10", buildConstantSeries(0)] }, "BerthMirrorBehind"],
  "a mirrored host that is behind": [
    10,
    { 'berth_mirror_hosts{state="behind"}': buildConstantSeries(1) },
    "BerthMirrorBehind",
  ],
  "a host with an invalid name": [
    20,
    { 'berth_mirror_hosts{state="unfit"}': buildConstantSeries(1) },
    "BerthHostsNotMirrored",
  ],
  "mirrored hosts": [
    20,
    { 'berth_mirror_hosts{state="current"}': buildConstantSeries(9), berth_mirror_age_seconds: buildConstantSeries(5) },
  ],
  "unstored holds": [
    16,
    { berth_holds_unstored: [buildPulseSeries(8), buildConstantSeries(0)] },
    "BerthHoldsNotStored",
  ],
  "holds being written": [11, { berth_holds_unstored: buildPulseSeries(2) }],
  "holds expire": [30, { 'berth_holds_ended_total{outcome="expired"}': RISING_SERIES }, "BerthHoldsNotLanding"],
  "one hold expires, and others land": [
    30,
    {
      'berth_holds_ended_total{outcome="expired"}': [buildStepSeries(10, 0, 1), buildConstantSeries(0)],
      'berth_holds_ended_total{outcome="landed"}': RISING_SERIES,
    },
  ],
  "an old hold": [40, { berth_oldest_hold_age_seconds: "0+60x40" }, "BerthHoldStuck"],
  "a recent hold on both replicas": [40, { berth_oldest_hold_age_seconds: buildConstantSeries(1000) }],
  "reservations in each state": [
    20,
    Object.fromEntries(
      RESERVATION_STATES.map((state) => [
        `berth_reservations{state="${state}",type="committed"}`,
        buildConstantSeries(1),
      ]),
    ),
    ...["unplaced", "not_ready", "unbacked", "invalid"].map(
      (state) => `BerthReservationsNotReady{state="${state}",type="committed"}`,
    ),
  ],
  "a slot that moves": [14, { 'berth_reservations{state="not_ready",type="committed"}': buildPulseSeries(5) }],
  "an oversubscribed host": [20, { berth_hosts_oversubscribed: buildConstantSeries(1) }, "BerthHostsOversubscribed"],
  "a host under repair": [14, { berth_hosts_oversubscribed: buildPulseSeries(5) }],
  "slots on hosts that Nova does not offer": [
    30,
    { 'berth_slot_not_offered_total{type="failover"}': RISING_SERIES },
    'BerthSlotsNotOffered{type="failover"}',
  ],
  "unprotected VMs": [
    20,
    { 'berth_vms_unprotected{reason="no-room"}': [buildConstantSeries(2)] },
    'BerthVMsUnprotected{reason="no-room"}',
  ],
  "an idle planner": [
    20,
    { berth_failover_planner_idle: [buildConstantSeries(1), buildConstantSeries(0)] },
    "BerthPlannerIdle",
  ],
  "an unreadable object": [20, { berth_objects_unreadable: buildConstantSeries(1) }, "BerthObjectsUnreadable"],
  "reconcile errors and conflicts": [
    30,
    {
      'berth_reconciles_total{kind="slot",result="error"}': RISING_SERIES,
      'berth_reconciles_total{kind="holds",result="conflict"}': RISING_SERIES,
    },
    'BerthReconcileFailing{kind="slot"}',
  ],
  "Placement fails": [
    30,
    {
      'berth_openstack_calls_total{result="error",service="placement"}': RISING_SERIES,
      'berth_openstack_calls_total{result="ok",service="compute"}': RISING_SERIES,
    },
    'BerthOpenStackFailing{service="placement"}',
  ],
  "a filter throws": [
    12,
    { 'berth_rejections_total{filter="error"}': buildStepSeries(10, 0, 1) },
    "BerthFilterFailing",
  ],
  "an account without the admin role": [
    1,
    { berth_openstack_account_refused: buildConstantSeries(1) },
    "BerthAccountRefused",
  ],
  "KVM hosts of an unknown zone": [
    12,
    { berth_unknown_zone_hosts_total: buildStepSeries(10, 0, 3) },
    "BerthUnknownZone",
  ],
  "a host that is down with VMs": [5, { berth_hosts_down: buildConstantSeries(1) }, "BerthHostDown"],
  "commitments in each state": [
    20,
    Object.fromEntries(
      COMMITMENT_STATES.map((state) => [`berth_commitments{state="${state}"}`, buildConstantSeries(1)]),
    ),
    'BerthCommitmentsNotBooked{state="pending"}',
    'BerthCommitmentsNotBooked{state="degraded"}',
  ],
  // Each series loses 1 per minute, which is 20,160 in 14 days.
  "zones that fill within 14 days, and later": [
    FORECAST_MINUTES,
    {
      berth_leader: [`1x${FORECAST_MINUTES}`, `0x${FORECAST_MINUTES}`],
      'berth_answers_total{outcome="placed"}': `0+1x${FORECAST_MINUTES}`,
      'berth_memory_bytes{use="free",zone="a"}': `21000-1x${FORECAST_MINUTES}`,
      'berth_memory_bytes{use="free",zone="b"}': `23000-1x${FORECAST_MINUTES}`,
      'berth_cpu_cores{use="free",zone="b"}': `21000-1x${FORECAST_MINUTES}`,
      'berth_cpu_cores{use="hold",zone="a"}': `2000-1x${FORECAST_MINUTES}`,
    },
    'BerthZoneFillingUp{resource="memory",zone="a"}',
    'BerthZoneFillingUp{resource="cpu",zone="b"}',
  ],
  "a trend of only hours": [DURATION_MINUTES, { 'berth_memory_bytes{use="free",zone="a"}': "1000-1x400" }],
  "a filter rejects": [12, { 'berth_rejections_total{filter="zone"}': RISING_SERIES }],
};

/** Splits `name{labels}` into `[name, labels]`. */
const parseSeriesName = (series) => /^(\w+)\{?(.*?)}?$/.exec(series).slice(1);
const formatSeriesName = (name, ...labels) => `${name}{${labels.filter(Boolean).join()}}`;

function buildRuleTest([name, [minute, overrides, ...expectedAlerts]]) {
  const inputSeries = Object.entries({ ...HEALTHY_SERIES, ...overrides }).flatMap(([series, seriesValues]) =>
    (Array.isArray(seriesValues) ? seriesValues : [seriesValues, seriesValues]).map((values, replica) => ({
      series: formatSeriesName(...parseSeriesName(series), 'job="berth"', `instance="${replica}"`),
      values,
    })),
  );
  const samples = expectedAlerts.map(parseSeriesName).map(([alert, labels]) => ({
    labels: formatSeriesName("", `alertname="${alert}"`, labels),
    value: 1,
  }));
  // A count of 1 verifies that the alert is deduplicated across the two replicas.
  const expr = 'count without (alertstate, severity, job, instance) (ALERTS{alertstate="firing"})';
  return {
    name,
    interval: "1m",
    input_series: inputSeries,
    promql_expr_test: [{ expr, eval_time: `${minute}m`, exp_samples: samples }],
  };
}

const runPromtool = (verb, content) => runProgram("promtool", [verb, "rules", writeScratchFile(content)]);

t.test(
  "promtool accepts the alert rules and dashboard queries, and the rule tests pass",
  requirePrograms("promtool"),
  async (t) => {
    t.match(await runProgram("promtool", ["check", "rules", ALERTS_PATH]), `SUCCESS: ${rules.length} rules`);

    const dashboardRules = queries.map((query, index) => ({
      record: `panel${index}`,
      expr: query.replace(/\$__\w+/g, "5m"),
    }));
    t.match(
      await runPromtool("check", { groups: [{ name: "dashboard", rules: dashboardRules }] }),
      "SUCCESS",
      "the dashboard",
    );

    const multiClusterTest = {
      name: "alerts are evaluated per cluster, and deduplicated across its replicas",
      interval: "1m",
      input_series: [
        { series: 'berth_leader{cluster="east"}', values: buildEndingSeries(10, 1) },
        { series: 'berth_leader{cluster="west"}', values: buildConstantSeries(1) },
        ...[0, 1].map((instance) => ({
          series: `berth_hosts_oversubscribed{cluster="west",instance="${instance}"}`,
          values: buildConstantSeries(3),
        })),
      ],
      alert_rule_test: [
        ["BerthDown", "east", "critical"],
        ["BerthHostsOversubscribed", "west", "warning"],
      ].map(([alertname, cluster, severity]) => {
        const { summary, runbook } = rules.find(({ alert }) => alert === alertname).annotations;
        const annotations = { summary: summary.replace("{{ $value }}", "3"), runbook };
        return {
          alertname,
          eval_time: "20m",
          exp_alerts: [{ exp_labels: { cluster, severity }, exp_annotations: annotations }],
        };
      }),
    };
    const tests = [...Object.entries(ALERT_CASES).map(buildRuleTest), multiClusterTest];
    t.match(
      await runPromtool("test", { rule_files: [ALERTS_PATH], evaluation_interval: "1m", tests }),
      "SUCCESS",
      "the alerts",
    );
  },
);

t.test("each alert has a case that fires it, and a runbook entry", async (t) => {
  const names = rules.map(({ alert }) => alert);
  const coveredAlerts = Object.values(ALERT_CASES).flatMap(([, , ...expectedAlerts]) =>
    expectedAlerts.map((alert) => parseSeriesName(alert)[0]),
  );
  t.strictSame([...new Set(coveredAlerts)].sort(), names.toSorted());
  t.strictSame(getCaptures(alertsDocument, /^### (\w+)\n\n\S/gm), names);
  for (const { alert, annotations } of rules) t.equal(annotations.runbook, `docs/alerts.md#${alert.toLowerCase()}`);
});

t.test("the alerts, the dashboard and the docs name the metrics of a running Berth", async (t) => {
  const berth = await startBerth(["demo"]);
  t.teardown(() => berth.stop());
  // The demo does not run the mirror, so its metrics are registered separately.
  const mirrorRegistry = new Registry();
  new MirrorHealth(mirrorRegistry, pino({ enabled: false }));
  const text = `${(await berth.sendRequest("/metrics")).text}\n${await mirrorRegistry.metrics()}`;
  const exportedNames = getCaptures(text, /^# TYPE (\w+)/gm);
  const queryableNames = new Set([...exportedNames, ...getCaptures(text, /^(\w+_bucket)\{/gm)]);
  for (const query of [...rules.map(({ expr }) => expr), ...queries]) {
    const names = getCaptures(query, /\b(berth_\w+)/g);
    t.ok(names.length > 0 && names.every((name) => queryableNames.has(name)), query);
  }
  const applicationNames = exportedNames.filter((name) => !/^berth_(process|nodejs)_/.test(name));
  t.strictSame(getCaptures(alertsDocument, /^\| `(berth_\w+)` +\|/gm).sort(), applicationNames.sort());
});
