---
argument_specs:
  main:
    short_description: Take ttfleet's driver, tools and files off a host
    options:
      clean_vendor_too:
        description: Also remove the driver that DKMS, its package or the vendor's operator installed.
        type: bool
        default: false
