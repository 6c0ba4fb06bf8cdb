---
# A rollout gives its orders in _turn. Its kmd_url is its own download, whether or not the policy names a source.
_kmd_custom_source: >-
  {{ _turn.driver.custom_source | default(false) if _turn is defined else kmd_url is truthy or kmd_sha256 is truthy }}
# It also reports a host that DKMS owns by itself, as HostManaged.
_kmd_must_manage: "{{ _turn is undefined and kmd_state == 'present' }}"
