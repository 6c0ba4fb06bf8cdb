---
- name: Build the driver
  ttfleet.tenstorrent.kmd_prepare:
    version: "{{ kmd_version }}"
    url: "{{ kmd_url }}"
    sha256: "{{ kmd_sha256 }}"
    custom_source: "{{ _kmd_custom_source }}"
    parameters: "{{ kmd_parameters | default(omit) }}"
    take_over: "{{ kmd_take_over }}"
    fail_if_host_managed: "{{ _kmd_must_manage }}"
    install_packages: "{{ kmd_install_packages }}"
    signing_key: "{{ kmd_signing_key }}"
    signing_cert: "{{ kmd_signing_cert }}"
    signing_on_host: "{{ kmd_signing_on_host }}"
