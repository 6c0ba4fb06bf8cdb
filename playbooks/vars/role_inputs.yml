---
# Each step of the rollout leaves its orders in this fact.
_turn: "{{ ansible_facts.ttfleet_turn }}"
# The playbooks prepare these by name, if at all, and they leave fresh facts.
_own_roles: [ttfleet.tenstorrent.kmd, ttfleet.tenstorrent.firmware, ttfleet.tenstorrent.repair]

kmd_version: "{{ _turn.driver.version }}"
kmd_state: "{{ _turn.driver.state }}"
kmd_url: "{{ _turn.driver.url }}"
kmd_sha256: "{{ _turn.driver.sha256 }}"
kmd_unload: "{{ _turn.granted }}"
kmd_force_unload: "{{ _turn.driver.force_unload }}"
kmd_rollback: "{{ _turn.driver.rollback }}"
kmd_take_over: "{{ _turn.driver.take_over }}"
kmd_signing_key: "{{ _turn.driver.signing_key or ttfleet_signing_key | default('') }}"
kmd_signing_cert: "{{ _turn.driver.signing_cert or ttfleet_signing_cert | default('') }}"
kmd_signing_on_host: "{{ not _turn.driver.signing_key and ttfleet_signing_on_host | default(false) | bool }}"

firmware_version: "{{ _turn.firmware.version }}"
firmware_url: "{{ _turn.firmware.url }}"
firmware_sha256: "{{ _turn.firmware.sha256 }}"
firmware_readback_version: "{{ _turn.firmware.readback_version }}"
firmware_force_write: "{{ _turn.firmware.force_write }}"
firmware_force_id: "{{ _turn.firmware.force_id }}"
firmware_homogenize: "{{ _turn.firmware.homogenize }}"
firmware_continue_on_readback_failure: "{{ _turn.firmware.continue_on_readback_failure }}"
firmware_allow_downgrade: "{{ _turn.firmware.allow_downgrade | default(false) }}"
firmware_allow_major_downgrade: "{{ _turn.firmware.allow_major_downgrade }}"
firmware_timeout: "{{ _turn.firmware.timeout }}"
firmware_allow_reboot: "{{ _turn.firmware.allow_reboot and not _turn.rebooted }}"
firmware_driver_version: "{{ _turn.firmware.driver_version }}"
