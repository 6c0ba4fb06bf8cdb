---
rule_files: [../../charts/ttfleet/files/device-alerts.yaml]
tests:
  - name: an upgrade is no news, and what lasts is
    interval: 1m
    input_series:
      - {series: 'tt_driver_initialized{hostname="upgraded"}', values: 1x10 0x4 1x30}
      - {series: 'tt_pci_device_count{hostname="upgraded"}', values: 4x10 0x4 4x30}
      - {series: 'tt_device_accessible{hostname="upgraded", tray="1", chip="0"}', values: 1x10 0x4 1x30}
      - {series: 'tt_driver_initialized{hostname="passed-through"}', values: 0x45}
      - {series: 'tt_pci_device_count{hostname="passed-through"}', values: 1x45}
      - {series: 'ttfleet_other_card_info{hostname="passed-through", pci_address="0000:01:00.0"}', values: 1x45}
      - {series: 'tt_driver_initialized{hostname="driverless"}', values: 0x45}
      - {series: 'tt_pci_device_count{hostname="driverless"}', values: 2x45}
      - {series: 'ttfleet_other_card_info{hostname="driverless", pci_address="0000:01:00.0"}', values: 1x45}
      - {series: 'tt_driver_initialized{hostname="broken"}', values: 1x45}
      - {series: 'tt_pci_device_count{hostname="broken"}', values: 4x10 3x35}
      - {series: 'tt_device_accessible{hostname="broken", tray="1", chip="0"}', values: 1x10 0x35}
      - {series: 'tt_asic_temperature_celsius{hostname="broken", tray="2", chip="0", unit="°C"}', values: 50x10 72x35}
      - {series: 'tt_thermal_throttle_limit_celsius{hostname="broken", tray="2", chip="0", unit="°C"}', values: 75x45}
    promql_expr_test:
      - expr: count by (alertname, hostname) (max_over_time(ALERTS{alertstate="firing"}[40m]))
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="TenstorrentDriverMissing", hostname="driverless"}', value: 1}
          - {labels: '{alertname="TenstorrentChipLost", hostname="broken"}', value: 1}
          - {labels: '{alertname="TenstorrentChipInaccessible", hostname="broken"}', value: 1}
          - {labels: '{alertname="TenstorrentChipHot", hostname="broken"}', value: 1}
