---
# AWX runs only a project's own playbooks. Put this one, and your policy files, in the project.
- name: Roll out the driver and the firmware
  ansible.builtin.import_playbook: ttfleet.tenstorrent.rollout
