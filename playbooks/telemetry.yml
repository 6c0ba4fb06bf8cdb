---
# ansible-playbook ttfleet.tenstorrent.telemetry
# The variables are listed in docs/reference/roles.md.
- name: Serve the devices' metrics
  hosts: "{{ query('ttfleet.tenstorrent.given_hosts') }}"
  gather_facts: false
  become: true
  strategy: linear
  pre_tasks:
    - name: Check the variables  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: check
  roles:
    - ttfleet.tenstorrent.telemetry
