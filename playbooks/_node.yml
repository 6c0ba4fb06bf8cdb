---
# Private: the work of a node Job, on the mounted host. `ttfleet node` picks one tag and gives `_turn`.
- name: Work on the node
  hosts: localhost
  gather_facts: false
  vars_files: [vars/role_inputs.yml]
  module_defaults:
    ttfleet.tenstorrent.kmd_activate: {cue: "{{ _cue }}"}
  tasks:
    - name: Carry out the order
      block:
        - name: Build the driver
          tags: prepare-driver
          ansible.builtin.import_role:
            name: ttfleet.tenstorrent.kmd
            tasks_from: prepare
            rolespec_validate: false

        # While preparing it unloads nothing, so it acts only where that disturbs nobody.
        - name: Load the driver
          tags: [prepare-driver, activate-driver]
          ansible.builtin.import_role:
            name: ttfleet.tenstorrent.kmd
            tasks_from: activate
            rolespec_validate: false

        - name: Give the host a tt-smi
          tags: prepare-driver
          when: _tt_smi is truthy and not ansible_facts.ttfleet.driver.dkms
          ttfleet.tenstorrent.tools:
            tt_smi_src: "{{ _tt_smi }}"
          ignore_errors: true  # noqa: ignore-errors - it is there for people, and no upgrade depends on it

        - name: Go back to the old driver
          tags: rollback-driver
          ttfleet.tenstorrent.kmd_rollback:
            version: "{{ _turn.driver.version }}"
            force_unload: "{{ _turn.driver.force_unload }}"

        - name: Stage the firmware
          tags: prepare-firmware
          ansible.builtin.import_role:
            name: ttfleet.tenstorrent.firmware
            tasks_from: prepare
            rolespec_validate: false

        - name: Flash the firmware
          tags: activate-firmware
          ansible.builtin.import_role:
            name: ttfleet.tenstorrent.firmware
            tasks_from: activate
            rolespec_validate: false

        - name: Run the role of any other kind
          tags: other
          ansible.builtin.include_role:
            name: "{{ _role }}"
            tasks_from: "{{ _work }}"
            rolespec_validate: false
            apply: {tags: other}

        - name: Reboot
          tags: reboot
          ttfleet.tenstorrent.reboot:
            timeout: 600
            power_cycle: "{{ _turn.power_cycle }}"

        - name: Start the services that a playbook stopped
          tags: resume
          ttfleet.tenstorrent.services:
            state: resumed

        - name: Take ttfleet off the host
          tags: clean
          ansible.builtin.import_role:
            name: ttfleet.tenstorrent.clean
            rolespec_validate: false
      rescue:
        - name: Keep the failure for the controller
          tags: always
          ansible.builtin.copy:
            content: "{{ ansible_failed_result | to_json }}"
            dest: "{{ _failure_file }}"
            mode: "0600"
