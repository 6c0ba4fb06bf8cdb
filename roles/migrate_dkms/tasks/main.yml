---
- name: Give the driver back to DKMS
  when: migrate_dkms_back | bool
  ttfleet.tenstorrent.dkms_restore:

- name: Read the host
  when: not migrate_dkms_back | bool
  ttfleet.tenstorrent.host_facts:

- name: Take the driver over
  when: not migrate_dkms_back | bool and _migrate_dkms_driver.dkms is truthy
  vars:
    _migrate_dkms_driver: "{{ ansible_facts.ttfleet.driver }}"
    _migrate_dkms_version: "{{ migrate_dkms_version or _migrate_dkms_driver.loaded or _migrate_dkms_driver.installed }}"
  block:
    - name: Check that the version can be had without an unload
      ansible.builtin.assert:
        quiet: true
        that:
          - _migrate_dkms_version | string is match('v?[0-9]+[.][0-9]+[.][0-9]+$')
          - migrate_dkms_unload | bool or _migrate_dkms_driver.loaded in [none, _migrate_dkms_version]
        fail_msg: >-
          The host runs tt-kmd {{ _migrate_dkms_driver.loaded or 'of no version' }}. To move to another release, use
          spec.takeOver in a rollout, which drains first; or give migrate_dkms_version and migrate_dkms_unload=true.

    - name: Build the replacement, then retire DKMS's
      ansible.builtin.include_role:
        name: ttfleet.tenstorrent.kmd
      vars:
        kmd_version: "{{ _migrate_dkms_version }}"
        kmd_unload: "{{ migrate_dkms_unload }}"
        kmd_take_over: true
        _kmd_custom_source: false  # the loaded module stays, wherever the archive is from
        kmd_signing_key: "{{ ttfleet_signing_key | default('') }}"
        kmd_signing_cert: "{{ ttfleet_signing_cert | default('') }}"
        kmd_signing_on_host: "{{ ttfleet_signing_on_host | default(false) }}"
