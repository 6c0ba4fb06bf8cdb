---
# A rollout always gives a URL, and says itself whose bundle that is.
_firmware_bundle_sha256: "{{ _turn.firmware.bundle_sha256 | default('') if _turn is defined else firmware_sha256 }}"
_firmware_stock_bundle: >-
  {{ _turn.firmware.stock_bundle | default(false) if _turn is defined else not (firmware_url or firmware_sha256) }}
