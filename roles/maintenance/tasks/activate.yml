---
# For a rollout, which orders the reboot itself.
- name: Run the maintenance
  ttfleet.tenstorrent.maintenance:
    id: "{{ _turn.maintenance.id }}"
    command: "{{ _turn.maintenance.command }}"
    reboot: "{{ _turn.maintenance.reboot }}"
    timeout: "{{ _turn.maintenance.timeout }}"
