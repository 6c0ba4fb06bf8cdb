---
# Described in meta/argument_specs.yml.
repair_actions: [rescan, reset, reloadDriver]
repair_always_reset: false
