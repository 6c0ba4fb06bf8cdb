---
- name: Verify
  hosts: nodes:bare
  gather_facts: false
  vars:
    scenario: "{{ lookup('env', 'MOLECULE_SCENARIO_NAME') }}"
    expected:
      kmd: [2.8.0, 19.6.0.0]
      firmware: [2.7.0, 19.8.0.0]
      rollout: [2.8.0, 19.8.0.0]
  tasks:
    - name: Compare sysfs with what the scenario asked for
      ansible.builtin.assert:
        that:
          - lookup('file', ttfleet_host_root ~ '/sys/module/tenstorrent/version') == expected[scenario][0]
          - lookup('file', ttfleet_host_root ~ '/sys/class/tenstorrent/tenstorrent!' ~ item ~ '/tt_fw_bundle_ver') == expected[scenario][1]
      loop: [0, 1]
