---
argument_specs:
  main:
    short_description: Move a host's driver from DKMS to ttfleet, or back
    options:
      migrate_dkms_version:
        description: The release to move to. By default the loaded one, which needs no unload.
        type: str
        default: ""
      migrate_dkms_unload:
        description: Allow another version than the loaded one. Nothing is drained, so the devices must be idle.
        type: bool
        default: false
      migrate_dkms_back:
        description: Give the driver back to DKMS.
        type: bool
        default: false
