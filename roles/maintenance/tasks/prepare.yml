---
- name: Look for the program
  ttfleet.tenstorrent.maintenance:
    id: "{{ _turn.maintenance.id }}"
    command: "{{ _turn.maintenance.command }}"
    prepare: true
