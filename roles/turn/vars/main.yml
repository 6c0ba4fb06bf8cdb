---
_turn: "{{ ansible_facts.ttfleet_turn }}"  # noqa: var-naming[no-role-prefix] - as the playbooks name it
