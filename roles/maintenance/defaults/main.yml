---
# Described in meta/argument_specs.yml.
maintenance_id: ""
maintenance_command: []
maintenance_reboot: Never
maintenance_timeout: 3600
