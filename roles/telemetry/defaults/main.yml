---
# Described in meta/argument_specs.yml.
telemetry_state: present
telemetry_address: ":8080"
telemetry_hostname: ""
telemetry_factory_descriptor: ""
