---
- name: Read the host
  ttfleet.tenstorrent.host_facts:

- name: Refuse a host that cannot take a driver
  when: ansible_facts.ttfleet.unsupported is truthy
  ansible.builtin.fail:
    msg: "{{ ansible_facts.ttfleet.unsupported }}"

- name: Install tt-smi and tt-flash
  ttfleet.tenstorrent.tools:
    tt_smi: "{{ bringup_tt_smi_version }}"
    tt_flash: "{{ bringup_tt_flash_version }}"
    install_packages: "{{ bringup_install_packages }}"

- name: Reserve the hugepages
  ttfleet.tenstorrent.hugepages:
    per_device: "{{ bringup_hugepages_per_device }}"
