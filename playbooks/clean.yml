---
# ansible-playbook ttfleet.tenstorrent.clean
# The variables are listed in docs/reference/roles.md.
- name: Take ttfleet off the hosts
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
    - ttfleet.tenstorrent.clean
