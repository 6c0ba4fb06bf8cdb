---
- name: Prepare
  ansible.builtin.import_tasks: prepare.yml

- name: Activate
  ansible.builtin.import_tasks: activate.yml

- name: Reboot
  when: _firmware_activated.reboot_needed
  ttfleet.tenstorrent.reboot:

- name: Read back after the reboot
  when: _firmware_activated.reboot_needed
  ansible.builtin.import_tasks: activate.yml
  vars:
    _firmware_rebooted: true
