---
# Described in meta/argument_specs.yml.
kmd_url: ""
kmd_sha256: ""
kmd_unload: true
kmd_force_unload: false
kmd_rollback: true
