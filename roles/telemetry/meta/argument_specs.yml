---
argument_specs:
  main:
    short_description: Serve the devices' metrics to Prometheus, under systemd
    options:
      telemetry_state:
        description: Whether the service is there and running.
        type: str
        choices: [present, absent]
        default: present
      telemetry_address:
        description: Where it listens, with no authentication. With no host, on every interface.
        type: str
        default: ":8080"
      telemetry_hostname:
        description: The label C(hostname), if not the host's name in the inventory.
        type: str
        default: ""
      telemetry_factory_descriptor:
        description: A file or folder on the control node, for the labels C(hall), C(aisle), C(rack) and C(shelf_u).
        type: str
        default: ""
