---
- name: Read the host
  ttfleet.tenstorrent.rollout:
    step: observe
    hooks: "{{ ttfleet_drain_tasks is defined or ttfleet_services | default([]) is truthy }}"

# A hook that does not parse ends the whole playbook, which must not happen with a node drained.
- name: Parse the hooks without running them
  when: ttfleet_drain_tasks is defined or ttfleet_resume_tasks is defined
  loop: "{{ [ttfleet_drain_tasks | default(''), ttfleet_resume_tasks | default('')] | select }}"
  ansible.builtin.include_tasks:
    file: "{{ item | realpath }}"
    apply:
      when: false
