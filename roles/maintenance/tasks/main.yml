---
- name: Run the maintenance
  ttfleet.tenstorrent.maintenance:
    id: "{{ maintenance_id }}"
    command: "{{ maintenance_command }}"
    reboot: "{{ maintenance_reboot }}"
    timeout: "{{ maintenance_timeout }}"
  register: maintenance_result

- name: Reboot
  when: maintenance_result.reboot_due and maintenance_reboot != 'Never'
  ttfleet.tenstorrent.reboot:
    timeout: "{{ ttfleet_reboot_timeout | default(omit) }}"
