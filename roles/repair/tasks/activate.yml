---
# For a rollout, which judges the outcome itself and may go on to a reboot.
- name: Repair the chips
  ttfleet.tenstorrent.repair:
    attempt: "{{ _turn.repair.attempt }}"
    actions: "{{ _turn.repair.actions }}"
    always_reset: "{{ _turn.repair.always_reset }}"
    reset_whole_galaxy: "{{ _turn.repair.reset_whole_galaxy }}"
    known: "{{ _turn.repair.known }}"
    accepted: "{{ _turn.repair.accepted }}"
    fail_if_sick: false
