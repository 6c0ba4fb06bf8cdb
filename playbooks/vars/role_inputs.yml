---
# Each step of the rollout leaves its orders in this fact.
_turn: "{{ ansible_facts.ttfleet_turn }}"

kmd_version: "{{ _turn.driver.version }}"
kmd_url: "{{ _turn.driver.url }}"
kmd_sha256: "{{ _turn.driver.sha256 }}"
kmd_unload: "{{ _turn.granted }}"
kmd_force_unload: "{{ _turn.driver.force_unload }}"
kmd_rollback: "{{ _turn.driver.rollback }}"

firmware_version: "{{ _turn.firmware.version }}"
firmware_url: "{{ _turn.firmware.url }}"
firmware_sha256: "{{ _turn.firmware.sha256 }}"
firmware_readback_version: "{{ _turn.firmware.readback_version }}"
firmware_force_write: "{{ _turn.firmware.force_write }}"
firmware_force_id: "{{ _turn.firmware.force_id }}"
firmware_homogenize: "{{ _turn.firmware.homogenize }}"
firmware_continue_on_readback_failure: "{{ _turn.firmware.continue_on_readback_failure }}"
firmware_allow_major_downgrade: "{{ _turn.firmware.allow_major_downgrade }}"
firmware_timeout: "{{ _turn.firmware.timeout }}"
