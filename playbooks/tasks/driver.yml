---
- name: Swap the driver
  when: _turn.roles[:1] == ['ttfleet.tenstorrent.kmd']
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
