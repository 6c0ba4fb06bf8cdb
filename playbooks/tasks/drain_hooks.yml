---
- name: Run the drain hook
  when: ttfleet_drain_tasks is defined
  ansible.builtin.include_tasks: "{{ ttfleet_drain_tasks | realpath }}"

# These can take long, and a run that was cut off from the ledger meanwhile has lost the slot to another.
- name: Confirm the slot after the hook
  when: ttfleet_drain_tasks is defined
  ttfleet.tenstorrent.rollout:
    step: acquire
    drained: "{{ omit if ttfleet_services | default([]) is truthy else true }}"

- name: Stop the services
  when: _turn.drain and ttfleet_services | default([]) is truthy
  ttfleet.tenstorrent.services:
    names: "{{ ttfleet_services }}"
    state: stopped

- name: Confirm the slot after the services
  when: _turn.drain and ttfleet_services | default([]) is truthy
  ttfleet.tenstorrent.rollout:
    step: acquire
    drained: true
    facts: "{{ ansible_facts.ttfleet }}"
