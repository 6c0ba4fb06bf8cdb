---
# The roles' inputs come from a checked policy, so their own check would only cost a task.
- name: Ask what the host needs
  ttfleet.tenstorrent.rollout:
    step: prepare

- name: Prepare it
  block:
    - name: Check the names of the services
      when: ttfleet_services | default([]) is truthy
      check_mode: true
      changed_when: false
      ttfleet.tenstorrent.services:
        names: "{{ ttfleet_services }}"
        state: stopped

    - name: Build the driver
      when: _turn.driver is truthy
      ansible.builtin.import_role:
        name: ttfleet.tenstorrent.kmd
        tasks_from: prepare
        rolespec_validate: false

    - name: Load the driver where that unloads nothing
      when: _turn.load
      ansible.builtin.import_role:
        name: ttfleet.tenstorrent.kmd
        tasks_from: activate
        rolespec_validate: false

    - name: Stage the firmware
      when: _turn.firmware is truthy
      ansible.builtin.import_role:
        name: ttfleet.tenstorrent.firmware
        tasks_from: prepare
        rolespec_validate: false

    - name: Prepare any other work
      loop: "{{ _turn.roles | difference(_own_roles) }}"
      ansible.builtin.include_role:
        name: "{{ item }}"
        tasks_from: prepare
        rolespec_validate: false

    - name: Join the queue
      ttfleet.tenstorrent.rollout:
        step: prepared
        facts: "{{ ansible_facts.ttfleet }}"
  rescue:
    - name: Record that the host cannot be upgraded
      ttfleet.tenstorrent.rollout:
        step: prepared
        failure: "{{ ansible_failed_result }}"
