---
- name: Repair the chips
  ttfleet.tenstorrent.repair:
    actions: "{{ repair_actions }}"
    always_reset: "{{ repair_always_reset }}"
    reset_whole_galaxy: "{{ repair_always_reset }}"
    accepted: "{{ ttfleet_accepted_chips | default([]) }}"
