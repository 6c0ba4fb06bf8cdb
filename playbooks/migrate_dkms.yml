---
# ansible-playbook ttfleet.tenstorrent.migrate_dkms
# The variables are listed in docs/hosts.md.
- name: Move the driver from DKMS to ttfleet
  hosts: "{{ ttfleet_hosts | default('all') }}"
  gather_facts: false
  become: true
  roles:
    - ttfleet.tenstorrent.migrate_dkms
