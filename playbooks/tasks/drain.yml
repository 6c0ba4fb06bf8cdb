---
- name: Drain the host's own work
  when: _turn.drain
  block:
    - name: Run the hooks
      when: ttfleet_drain_tasks is defined or ttfleet_services | default([]) is truthy
      ansible.builtin.include_tasks: drain_hooks.yml
  rescue:
    - name: Report the failure of the drain
      ttfleet.tenstorrent.rollout:
        step: report
        failure: "{{ ansible_failed_result }}"
