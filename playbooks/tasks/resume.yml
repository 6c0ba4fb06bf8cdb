---
- name: Return the host to service
  when: _turn.resume
  block:
    - name: Start the services that were stopped
      when: ansible_facts.ttfleet.stopped_services | default([]) is truthy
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
