---
rule_files: [../../charts/ttfleet/files/alerts.yaml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: ttfleet_leader, values: 1x60}
      - {series: 'ttfleet_rollout_stalled{kind="driver",cr="fleet",reason="OutsideWindow"}', values: 0x60}
      - {series: 'ttfleet_rollout_stalled_seconds{kind="driver",cr="fleet",reason="OutsideWindow"}', values: 0x60}
      - {series: 'ttfleet_node_slot_seconds{node="a",parked="false"}', values: 0+60x60}
      - {series: 'ttfleet_notifications_total{result="failed"}', values: 3x60}
      - {series: 'ttfleet_node_unhealthy{node="a",reason="ChipHung"}', values: _x54 1x5}  # a repair has yet to have its time
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 60m, exp_samples: []}
  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: ttfleet_leader, values: 0x60}
      - {series: 'ttfleet_rollout_stalled{kind="firmware",cr="fleet",reason="RolloutHalted"}', values: 1x60}
      - {series: 'ttfleet_rollout_stalled_seconds{kind="firmware",cr="fleet",reason="RolloutHalted"}', values: 0+60x60}
      - {series: 'ttfleet_rollout_stalled_seconds{kind="driver",cr="fleet",reason="SlotsStuck"}', values: 0+60x60}
      - {series: 'ttfleet_node_slot_seconds{node="a",parked="true"}', values: 0+60x60}
      - {series: 'ttfleet_node_slot_seconds{node="b",parked="false"}', values: 7000+60x60}
      - {series: 'ttfleet_notifications_total{result="failed"}', values: 0+1x60}
      - {series: 'ttfleet_node_unhealthy{node="c",reason="ChipHung"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TtfleetRolloutHalted"}', value: 1}
          - {labels: '{alertname="TtfleetRolloutStalled"}', value: 1}
          - {labels: '{alertname="TtfleetNodeParked"}', value: 1}
          - {labels: '{alertname="TtfleetNodeOutTooLong"}', value: 1}
          - {labels: '{alertname="TtfleetNodeUnhealthy"}', value: 1}
          - {labels: '{alertname="TtfleetNoLeader"}', value: 1}
          - {labels: '{alertname="TtfleetNotificationsFailing"}', value: 1}
    alert_rule_test:
      - {alertname: TtfleetRolloutStalled, eval_time: 14m, exp_alerts: []}
      - alertname: TtfleetRolloutStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: {kind: driver, cr: fleet, reason: SlotsStuck, severity: warning}
            exp_annotations:
              summary: The driver policy fleet is stalled (SlotsStuck).
              description: Its condition Stalled says what blocks it, and what would end that.
