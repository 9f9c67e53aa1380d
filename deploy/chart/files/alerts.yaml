# A Prometheus rule file. docs/alerts.md says what to do about each alert.
# What all replicas see alike is joined with max, and what each counts for itself with sum.
groups:
  - name: berth
    rules:
      - alert: BerthDown
        # The first half finds one Berth gone among several, and the second one that was never scraped.
        expr: |
          (
            group by (cluster, namespace, job) (last_over_time(berth_leader[1d]))
            unless group by (cluster, namespace, job) (berth_leader)
          )
          or on () absent(berth_leader)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of Berth answers, so Nova bypasses every reservation.
          runbook: docs/alerts.md#berthdown

      - alert: BerthNoSpareReplica
        expr: count by (cluster, namespace, job) (berth_leader) < 2
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Berth has only one replica.
          runbook: docs/alerts.md#berthnosparereplica

      - alert: BerthNoLeader
        expr: max by (cluster, namespace, job) (berth_leader) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of Berth leads, so nothing is reconciled.
          runbook: docs/alerts.md#berthnoleader

      - alert: BerthNotCalled
        expr: sum by (cluster, namespace, job) (increase(berth_answers_total[1h])) == 0
        for: 5h
        labels: { severity: warning }
        annotations:
          summary: Berth has decided nothing for hours. Nova may be unable to reach it.
          runbook: docs/alerts.md#berthnotcalled

      - alert: BerthBypassed
        expr: sum by (cluster, namespace, job, cause) (increase(berth_bypasses_total{cause!="bare_metal"}[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Nova got no usable answer ({{ $labels.cause }}), and bypassed every reservation.
          runbook: docs/alerts.md#berthbypassed

      - alert: BerthViewStale
        expr: max by (cluster, namespace, job) (berth_view_age_seconds) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A replica's view is {{ $value | humanizeDuration }} behind the cluster.
          runbook: docs/alerts.md#berthviewstale

      - alert: BerthForwardsFailing
        expr: sum by (cluster, namespace, job) (increase(berth_forwards_total{result="failed"}[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Replicas cannot reach their leader, so answers are slower.
          runbook: docs/alerts.md#berthforwardsfailing

      - alert: BerthAnswersFromMemory
        expr: sum by (cluster, namespace, job) (increase(berth_answers_from_memory_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: No replica could store a hold in time, so room may have been given twice.
          runbook: docs/alerts.md#berthanswersfrommemory

      - alert: BerthHoldsNotStored
        expr: sum by (cluster, namespace, job) (berth_holds_unstored) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} holds are only in memory, and a restart would lose them."
          runbook: docs/alerts.md#berthholdsnotstored

      - alert: BerthHoldsNotLanding
        expr: sum by (cluster, namespace, job) (increase(berth_holds_ended_total{outcome="expired"}[30m])) > 3
        labels: { severity: warning }
        annotations:
          summary: Holds expire without their VMs being seen to arrive.
          runbook: docs/alerts.md#berthholdsnotlanding

      - alert: BerthHoldStuck
        expr: max by (cluster, namespace, job) (berth_oldest_hold_age_seconds) > 1800
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A hold has waited for its VM for {{ $value | humanizeDuration }}.
          runbook: docs/alerts.md#berthholdstuck

      - alert: BerthReservationsNotReady
        expr: |
          max by (cluster, namespace, job, type, state) (
            berth_reservations{state=~"unplaced|not_ready|unbacked|invalid"}
          ) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} {{ $labels.type }} reservations are {{ $labels.state }}."
          runbook: docs/alerts.md#berthreservationsnotready

      - alert: BerthHostsOversubscribed
        expr: max by (cluster, namespace, job) (berth_hosts_oversubscribed) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} hosts have promised more room than they have."
          runbook: docs/alerts.md#berthhostsoversubscribed

      - alert: BerthSlotsNotOffered
        expr: sum by (cluster, namespace, job, type) (increase(berth_slot_not_offered_total[1h])) > 3
        labels: { severity: warning }
        annotations:
          summary: Nova does not offer the hosts of {{ $labels.type }} slots to their owners.
          runbook: docs/alerts.md#berthslotsnotoffered

      - alert: BerthVMsUnprotected
        expr: max by (cluster, namespace, job, reason) (berth_vms_unprotected) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} VMs might not come back after a host failure ({{ $labels.reason }})."
          runbook: docs/alerts.md#berthvmsunprotected

      - alert: BerthPlannerIdle
        expr: max by (cluster, namespace, job) (berth_failover_planner_idle) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Flavors are to be protected, but the failover planner has no plan.
          runbook: docs/alerts.md#berthplanneridle

      - alert: BerthObjectsUnreadable
        expr: max by (cluster, namespace, job) (berth_objects_unreadable) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} Hypervisors or Reservations cannot be read."
          runbook: docs/alerts.md#berthobjectsunreadable

      - alert: BerthReconcileFailing
        expr: sum by (cluster, namespace, job, kind) (increase(berth_reconciles_total{result="error"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The reconciler keeps failing ({{ $labels.kind }}).
          runbook: docs/alerts.md#berthreconcilefailing

      - alert: BerthOpenStackFailing
        expr: sum by (cluster, namespace, job, service) (increase(berth_openstack_calls_total{result="error"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Calls to OpenStack's {{ $labels.service }} service keep failing.
          runbook: docs/alerts.md#berthopenstackfailing

      - alert: BerthMirrorBehind
        expr: |
          max by (cluster, namespace, job) (berth_mirror_age_seconds) > 120
          or max by (cluster, namespace, job) (berth_mirror_hosts{state="behind"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The Hypervisors that Berth mirrors from OpenStack are out of date.
          runbook: docs/alerts.md#berthmirrorbehind

      - alert: BerthHostsNotMirrored
        expr: max by (cluster, namespace, job) (berth_mirror_hosts{state="unfit"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} KVM hosts have a name or zone that Kubernetes does not take."
          runbook: docs/alerts.md#berthhostsnotmirrored

      - alert: BerthFilterFailing
        expr: sum by (cluster, namespace, job) (increase(berth_rejections_total{filter="error"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Berth rejected hosts because judging them failed.
          runbook: docs/alerts.md#berthfilterfailing

      - alert: BerthAccountRefused
        expr: max by (cluster, namespace, job) (berth_openstack_account_refused) > 0
        labels: { severity: critical }
        annotations:
          summary: Nova does not let Berth's account list all projects' servers, so Berth uses it for nothing.
          runbook: docs/alerts.md#berthaccountrefused

      - alert: BerthUnknownZone
        expr: sum by (cluster, namespace, job) (increase(berth_unknown_zone_hosts_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Nova has asked about KVM hosts of a zone in which Berth has no Hypervisor, so they have no protection.
          runbook: docs/alerts.md#berthunknownzone

      - alert: BerthHostDown
        expr: max by (cluster, namespace, job) (berth_hosts_down) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} hosts are down, and have VMs that have not been evacuated."
          runbook: docs/alerts.md#berthhostdown

      - alert: BerthCommitmentsNotBooked
        expr: max by (cluster, namespace, job, state) (berth_commitments{state=~"pending|degraded"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} commitments are {{ $labels.state }}."
          runbook: docs/alerts.md#berthcommitmentsnotbooked

      # The replicas are joined first, so that a new pod does not restart the trend. It needs a day of samples.
      - alert: BerthZoneFillingUp
        expr: |
          label_replace(
            predict_linear(max by (cluster, namespace, job, zone) (berth_memory_bytes{use="free"})[7d:1h], 14 * 86400) < 0
            and count_over_time(max by (cluster, namespace, job, zone) (berth_memory_bytes{use="free"})[7d:1h]) >= 24,
            "resource", "memory", "", "")
          or label_replace(
            predict_linear(max by (cluster, namespace, job, zone) (berth_cpu_cores{use="free"})[7d:1h], 14 * 86400) < 0
            and count_over_time(max by (cluster, namespace, job, zone) (berth_cpu_cores{use="free"})[7d:1h]) >= 24,
            "resource", "cpu", "", "")
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "At last week's rate, zone {{ $labels.zone }} has no free {{ $labels.resource }} left within 14 days."
          runbook: docs/alerts.md#berthzonefillingup
