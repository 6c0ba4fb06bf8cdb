---
- name: Converge
  ansible.builtin.import_playbook: ttfleet.tenstorrent.rollout
  vars:
    policy: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}/examples/fleet.yml"
