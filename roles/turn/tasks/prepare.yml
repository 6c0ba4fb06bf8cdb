---
- name: Try what can fail before the cordon
  when: ttfleet_services | default([]) is truthy
  block:
    - name: Check the names of the services
      check_mode: true
      changed_when: false
      ttfleet.tenstorrent.services:
        names: "{{ ttfleet_services }}"
        state: stopped
  rescue:
    - name: Record that the host cannot be drained
      ttfleet.tenstorrent.rollout:
        step: prepared
        failure: "{{ ansible_failed_result }}"
