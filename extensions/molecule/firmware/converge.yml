---
- name: Converge
  hosts: nodes:bare
  gather_facts: false
  roles:
    - role: ttfleet.tenstorrent.firmware
      firmware_version: 19.8.0
