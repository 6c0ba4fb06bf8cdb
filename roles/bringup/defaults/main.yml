---
# Described in meta/argument_specs.yml.
bringup_tt_smi_version: 6.8.0
bringup_tt_flash_version: 4.1.0
bringup_hugepages_per_device: 4
bringup_install_packages: true
