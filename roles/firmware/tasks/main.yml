---
- name: Prepare
  ansible.builtin.import_tasks: prepare.yml

- name: Activate
  ansible.builtin.import_tasks: activate.yml
