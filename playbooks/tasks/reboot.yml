---
- name: Reboot and read back
  block:
    - name: Reboot
      ttfleet.tenstorrent.reboot:
        timeout: "{{ ttfleet_reboot_timeout | default(omit) }}"

    - name: Read the firmware back
      when: _turn.firmware is truthy
      ansible.builtin.import_role:
        name: ttfleet.tenstorrent.firmware
        tasks_from: activate
        rolespec_validate: false

    - name: Report the reboot
      ttfleet.tenstorrent.rollout:
        step: report
        facts: "{{ ansible_facts.ttfleet }}"
  rescue:
    - name: Report the failure of the reboot
      ttfleet.tenstorrent.rollout:
        step: report
        failure: "{{ ansible_failed_result }}"
