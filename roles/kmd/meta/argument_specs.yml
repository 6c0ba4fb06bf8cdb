---
argument_specs:
  main:
    short_description: Bring a host's tt-kmd to one version
    description:
      - Prepares, then activates. It drains nothing and keeps no budget; the playbook C(rollout) does that.
    options: &options
      kmd_version:
        description: The release, such as 2.8.0.
        type: str
        required: true
      kmd_state:
        description: With absent, ttfleet's driver is unloaded and removed.
        type: str
        choices: [present, absent]
        default: present
      kmd_url:
        description: >-
          A URL or a path on the control node. By default, TTFLEET_MIRROR or the vendor's release.
          Another archive of the loaded version needs a reload.
        type: str
        default: ""
      kmd_sha256:
        description: The SHA-256 that the download must have.
        type: str
        default: ""
      kmd_unload:
        description: When false, a host with another version loaded is left as it is.
        type: bool
        default: true
      kmd_force_unload:
        description: Kill the processes that hold a device.
        type: bool
        default: false
      kmd_rollback:
        description: Load the old driver again if the new one fails.
        type: bool
        default: true
      kmd_parameters:
        description: The module's parameters. When undefined, they stay as they are. A change needs a reload.
        type: dict
      kmd_take_over:
        description: Replace a driver that DKMS owns. Without this, the role fails on such a host.
        type: bool
        default: false
      kmd_install_packages:
        description: Install missing headers, make and compiler.
        type: bool
        default: false
      kmd_signing_key:
        description: A private key to sign the module with, as a path on the control node.
        type: str
        default: ""
      kmd_signing_cert:
        description: The key's certificate.
        type: str
        default: ""
      kmd_signing_on_host:
        description: Those two paths are on the host instead.
        type: bool
        default: false
  prepare:
    short_description: Build the driver without touching the one in use
    options: *options
  activate:
    short_description: Swap the driver and verify it
    options: *options
