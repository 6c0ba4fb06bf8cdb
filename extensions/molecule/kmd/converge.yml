---
- name: Converge
  hosts: nodes:bare
  gather_facts: false
  roles:
    - role: ttfleet.tenstorrent.kmd
      kmd_version: 2.8.0
