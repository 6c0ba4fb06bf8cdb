---
- name: Read the host and its hooks
  ansible.builtin.import_tasks: ../../../playbooks/tasks/read.yml
