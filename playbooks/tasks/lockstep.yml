---
# A turn in a linear play. No member blocks for another: the end of each task is where they meet.
- name: Wait for a slot
  ttfleet.tenstorrent.rollout:
    step: acquire
    drained: "{{ false if ttfleet_drain_tasks is defined or ttfleet_services | default([]) is truthy else omit }}"
    lockstep: true

- name: Cordon
  when: _turn.waiting
  ttfleet.tenstorrent.rollout:
    step: proceed
    patient: false

- name: Let jobs finish
  when: _turn.waiting
  ttfleet.tenstorrent.rollout:
    step: proceed
    patient: false

- name: Evict
  when: _turn.waiting
  ttfleet.tenstorrent.rollout:
    step: proceed
    patient: false

- name: Wait for the pods to go
  when: _turn.waiting
  ttfleet.tenstorrent.rollout:
    step: proceed

- name: Drain the host's own work
  ansible.builtin.import_tasks: drain.yml

- name: See that all members are drained
  when: _turn.waiting
  ttfleet.tenstorrent.rollout:
    step: proceed
    last: true

- name: Upgrade the driver
  ansible.builtin.import_tasks: driver.yml

- name: Upgrade the firmware
  ansible.builtin.import_tasks: firmware.yml

- name: Check the links
  when: _turn.waiting
  ttfleet.tenstorrent.rollout:
    step: proceed

- name: End the group's turn
  when: _turn.waiting
  ttfleet.tenstorrent.rollout:
    step: proceed

- name: Return the host to service
  ansible.builtin.import_tasks: resume.yml

- name: Soak, if it is a canary
  when: _turn.waiting
  ttfleet.tenstorrent.rollout:
    step: proceed
    last: true
