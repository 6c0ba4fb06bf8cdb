---
- name: Return the host to service
  ansible.builtin.import_tasks: ../../../playbooks/tasks/resume.yml
