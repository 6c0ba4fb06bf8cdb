---
- name: Load the driver and verify it
  ttfleet.tenstorrent.kmd_activate:
    version: "{{ kmd_version }}"
    state: "{{ kmd_state }}"
    unload: "{{ kmd_unload }}"
    force_unload: "{{ kmd_force_unload }}"
    rollback: "{{ kmd_rollback }}"
    keep_previous: "{{ _turn.driver.keep_previous | default(false) }}"
    process: "{{ _turn.driver.process | default(omit) }}"
    parameters: "{{ kmd_parameters | default(omit) }}"
    take_over: "{{ kmd_take_over }}"
    fail_if_host_managed: "{{ _kmd_must_manage }}"
    install_packages: "{{ kmd_install_packages }}"
