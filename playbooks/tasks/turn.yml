---
- name: Wait for a slot, then cordon and drain
  ttfleet.tenstorrent.rollout:
    step: acquire

- name: Drain the host's own work
  when: _turn.drain
  block:
    - name: Run the hooks
      when: ttfleet_drain_tasks is defined or ttfleet_services | default([]) is truthy
      ansible.builtin.include_tasks: drain_hooks.yml
  rescue:
    - name: Report the failure of the drain
      ttfleet.tenstorrent.rollout:
        step: report
        failure: "{{ ansible_failed_result }}"

- name: Swap the driver
  when: _turn.driver is truthy
  block:
    - name: Swap the driver
      ansible.builtin.import_role:
        name: ttfleet.tenstorrent.kmd
        tasks_from: activate
        rolespec_validate: false

    - name: Report the driver
      ttfleet.tenstorrent.rollout:
        step: report
        resumes: "{{ ttfleet_resume_tasks is defined }}"
        facts: "{{ ansible_facts.ttfleet }}"
  rescue:
    - name: Report the failure of the driver
      ttfleet.tenstorrent.rollout:
        step: report
        failure: "{{ ansible_failed_result }}"

- name: Leave at once, since even a skipped task costs a process
  when: not (_turn.granted or _turn.resume)
  ansible.builtin.meta: end_host

- name: Flash the firmware
  when: _turn.firmware is truthy and not _turn.reboot
  block:
    - name: Flash the firmware
      ansible.builtin.import_role:
        name: ttfleet.tenstorrent.firmware
        tasks_from: activate
        rolespec_validate: false

    - name: Report the firmware
      ttfleet.tenstorrent.rollout:
        step: report
        resumes: "{{ ttfleet_resume_tasks is defined }}"
        facts: "{{ ansible_facts.ttfleet }}"
  rescue:
    - name: Report the failure of the firmware
      ttfleet.tenstorrent.rollout:
        step: report
        failure: "{{ ansible_failed_result }}"

- name: Reboot, where a reset was not enough
  when: _turn.reboot
  ansible.builtin.include_tasks: reboot.yml

- name: Return the host to service
  when: _turn.resume
  block:
    - name: Start the services that were stopped
      when: ansible_facts.ttfleet.stopped_services is truthy
      ttfleet.tenstorrent.services:
        state: resumed

    - name: Run the resume hook
      when: ttfleet_resume_tasks is defined and _turn.drained
      ansible.builtin.include_tasks: "{{ ttfleet_resume_tasks | realpath }}"

    - name: Uncordon and free the slot
      ttfleet.tenstorrent.rollout:
        step: release
  rescue:
    - name: Report the failure to resume
      ttfleet.tenstorrent.rollout:
        step: release
        failure: "{{ ansible_failed_result }}"
