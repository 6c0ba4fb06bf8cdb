---
# Private: checks the input, reads the hosts and plans. It changes no host.
- name: Plan the rollout
  hosts: "{{ query('ttfleet.tenstorrent.given_hosts') }}"
  gather_facts: false
  strategy: linear
  become: true
  any_errors_fatal: true
  debugger: never
  tasks:
    - name: Look at the hosts
      ansible.builtin.import_tasks: tasks/observe.yml

    - name: Decide what is due, and in which order  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: plan
