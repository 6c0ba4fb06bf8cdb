---
galaxy_info:
  author: The ttfleet developers
  description: Install the tools and the hugepages that go with the driver
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
