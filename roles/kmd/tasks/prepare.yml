---
- name: Build the driver
  ttfleet.tenstorrent.kmd_prepare:
    version: "{{ kmd_version }}"
    url: "{{ kmd_url }}"
    sha256: "{{ kmd_sha256 }}"
