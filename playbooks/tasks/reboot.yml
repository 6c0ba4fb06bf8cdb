---
- name: Reboot
  block:
    - name: Reboot
      ttfleet.tenstorrent.reboot:
        timeout: "{{ _turn.reboot_timeout or ttfleet_reboot_timeout | default(omit) }}"
        power_cycle: "{{ _turn.power_cycle }}"

    - name: Report the reboot
      ttfleet.tenstorrent.rollout:
        step: report
        facts: "{{ ansible_facts.ttfleet }}"
  rescue:
    - name: Report the failure of the reboot
      ttfleet.tenstorrent.rollout:
        step: report
        failure: "{{ ansible_failed_result }}"
