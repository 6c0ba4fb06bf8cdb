---
- name: Remove the driver, the tools and their files
  ttfleet.tenstorrent.clean:
    vendor_too: "{{ clean_vendor_too }}"
  register: _clean_result

- name: List what goes
  ansible.builtin.debug:
    var: _clean_result.removed
