---
# ansible-playbook ttfleet.tenstorrent.migrate_dkms
# The variables are listed in docs/reference/roles.md.
- name: Move the driver from DKMS to ttfleet
  hosts: "{{ query('ttfleet.tenstorrent.given_hosts') }}"
  gather_facts: false
  become: true
  strategy: linear
  pre_tasks:
    - name: Check the variables  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: check
        reserved: [kmd_version, kmd_state, kmd_unload, kmd_take_over]
  roles:
    - ttfleet.tenstorrent.migrate_dkms
