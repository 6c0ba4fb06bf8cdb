---
argument_specs:
  main:
    short_description: Bring a host's sick chips back
    options:
      repair_actions:
        description: Those that it may take, until all chips are well.
        type: list
        elements: str
        default: [rescan, reset, reloadDriver]
      repair_always_reset:
        description: Reset the chips even if all seem well, and a Galaxy even if most do.
        type: bool
        default: false
