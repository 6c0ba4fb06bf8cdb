---
- name: Check the devices, the hugepages and the tools
  ttfleet.tenstorrent.health:
    hugepages_per_device: "{{ bringup_hugepages_per_device }}"
    tools: "{{ (['tt-smi'] if bringup_tt_smi_version else []) + (['tt-flash'] if bringup_tt_flash_version else []) }}"
