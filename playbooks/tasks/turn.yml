---
- name: Wait for a slot, then cordon and drain
  ttfleet.tenstorrent.rollout:
    step: acquire
    drained: "{{ false if ttfleet_drain_tasks is defined or ttfleet_services | default([]) is truthy else omit }}"

- name: Drain the host's own work
  ansible.builtin.import_tasks: drain.yml

- name: Upgrade the driver
  ansible.builtin.import_tasks: driver.yml

- name: Leave at once, since even a skipped task costs a process
  when: not (_turn.granted or _turn.resume)
  ansible.builtin.meta: end_host

- name: Upgrade the firmware
  ansible.builtin.import_tasks: firmware.yml

- name: Return the host to service
  ansible.builtin.import_tasks: resume.yml
