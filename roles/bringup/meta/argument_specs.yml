---
argument_specs:
  main:
    short_description: Install the tools and the hugepages that go with the driver
    options: &options
      bringup_tt_smi_version:
        description: Empty leaves tt-smi alone.
        type: str
        default: 6.8.0
      bringup_tt_flash_version:
        description: Empty leaves tt-flash alone.
        type: str
        default: 4.1.0
      bringup_hugepages_per_device:
        description: Pages of 1 GiB. 0 leaves them alone.
        type: int
        default: 4
      bringup_install_packages:
        description: Install what the host lacks to build the driver and run the tools.
        type: bool
        default: true
  check:
    short_description: Check that the devices, the hugepages and the tools work
    options: *options
