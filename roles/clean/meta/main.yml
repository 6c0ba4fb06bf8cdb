---
galaxy_info:
  author: The ttfleet developers
  description: Take ttfleet's driver, tools and files off a host
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
