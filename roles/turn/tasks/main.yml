---
- name: Wait for a slot, then cordon and drain
  ttfleet.tenstorrent.rollout:
    step: acquire
    drained: "{{ false if ttfleet_drain_tasks is defined or ttfleet_services | default([]) is truthy else omit }}"

- name: Drain the host's own work
  ansible.builtin.import_tasks: ../../../playbooks/tasks/drain.yml
