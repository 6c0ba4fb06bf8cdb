---
galaxy_info:
  author: The ttfleet developers
  description: Move a host's driver from DKMS to ttfleet, or back
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
