---
# Described in meta/argument_specs.yml.
migrate_dkms_version: ""
migrate_dkms_unload: false
migrate_dkms_back: false
