---
galaxy_info:
  author: The ttfleet developers
  description: Bring a host's sick chips back
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
