---
galaxy_info:
  author: The ttfleet developers
  description: Run a maintenance command once on each host
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
