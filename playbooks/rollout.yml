---
# ansible-playbook ttfleet.tenstorrent.rollout -e policy=fleet.yml
# The variables are listed in docs/reference/variables.md.
- name: Plan
  ansible.builtin.import_playbook: _open.yml

- name: Upgrade
  ansible.builtin.import_playbook: _work.yml

- name: Report
  ansible.builtin.import_playbook: _close.yml
