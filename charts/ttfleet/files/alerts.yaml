---
# Prometheus rules. The chart ships them with metrics.prometheusRule.enabled; as a file they work as they are.
groups:
  - name: ttfleet
    rules:
      - alert: TtfleetRolloutHalted
        expr: max by (kind, cr) (ttfleet_rollout_stalled{reason="RolloutHalted"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} policy {{ $labels.cr }} has halted after a failure.
          description: Its condition Stalled names the node. Use `ttfleet retry` or `ttfleet release`.
      - alert: TtfleetRolloutStalled
        expr: max by (kind, cr, reason) (ttfleet_rollout_stalled_seconds{reason!="RolloutHalted"}) > 900
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} policy {{ $labels.cr }} is stalled ({{ $labels.reason }}).
          description: Its condition Stalled says what blocks it, and what would end that.
      - alert: TtfleetNodeParked
        expr: max by (node) (ttfleet_node_slot_seconds{parked="true"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.node }} stays out of service, because its devices are broken, or not known to be healthy.
          description: Repair it, or give up on it with `ttfleet release {{ $labels.node }}`.
      - alert: TtfleetNodeUnhealthy
        # Longer than a repair takes by default, so that it wakes nobody for a chip that heals.
        expr: max by (node) (ttfleet_node_unhealthy)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.node }} has a sick chip.
          description: Its condition TenstorrentHealthy names the chip. Try `ttfleet reset {{ $labels.node }}`.
      - alert: TtfleetNodeOutTooLong
        expr: max by (node) (ttfleet_node_slot_seconds{parked="false"}) > 7200
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} has been in mid-turn for over two hours.
          description: Its entry in the policy's status says what it waits for.
      - alert: TtfleetNoLeader
        expr: max(ttfleet_leader) == 0 or absent(ttfleet_leader)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No ttfleet controller leads, so nothing is upgraded, repaired or uncordoned.
          description: See the controller's pods and their logs.
      - alert: TtfleetNotificationsFailing
        expr: sum(increase(ttfleet_notifications_total{result="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The webhook has not taken a notification from ttfleet.
          description: The controller's log has the cause.
