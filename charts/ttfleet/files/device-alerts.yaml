---
# Prometheus rules for the devices. The chart ships them with tt-telemetry.prometheusRule.enabled.
# Each waits for longer than a driver swap or a reset takes.
groups:
  - name: ttfleet-devices
    rules:
      - alert: TenstorrentDriverMissing
        expr: >-
          tt_driver_initialized == 0 and tt_pci_device_count > 0
          unless on (hostname) count by (hostname) (ttfleet_other_card_info) == max by (hostname) (tt_pci_device_count)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.hostname }} has cards and no driver."
          description: "`ttfleet doctor` says why."
      - alert: TenstorrentChipLost
        expr: >-
          max by (hostname) (tt_pci_device_count) < max by (hostname) (max_over_time(tt_pci_device_count[1d]))
          or max by (hostname) (tt_pci_device_count) < max by (hostname) (tt_expected_chip_count)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.hostname }} has only {{ $value }} of its PCI devices."
          description: A chip has left the bus. A power cycle may bring it back.
      - alert: TenstorrentChipInaccessible
        expr: tt_device_accessible == 0 and on (hostname) tt_driver_initialized == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Chip {{ $labels.chip }} of tray {{ $labels.tray }} on {{ $labels.hostname }} does not answer.
          description: It is unbound, its readings fail, or its heartbeat has stopped.
      - alert: TenstorrentChipHot
        expr: tt_asic_temperature_celsius >= tt_thermal_throttle_limit_celsius - 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Chip {{ $labels.chip }} of tray {{ $labels.tray }} on {{ $labels.hostname }} is at {{ $value }} °C.
          description: That is within 5 °C of where it throttles. Check the cooling.
      - alert: TenstorrentThermalTrip
        expr: increase(tt_thermal_trip_count[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: Chip {{ $labels.chip }} of tray {{ $labels.tray }} on {{ $labels.hostname }} shut down from heat.
          description: Check the cooling before it gets more work.
      - alert: TenstorrentLinkDown
        expr: >-
          max by (hostname, tray, chip, channel) (tt_ethernet_link_up) == 0
          and max by (hostname, tray, chip, channel) (max_over_time(tt_ethernet_link_up[1d])) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Channel {{ $labels.channel }} of tray {{ $labels.tray }} on {{ $labels.hostname }} has lost its link.
          description: "`ttfleet topology` shows the other end."
