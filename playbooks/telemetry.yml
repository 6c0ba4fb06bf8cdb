---
# ansible-playbook ttfleet.tenstorrent.telemetry
# The variables are listed in docs/telemetry.md.
- name: Serve the devices' metrics
  hosts: "{{ ttfleet_hosts | default('all') }}"
  gather_facts: false
  become: true
  roles:
    - ttfleet.tenstorrent.telemetry
