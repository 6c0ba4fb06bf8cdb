---
# ansible-playbook ttfleet.tenstorrent.awx -e @settings.yml
# It needs the collection awx.awx. The variables are listed in docs/reference/roles.md.
- name: Set up AWX
  hosts: "{{ query('ttfleet.tenstorrent.given_hosts', 'localhost') }}"
  gather_facts: false
  roles:
    - ttfleet.tenstorrent.awx
