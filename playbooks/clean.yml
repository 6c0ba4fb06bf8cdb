---
# ansible-playbook ttfleet.tenstorrent.clean
# The variables are listed in docs/hosts.md.
- name: Take ttfleet off the hosts
  hosts: "{{ ttfleet_hosts | default('all') }}"
  gather_facts: false
  become: true
  roles:
    - ttfleet.tenstorrent.clean
