---
- name: Upgrade the driver
  ansible.builtin.import_tasks: driver.yml

- name: Reboot, where the devices did not return
  when: _turn.reboot
  ansible.builtin.include_tasks: reboot.yml
