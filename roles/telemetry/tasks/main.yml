---
- name: Install or remove the exporter
  ttfleet.tenstorrent.telemetry:
    state: "{{ telemetry_state }}"
    address: "{{ telemetry_address }}"
    hostname: "{{ telemetry_hostname }}"
    factory_descriptor: "{{ telemetry_factory_descriptor }}"
