---
argument_specs:
  main:
    short_description: Run a maintenance command once on each host
    options:
      maintenance_id:
        description: A host does each once. With none, it is due whenever the host asks for a reboot.
        type: str
        default: ""
      maintenance_command:
        description: The program and its arguments. No shell reads them.
        type: list
        elements: str
        default: []
      maintenance_reboot:
        description: When the host is rebooted after the command.
        type: str
        choices: [Never, IfRequired, Always]
        default: Never
      maintenance_timeout:
        description: Seconds after which the command is killed.
        type: int
        default: 3600
