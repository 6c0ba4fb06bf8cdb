---
- name: Look for the program
  ttfleet.tenstorrent.maintenance:
    id: "{{ _turn.maintenance.id }}"
    command: "{{ _turn.maintenance.command }}"
    reboot: "{{ _turn.maintenance.reboot }}"
    prepare: true
