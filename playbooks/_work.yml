---
# Private: all the work on hosts.
- name: Work through the plan
  ansible.builtin.import_playbook: _round.yml

# Those that gave way to a host that dropped out, and those whose policy was edited meanwhile.
- name: Plan for the hosts that are left
  hosts: "{{ ttfleet_hosts | default('all') }}"
  gather_facts: false
  any_errors_fatal: false
  debugger: never
  strategy: linear
  tasks:
    - name: Look for unfinished hosts  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: plan

- name: Work through what is left
  ansible.builtin.import_playbook: _round.yml
